package edit

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/message"
)

// Entry is a queue to be written into a file. What is empty is left out, and so
// takes its collection's value or the default.
type Entry struct {
	Name      string
	Home      string
	ForeignIn []string
	Addresses message.Fields // by system: a string, or a table of the address's keys
	Settings  message.Fields // any other keys
}

// Lines returns the entry in block style, with its keys indented by step.
func (e Entry) Lines(step int) []string {
	lines := []string{notation{}.key(e.Name) + ":"}
	for _, f := range e.fields() {
		lines = append(lines, strings.Repeat(" ", step)+notation{}.pair(f))
	}
	return lines
}

func (e Entry) fields() message.Fields {
	var fields message.Fields
	if e.Home != "" {
		fields.Add("home", message.String(e.Home))
	}
	if len(e.ForeignIn) > 0 {
		fields.Add("foreign_in", listOf(e.ForeignIn))
	}
	if len(e.Addresses) > 0 {
		fields.Add("addresses", message.Table(e.Addresses...))
	}
	return append(fields, e.Settings...)
}

func listOf(names []string) message.Value {
	values := make([]message.Value, len(names))
	for i, name := range names {
		values[i] = message.String(name)
	}
	return message.Array(values...)
}

// notation writes values in flow style, so that Load reads them back as they are.
type notation struct {
	quoteAll bool // so that a JSON file stays one
}

var (
	plainText = regexp.MustCompile(`^[\pL_/][\pL\pN_./-]*$`)
	notText   = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`) // to some reader of YAML
)

func (s notation) key(name string) string {
	if !s.quoteAll && plainText.MatchString(name) && !notText.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}

func (s notation) text(text string) string { return s.key(strings.ReplaceAll(text, "${", "$${")) }

func (s notation) pair(f message.Field) string { return s.key(f.Name) + ": " + s.value(f.Value) }

func (s notation) pairs(fields message.Fields) []string {
	pairs := make([]string, len(fields))
	for i, f := range fields {
		pairs[i] = s.pair(f)
	}
	return pairs
}

func (s notation) value(v message.Value) string {
	switch kind := v.Kind(); {
	case kind == message.KindNull:
		return "null"
	case kind == message.KindTable:
		return braces(s.pairs(v.Fields()))
	case kind == message.KindArray:
		var list []string
		for _, item := range v.Items() {
			list = append(list, s.value(item))
		}
		return "[" + strings.Join(list, ", ") + "]"
	case kind == message.KindBool || kind == message.KindFloat64 || kind.Signed() || kind.Unsigned():
		return v.Text()
	default:
		return s.text(v.Text())
	}
}

// FlowMap writes fields as a map on one line.
func FlowMap(fields message.Fields) string { return braces(notation{}.pairs(fields)) }

func braces(pairs []string) string { return "{" + strings.Join(pairs, ", ") + "}" }
