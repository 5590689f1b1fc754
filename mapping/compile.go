package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

// maxRules bounds a mapping with all that it includes, which could otherwise
// double at every level.
const maxRules = 1000

// Compile checks and compiles named lists of rules, which may include each other.
// Every name gets a Mapping, but none may be applied if there are problems.
func Compile(rules map[string][]Rule, scope Scope) (map[string]*Mapping, []Problem) {
	c := compiler{
		written:  rules,
		names:    slices.Sorted(maps.Keys(rules)),
		fields:   newVocabulary(scope.Fields),
		systems:  scope.Systems,
		compiled: make(map[string]*Mapping, len(rules)),
	}
	for _, name := range c.names {
		c.mapping(name)
	}
	return c.compiled, c.problems
}

type compiler struct {
	written  map[string][]Rule
	names    []string
	fields   vocabulary
	systems  []string
	compiled map[string]*Mapping
	open     []string // the mappings being compiled, each included by the one before
	problems []Problem
}

func (c *compiler) mapping(name string) *Mapping {
	if m, ok := c.compiled[name]; ok {
		return m
	}
	c.open = append(c.open, name)
	m := &Mapping{}
	for i, written := range c.written[name] {
		d := draft{compiler: c, Rule: written, rule: &rule{mapping: name, index: i}}
		d.compile()
		if n := len(m.rules); n > 0 && m.rules[n-1].verb == verbReject && m.rules[n-1].when == nil && m.rules[n-1].index == i-1 {
			d.refuse("", errors.New(`this rule can never run: the reject before it has no "when"`))
		}
		if d.faulty {
			continue
		}
		size := m.size + 1
		if d.rule.included != nil {
			size += d.rule.included.size
		}
		if size > maxRules {
			d.refuse("", fmt.Errorf("mapping %q has more than %d rules, counting those that it includes", name, maxRules))
			break
		}
		m.rules, m.size = append(m.rules, d.rule), size
	}
	c.open, c.compiled[name] = c.open[:len(c.open)-1], m
	return m
}

// draft is a rule while it is compiled.
type draft struct {
	*compiler
	Rule
	rule   *rule
	faulty bool
}

// refuse records err, if there is one, and reports whether there was.
func (d *draft) refuse(key string, err error) bool {
	if err != nil {
		d.faulty = true
		d.problems = append(d.problems, Problem{Mapping: d.rule.mapping, Rule: d.rule.index, Key: key, Message: err.Error()})
	}
	return err != nil
}

func (d *draft) compile() {
	r := d.rule
	if !d.chooseVerb() {
		return
	}
	d.refuseStrayKeys()
	r.text = d.words()
	r.origin = cmp.Or(d.Origin, fmt.Sprintf("mapping %s, rule %d", r.mapping, r.index+1))
	if d.When != "" {
		var err error
		r.when, err = d.condition(d.When)
		d.refuse("when", err)
	}
	switch r.verb {
	case verbCopy, verbMove:
		d.compileCopy()
	case verbSet, verbDefault:
		d.compileSet()
	case verbDrop:
		d.compileDrop()
	case verbInclude:
		d.compileInclude()
	}
}

func (d *draft) chooseVerb() bool {
	r := d.rule
	for _, key := range []struct{ verb, subject string }{
		{verbCopy, d.Copy}, {verbMove, d.Move}, {verbSet, d.Set}, {verbDefault, d.Default},
		{verbDrop, d.Drop}, {verbReject, d.Reject}, {verbInclude, d.Include},
	} {
		switch {
		case key.subject == "":
		case r.verb != "":
			d.refuse(key.verb, fmt.Errorf("a rule does one thing: write %s and %s as two rules", r.verb, key.verb))
			return false
		default:
			r.verb, r.subject = key.verb, key.subject
		}
	}
	if r.verb == "" {
		d.refuse("", errors.New("a rule needs one of copy, move, set, default, drop, reject and include"))
	}
	return r.verb != ""
}

