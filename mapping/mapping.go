// Package mapping converts messages by declarative rules. Rules are compiled and
// checked once, and do no I/O. docs/rules.md describes the language.
package mapping

import (
	"errors"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/message"
)

// Mapping is a compiled list of rules. It is a foreignq.Rules, and safe for
// concurrent use.
type Mapping struct {
	rules   []*rule
	size    int // rules in all, counting the included ones
	charset *charset.Charset
}

// Step is one change that a rule made to a message.
type Step struct {
	Origin string // the rule's Origin
	Rule   string // the rule in words
	From   string // the field that it copied, moved or dropped, if any
	To     string // the field that it wrote, if any
}

// Apply runs the rules on msg, in order. After an error, which begins with the rule's Origin, msg
// may be half converted. A discard rule's error wraps message.ErrDiscarded.
func (m *Mapping) Apply(msg *message.Message, crossing message.Crossing) error {
	return m.apply(&execution{message: msg, crossing: crossing})
}

// Trace is Apply, and also returns the changes made before any error.
func (m *Mapping) Trace(msg *message.Message, crossing message.Crossing) ([]Step, error) {
	p := execution{message: msg, crossing: crossing, tracing: true}
	err := m.apply(&p)
	return p.steps, err
}

// String returns the rules for people to read, one a line.
func (m *Mapping) String() string {
	lines := m.lines("")
	if m.charset != nil {
		lines = append(lines, m.charsetRule())
	}
	return strings.Join(lines, "\n")
}

func (m *Mapping) lines(indent string) (lines []string) {
	for _, r := range m.rules {
		lines = append(lines, indent+r.text)
		if r.included != nil {
			lines = append(lines, r.included.lines(indent+"  ")...)
		}
	}
	return lines
}

// execution is one run of the rules on a message.
type execution struct {
	message  *message.Message
	crossing message.Crossing
	tracing  bool
	steps    []Step

	arrivedAs string // the content type before the rules
	body      *body  // nil until a rule reads it
}

func (p *execution) note(r *rule, from, to string) {
	if p.tracing {
		p.steps = append(p.steps, Step{Origin: r.origin, Rule: r.text, From: from, To: to})
	}
}

func (m *Mapping) apply(p *execution) error {
	p.arrivedAs = p.message.ContentType
	if err := m.run(p); err != nil || m.charset == nil {
		return err
	}
	return m.transcode(p)
}

func (m *Mapping) run(p *execution) error {
	for _, r := range m.rules {
		switch holds, err := r.holds(p); {
		case err != nil:
			return r.failure(err)
		case !holds:
		case r.verb == verbInclude:
			if err := r.included.run(p); err != nil {
				return err
			}
		case r.verb == verbReject:
			return errors.New(r.origin + ": rejected: " + r.subject)
		case r.verb == verbDiscard:
			p.note(r, "", "")
			return fmt.Errorf("%s: %w: %s", r.origin, message.ErrDiscarded, r.subject)
		case r.verb == verbDrop:
			r.drop(p)
		default:
			if err := r.assign(p); err != nil {
				return r.failure(err)
			}
		}
	}
	return nil
}

// The verbs, which are also the keys that hold a rule's subject.
const (
	verbCopy    = "copy"
	verbMove    = "move"
	verbSet     = "set"
	verbDefault = "default"
	verbDrop    = "drop"
	verbReject  = "reject"
	verbDiscard = "discard"
	verbInclude = "include"
)

// rule is a compiled Rule.
type rule struct {
	verb, subject string
	text, origin  string
	mapping       string
	index         int

	when *expression

	// A value comes from one of these three.
	from     field
	constant *message.Value
	expr     *expression

	transform transform
	to        field

	dropped        []field
	droppedHeaders string // a pattern, or ""

	included *Mapping
}

func (r *rule) failure(err error) error {
	return fmt.Errorf("%s: %s %s: %w", r.origin, r.verb, r.subject, err)
}

func (r *rule) holds(p *execution) (bool, error) {
	if r.when == nil {
		return true, nil
	}
	return r.when.test(p)
}

func (r *rule) assign(p *execution) error {
	if !r.to.applies(p) || r.verb == verbDefault && r.to.written(p) {
		return nil
	}
	if r.from.place == inHeaders && r.to.place == inHeaders {
		return r.assignRepeats(p)
	}
	v, ok, err := r.value(p)
	if !ok {
		return err
	}
	if r.verb == verbMove {
		r.from.remove(p.message)
	}
	r.to.write(p.message, v)
	p.note(r, r.from.name, r.to.name)
	return nil
}

// value returns what to write, or false if there is nothing.
func (r *rule) value(p *execution) (v message.Value, ok bool, err error) {
	switch {
	case r.constant != nil:
		return *r.constant, true, nil
	case r.expr != nil:
		v, ok, err = r.expr.value(p)
	case r.from.place == inBody:
		v, ok, err = p.openBody().value(&r.from)
	default:
		v, ok = r.from.read(p)
	}
	if !ok {
		return v, false, err
	}
	return r.transform.apply(v)
}

// assignRepeats copies or moves every value of a header.
func (r *rule) assignRepeats(p *execution) error {
	headers := &p.message.Headers
	values := make([]message.Value, 0, 2)
	for i := range *headers {
		if f := &(*headers)[i]; f.Name == r.from.key {
			v, ok, err := r.transform.apply(f.Value)
			if !ok {
				return err
			}
			values = append(values, v)
		}
	}
	if len(values) == 0 {
		return nil
	}
	if r.verb == verbMove {
		headers.Delete(r.from.key)
	}
	headers.Delete(r.to.key)
	for _, v := range values {
		headers.Add(r.to.key, v)
	}
	p.note(r, r.from.name, r.to.name)
	return nil
}

func (r *rule) drop(p *execution) {
	for i := range r.dropped {
		if f := &r.dropped[i]; f.written(p) {
			f.remove(p.message)
			p.note(r, f.name, "")
		}
	}
	if r.droppedHeaders == "" {
		return
	}
	kept := p.message.Headers[:0]
	for _, f := range p.message.Headers {
		switch {
		case !matchesGlob(r.droppedHeaders, f.Name) || strings.HasPrefix(f.Name, message.HeaderPrefix):
			kept = append(kept, f)
		case p.tracing:
			p.note(r, headersPrefix+f.Name, "")
		}
	}
	p.message.Headers = kept
}
