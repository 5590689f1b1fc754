package explain

import (
	"slices"
	"strings"

	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

// What becomes of a field.
const (
	FateNative     = "native"
	fateExtension  = "extension"
	fateLost       = "lost"
	fateRemoved    = "removed"
	fateAdded      = "added"
	fateNotSent    = "not sent"
	fateTranslated = "translated"
)

// Field is what becomes of one field of a message.
type Field struct {
	Field  string   `json:"field,omitempty"`
	Source string   `json:"source,omitempty"`
	Rules  []Rule   `json:"rules,omitempty"`
	Result string   `json:"result,omitempty"` // after the rules
	Native []string `json:"native,omitempty"`
	Fate   string   `json:"fate,omitempty"`
}

// Rule is a rule that touched a field.
type Rule struct {
	At   string `json:"at"`
	Rule string `json:"rule"`
}

// Explanation is what becomes of a message.
type Explanation struct {
	Fields  []Field
	Rules   []Rule // all that changed it, in order
	Stopped error  // why it would not be delivered
}

// Explain takes a message along the pipe.
func (p *Pipe) Explain(m *message.Message) Explanation {
	c := p.convert(m)
	return Explanation{Fields: c.fields(), Rules: distinctRules(c.steps), Stopped: c.stopped}
}

func (c *conversion) fields() (rows []Field) {
	source := slices.Concat(c.given.Arrival.Sorted(), sample.Flatten(&c.given))
	result := append(sample.Flatten(&c.ruled), c.route()...)
	names, _ := slices.Concat(source, result).ByName()
	names = append(slices.DeleteFunc(names, func(name string) bool { return name == sample.Body }), sample.Body)
	_, atSource := source.ByName()
	_, afterRules := result.ByName()
	_, delivered := c.delivered().ByName()
	for _, name := range names {
		before, after := atSource[name], afterRules[name]
		row := Field{Field: name, Source: formatValues(name, before), Rules: rulesTouching(c.steps, name), Result: formatValues(name, after)}
		for _, native := range c.preview.Native {
			if native.From == name {
				row.Native = append(row.Native, native.Name+": "+native.Value)
			}
		}
		if c.stopped == nil {
			row.Fate = c.fate(name, after, delivered[name])
		}
		rows = append(rows, row)
	}
	for _, native := range c.preview.Native {
		if !slices.Contains(names, native.From) {
			rows = append(rows, Field{Field: native.From, Native: []string{native.Name + ": " + native.Value}, Fate: fateAdded})
		}
	}
	return rows
}

func (c *conversion) fate(name string, sent, delivered []message.Value) string {
	switch _, arrival := c.given.Arrival.Get(name); {
	case len(sent) == 0 && arrival && c.isOrigin(name):
		return fateTranslated
	case len(sent) == 0 && arrival:
		return fateNotSent
	case len(sent) == 0:
		return fateRemoved
	case c.isTranslated(name):
		return fateTranslated
	case !slices.EqualFunc(sent, delivered, message.Value.Equal):
		return fateLost
	case slices.Contains(c.preview.Carried, name):
		return fateExtension
	default:
		return FateNative
	}
}

// isOrigin reports whether a fact about the last hop goes on as the header for the exchange or for its key.
func (c *conversion) isOrigin(name string) bool {
	header := message.HeaderExchange
	if name == c.routeField(c.Crossing.SourceKind) {
		header = message.HeaderRoutingKey
	}
	arrived, _ := c.given.Arrival.Get(name)
	sent, ok := c.preview.Back.Headers.Get(header)
	return ok && sent.Equal(arrived)
}

// isTranslated reports whether a return address, or one of its tokens, has taken a field's place.
func (c *conversion) isTranslated(name string) bool {
	for _, p := range []message.Property{message.PropertyReplyTo, message.PropertyID, message.PropertyCorrelationID} {
		if p.String() == name {
			return c.sent.Property(p).Text() != "" && !c.sent.Property(p).Equal(c.ruled.Property(p))
		}
	}
	return false
}

func rulesTouching(steps []mapping.Step, name string) []Rule {
	return distinctRules(slices.DeleteFunc(slices.Clone(steps), func(step mapping.Step) bool { return step.From != name && step.To != name }))
}

func distinctRules(steps []mapping.Step) (rules []Rule) {
	for _, step := range steps {
		if rule := (Rule{step.Origin, step.Rule}); !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// formatValues shows a type only where the field does not imply it.
func formatValues(name string, values []message.Value) string {
	texts := make([]string, len(values))
	for i, v := range values {
		switch kind := v.Kind(); {
		case name == sample.Body:
			texts[i] = message.String(string(v.Bytes())).String()
		case kind == message.KindString, kind == message.KindBytes, strings.HasPrefix(name, sample.HeadersPrefix):
			texts[i] = v.String()
		default:
			texts[i] = v.Text()
		}
	}
	return strings.Join(texts, ", ")
}