func (d *draft) refuseStrayKeys() {
	verb := d.rule.verb
	copies, sets := verb == verbCopy || verb == verbMove, verb == verbSet || verb == verbDefault
	for _, key := range []struct {
		name           string
		given, allowed bool
	}{
		{"to", d.To != "", copies},
		{"value", d.Value != nil, sets},
		{"expr", d.Expr != "", sets},
		{"table", d.Table != nil, copies || sets},
		{"as", d.As != "", copies || sets},
		{"truncate", d.Truncate != nil, copies || sets},
	} {
		if key.given && !key.allowed {
			d.refuse(key.name, fmt.Errorf("%s takes no %q", verb, key.name))
		}
	}
}

// words spells out all of the rule, so that rules which differ read differently.
func (d *draft) words() string {
	words := []string{d.rule.verb, d.rule.subject}
	if d.To != "" {
		words = append(words, "to", d.To)
	}
	if d.Value != nil {
		words = append(words, "to", literal(*d.Value))
	}
	if d.Expr != "" {
		words = append(words, "to", "("+oneLine(d.Expr)+")")
	}
	if d.Table != nil {
		entries := make([]string, len(d.Table))
		for i, entry := range d.Table {
			entries[i] = entry.Name + ": " + literal(entry.Value)
		}
		words = append(words, "through", "{"+strings.Join(entries, ", ")+"}")
	}
	if d.As != "" {
		words = append(words, "as", d.As)
	}
	if d.Truncate != nil {
		words = append(words, "cut to", fmt.Sprint(*d.Truncate))
	}
	if d.When != "" {
		words = append(words, "when", oneLine(d.When))
	}
	return strings.Join(words, " ")
}

func literal(v message.Value) string {
	if v.Kind() == message.KindInt64 || v.Kind() == message.KindBool {
		return v.Text()
	}
	return v.String()
}

func oneLine(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " ") }

// field finds the one field that a key names.
func (d *draft) field(key, name string) (field, bool) {
	if strings.ContainsAny(name, wildcards) && dotted(name) == name {
		d.refuse(key, fmt.Errorf("only drop takes a pattern, and %q is one", name))
		return field{}, false
	}
	f, err := d.fields.find(name)
	return f, !d.refuse(key, err)
}

func (d *draft) target(key, name string) (field, bool) {
	f, ok := d.field(key, name)
	return f, ok && !d.refuse(key, f.checkChangeable())
}

func (d *draft) compileCopy() {
	r := d.rule
	r.from, _ = d.field(r.verb, r.subject)
	if r.verb == verbMove && r.from.place == inHeaders {
		d.refuse(r.verb, r.from.checkChangeable())
	}
	if d.To == "" {
		d.refuse("", fmt.Errorf(`%s needs "to"`, r.verb))
	} else {
		r.to, _ = d.target("to", d.To)
	}
	d.compileTransform("to", r.from.kind)
	unchanged := d.Table == nil && d.As == "" && d.Truncate == nil
	if unchanged && r.from == r.to && r.to.place != nowhere && r.to.place != inRoute {
		d.refuse("to", fmt.Errorf("this rule does nothing: it would %s %s to itself", r.verb, r.to.name))
	}
}

func (d *draft) compileSet() {
	r := d.rule
	r.to, _ = d.target(r.verb, r.subject)
	if r.verb == verbDefault && r.to.property == message.PropertyPersistent {
		d.refuse(r.verb, errors.New("persistent is never absent: use set"))
	}
	switch {
	case (d.Value == nil) == (d.Expr == ""):
		d.refuse("", fmt.Errorf(`%s needs either "value" or "expr"`, r.verb))
	case d.Value != nil:
		d.compileConstant("value", *d.Value)
	default:
		d.compileExpr()
	}
}

func (d *draft) compileExpr() {
	e, err := d.expression(d.Expr)
	switch {
	case d.refuse("expr", err):
		d.compileTransform("expr", message.KindNull)
	case e.constant:
		v, ok, err := e.value(nil)
		if err == nil && !ok {
			err = errors.New("this expression never has a value")
		}
		if !d.refuse("expr", err) {
			d.compileConstant("expr", v)
		}
	default:
		d.rule.expr = e
		d.compileTransform("expr", e.kind)
	}
}

