package mapping

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

const headersPrefix = "headers."

// place is where a field is kept.
type place uint8

const (
	nowhere place = iota
	inProperties
	inHeaders
	inNative
	inArrival
	inRoute
	inFacts
	inBody
)

// Facts about the crossing, which rules only read.
const (
	factQueue           = "queue"
	factSource          = "source"
	factDestination     = "destination"
	factSourceKind      = "source_kind"
	factDestinationKind = "destination_kind"
	factBodySize        = "body_size"
)

// field is something that a rule can name.
type field struct {
	name     string
	place    place
	kind     message.Kind // KindNull if it can be of any kind
	property message.Property
	key      string // a header's own name, or the kind of system that a route is for
	path     *path  // into the body as JSON; nil for the body as text
}

// vocabulary holds every field but the headers and the paths into the body, by name.
type vocabulary map[string]field

func newVocabulary(specs []message.FieldSpec) vocabulary {
	v := vocabulary{
		factBodySize: {name: factBodySize, place: inFacts, kind: message.KindInt64},
		bodyText:     {name: bodyText, place: inBody, kind: message.KindString},
	}
	for _, name := range []string{factQueue, factSource, factDestination, factSourceKind, factDestinationKind} {
		v[name] = field{name: name, place: inFacts, kind: message.KindString}
	}
	for _, p := range message.AllProperties() {
		v[p.String()] = field{name: p.String(), place: inProperties, kind: p.Kind(), property: p}
	}
	for _, spec := range specs {
		f := field{name: spec.Name, kind: spec.Kind}
		switch spec.Role {
		case message.RoleNative:
			f.place = inNative
		case message.RoleArrival:
			f.place = inArrival
		case message.RoleRoute:
			f.place, f.kind = inRoute, message.KindString
			f.key, _, _ = strings.Cut(spec.Name, ".")
		}
		v[spec.Name] = f
	}
	return v
}

func (v vocabulary) names() []string { return slices.Sorted(maps.Keys(v)) }

// find also takes a header as an expression spells it: headers["x-ref"].
func (v vocabulary) find(name string) (field, error) {
	if f, ok := v[name]; ok {
		return f, nil
	}
	if isPath(name) {
		steps, err := parsePath(name)
		return field{name: name, place: inBody, path: steps}, err
	}
	if key, ok := strings.CutPrefix(dotted(name), headersPrefix); ok && key != "" {
		return field{name: headersPrefix + key, place: inHeaders, key: key}, nil
	}
	group, rest, _ := strings.Cut(name, ".")
	if group == bodyText {
		return field{}, fmt.Errorf("unknown field %q; a part of the body is written %q", name, bodyJSON+"."+rest)
	}
	if rest == "" {
		rest = name
	}
	hint := spelling.Hint(name, v.names())
	if hint == "" && rest != "" {
		hint = fmt.Sprintf("; a header is written %q", headersPrefix+rest)
	}
	return field{}, fmt.Errorf("unknown field %q%s", name, hint)
}

func dotted(name string) string {
	for _, quote := range []string{`"`, `'`} {
		inner, opened := strings.CutPrefix(name, "headers["+quote)
		if inner, closed := strings.CutSuffix(inner, quote+"]"); opened && closed {
			return headersPrefix + inner
		}
	}
	return name
}

// checkChangeable says why no rule may change f, if that is so.
func (f *field) checkChangeable() error {
	switch {
	case f.place == inArrival, f.place == inFacts, f.place == inBody:
		return fmt.Errorf("%s can only be read", f.name)
	case f.place == inHeaders && strings.HasPrefix(f.key, message.HeaderPrefix):
		return fmt.Errorf("headers that begin %s are the bridge's own, and can only be read", message.HeaderPrefix)
	default:
		return nil
	}
}

func (f *field) read(p *execution) (message.Value, bool) {
	switch m := p.message; f.place {
	case inProperties:
		v := m.Property(f.property)
		return v, v.Kind() != message.KindNull
	case inHeaders:
		return m.Headers.Get(f.key)
	case inNative:
		return m.Native.Get(f.name)
	case inArrival, inRoute:
		return m.Arrival.Get(f.name)
	default:
		return p.fact(f.name), true
	}
}

func (p *execution) fact(name string) message.Value {
	switch name {
	case factQueue:
		return message.String(p.crossing.Queue)
	case factSource:
		return message.String(p.crossing.Source)
	case factDestination:
		return message.String(p.crossing.Destination)
	case factSourceKind:
		return message.String(p.crossing.SourceKind)
	case factDestinationKind:
		return message.String(p.crossing.DestinationKind)
	default:
		return message.Int64(int64(len(p.message.Body)))
	}
}

// applies is false for another system's route, so that one mapping serves a queue
// wherever it moves.
func (f *field) applies(p *execution) bool {
	return f.place != inRoute || f.key == p.crossing.DestinationKind
}

// written reports whether the message would leave with a value in f.
func (f *field) written(p *execution) bool {
	if f.place == inRoute {
		return p.message.Route != ""
	}
	_, ok := f.read(p)
	return ok
}

func (f *field) write(m *message.Message, v message.Value) {
	switch f.place {
	case inProperties:
		m.SetProperty(f.property, v)
	case inHeaders:
		m.Headers.Set(f.key, v)
	case inNative:
		m.Native.Set(f.name, v)
	case inRoute:
		m.Route = v.Text()
	default:
	}
}

// remove leaves alone the fields that are never sent on.
func (f *field) remove(m *message.Message) {
	switch f.place {
	case inProperties:
		m.SetProperty(f.property, message.Value{})
	case inHeaders:
		m.Headers.Delete(f.key)
	case inNative:
		m.Native.Delete(f.name)
	default:
	}
}
