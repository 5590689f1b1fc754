// Package sample reads messages that people write in YAML or JSON, and lists a
// message's fields by the names that rules use. It takes nodes whose aliases are
// expanded, as package config gives them.
package sample

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/text/coerce"
	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

// Names in a sample, besides those of properties and system-only fields.
const (
	Body          = "body"
	HeadersPrefix = "headers."

	headers = "headers"
)

// Reader reads samples.
type Reader struct {
	Fields []message.FieldSpec // the system-only fields that a sample may have
	Now    time.Time           // what a time such as "expires_at: 30s" counts from
}

// Message reads a whole message. It returns each mistake as an *Error, joined.
func (r Reader) Message(node *yaml.Node) (*message.Message, error) {
	fields, err := r.Read(node)
	if err != nil {
		return nil, err
	}
	m := &message.Message{}
	for _, f := range fields {
		header, isHeader := strings.CutPrefix(f.Name, HeadersPrefix)
		switch p, spec := property(f.Name), r.spec(f.Name); {
		case isHeader:
			m.Headers.Add(header, f.Value)
		case f.Value.Kind() == message.KindNull:
		case f.Name == Body:
			m.Body = f.Value.Bytes()
		case p != 0:
			m.SetProperty(p, f.Value)
		case spec.Role == message.RoleNative:
			m.Native.Add(f.Name, f.Value)
		default:
			m.Arrival.Add(f.Name, f.Value)
		}
	}
	return m, nil
}

// Read returns the fields that a sample names, in the form that Flatten gives
// them. Null stays null. It returns each mistake as an *Error, joined.
func (r Reader) Read(node *yaml.Node) (message.Fields, error) {
	var fields message.Fields
	err := r.read(&fields, "", node)
	return fields, err
}

func (r Reader) read(fields *message.Fields, prefix string, group *yaml.Node) error {
	if group.Kind != yaml.MappingNode && group.ShortTag() != "!!null" {
		return Mistake(group, "expected fields and their values, such as {label: order}")
	}
	var mistakes []error
	for key, node := range yamlnode.Entries(group) {
		name := prefix + key.Value
		kind, known := r.kindOf(name)
		switch {
		case known:
			mistakes = append(mistakes, r.readField(fields, name, kind, node))
		case prefix == "" && r.isGroup(name):
			mistakes = append(mistakes, r.read(fields, name+".", node))
		default:
			mistakes = append(mistakes, Mistake(key, "unknown field %q%s", name, spelling.Hint(name, r.names())))
		}
	}
	return errors.Join(mistakes...)
}

func (r Reader) readField(fields *message.Fields, name string, kind message.Kind, node *yaml.Node) error {
	nodes := []*yaml.Node{node}
	if tag, list := tagged(node); tag == "repeated" && list.Kind == yaml.SequenceNode && strings.HasPrefix(name, HeadersPrefix) {
		nodes = list.Content
	}
	for _, node := range nodes {
		v, err := Value(node)
		if err != nil {
			return err
		}
		if kind != message.KindNull && v.Kind() != message.KindNull {
			if v, err = r.fit(node, v, kind); err != nil {
				return Mistake(node, "%s: %v", name, err)
			}
		}
		fields.Add(name, v)
	}
	return nil
}

func (r Reader) fit(node *yaml.Node, v message.Value, kind message.Kind) (message.Value, error) {
	if _, _, hasType := typed(node); !hasType && node.Kind == yaml.ScalarNode {
		v = message.String(node.Value) // the id 1.10 is not the number 1.1
	}
	if kind == message.KindTimestamp {
		if d, err := time.ParseDuration(v.Text()); err == nil {
			return message.Timestamp(r.Now.Add(d)), nil
		}
	}
	return coerce.To(v, kind)
}

// kindOf returns KindNull for a field that can be of any kind.
func (r Reader) kindOf(name string) (kind message.Kind, known bool) {
	if p := property(name); p != 0 {
		return p.Kind(), true
	}
	if name == Body {
		return message.KindBytes, true
	}
	spec := r.spec(name)
	return spec.Kind, spec.Name != "" || strings.HasPrefix(name, HeadersPrefix)
}

func (r Reader) spec(name string) message.FieldSpec {
	for _, spec := range r.Fields {
		if spec.Name == name {
			return spec
		}
	}
	return message.FieldSpec{}
}

func (r Reader) isGroup(name string) bool {
	return name == headers || slices.ContainsFunc(r.Fields, func(spec message.FieldSpec) bool { return strings.HasPrefix(spec.Name, name+".") })
}

func (r Reader) names() []string {
	names := []string{Body, headers}
	for _, p := range message.AllProperties() {
		names = append(names, p.String())
	}
	for _, spec := range r.Fields {
		names = append(names, spec.Name)
	}
	return names
}

func property(name string) message.Property {
	for _, p := range message.AllProperties() {
		if p.String() == name {
			return p
		}
	}
	return 0
}

// Flatten lists what m carries: its properties, headers, system-only fields and
// body, in a fixed order. Arrival and Route are not carried, and so not listed.
func Flatten(m *message.Message) message.Fields {
	var fields message.Fields
	for _, p := range message.AllProperties() {
		if v := m.Property(p); v.Kind() != message.KindNull {
			fields.Add(p.String(), v)
		}
	}
	for _, f := range m.Headers.Sorted() {
		fields.Add(HeadersPrefix+f.Name, f.Value)
	}
	fields = append(fields, m.Native.Sorted()...)
	fields.Add(Body, message.Bytes(m.Body))
	return fields
}