func (d *draft) compileConstant(key string, v message.Value) {
	if !d.compileTransform(key, message.KindNull) {
		return
	}
	result, ok, err := d.rule.transform.apply(v)
	if err == nil && !ok {
		err = fmt.Errorf("the table has no entry for %s", literal(v))
	}
	if err != nil {
		d.refuse(key, fmt.Errorf("%s %s: %w", d.rule.verb, d.rule.subject, err))
	}
	d.rule.constant = &result
}

// compileTransform takes the kind of the value that is read, if that is known, and
// the key to blame if such a value can never be written.
func (d *draft) compileTransform(key string, kind message.Kind) (ok bool) {
	before := len(d.problems)
	t := transform{kind: d.rule.to.kind}
	if d.Table != nil {
		kind = message.KindNull
	}
	if d.As != "" {
		as, result, err := conversionNamed(d.As)
		if !d.refuse("as", err) {
			d.refuse("as", checkConvertible(kind, result))
		}
		t.as, kind, key = as, result, "as"
	}
	if d.Truncate != nil {
		t.truncate, kind = *d.Truncate, message.KindNull
		if t.truncate < 1 {
			d.refuse("truncate", errors.New("truncate must be at least 1"))
		}
	}
	if err := checkConvertible(kind, t.kind); err != nil {
		d.refuse(key, fmt.Errorf("%w, the type of %s", err, d.rule.to.name))
	}
	if d.Table != nil {
		t.table = d.table(&t)
	}
	d.rule.transform = t
	return len(d.problems) == before
}

func (d *draft) table(rest *transform) map[string]message.Value {
	if len(d.Table) == 0 {
		d.refuse("table", errors.New("the table is empty"))
	}
	table := make(map[string]message.Value, len(d.Table))
	for _, entry := range d.Table {
		v, _, err := rest.apply(entry.Value)
		if _, repeated := table[entry.Name]; repeated {
			err = errors.New("it is there twice")
		}
		if err != nil {
			d.refuse("table", fmt.Errorf("entry %q: %w", entry.Name, err))
		}
		table[entry.Name] = v
	}
	return table
}

func (d *draft) compileDrop() {
	r := d.rule
	if !strings.ContainsAny(r.subject, wildcards) || dotted(r.subject) != r.subject {
		f, ok := d.target(verbDrop, r.subject)
		if ok && f.place == inRoute {
			d.refuse(verbDrop, fmt.Errorf("%s cannot be dropped: it is sent on only if a rule sets it", f.name))
		}
		r.dropped = []field{f}
		return
	}
	if pattern, ok := strings.CutPrefix(r.subject, headersPrefix); ok {
		header := field{place: inHeaders, key: pattern}
		d.refuse(verbDrop, header.checkChangeable())
		r.headersMatch = func(name string) bool { return matchesGlob(pattern, name) }
		return
	}
	for _, name := range d.fields.names() {
		if f := d.fields[name]; (f.place == inProperties || f.place == inNative) && matchesGlob(r.subject, name) {
			r.dropped = append(r.dropped, f)
		}
	}
	if len(r.dropped) == 0 {
		d.refuse(verbDrop, fmt.Errorf("%q matches no field; a pattern for headers begins with %q", r.subject, headersPrefix))
	}
}

func (d *draft) compileInclude() {
	name := d.Include
	if _, ok := d.written[name]; !ok {
		d.refuse(verbInclude, fmt.Errorf("unknown mapping %q%s", name, spelling.Hint(name, d.names)))
		return
	}
	const maxDepth = 32
	switch start := slices.Index(d.open, name); {
	case start >= 0:
		d.refuse(verbInclude, fmt.Errorf("mapping %q includes itself: %s, %s", name, strings.Join(d.open[start:], ", "), name))
	case len(d.open) > maxDepth:
		d.refuse(verbInclude, fmt.Errorf("includes nest more than %d deep", maxDepth))
	default:
		d.rule.included = d.mapping(name)
	}
}
