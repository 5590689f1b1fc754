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
		written:  maps.Clone(rules),
		names:    slices.Sorted(maps.Keys(rules)),
		language: &language{newVocabulary(scope.Fields), scope.Systems},
		compiled: make(map[string]*Mapping, len(rules)),
	}
	for _, name := range c.names {
		c.mapping(name)
	}
	return c.compiled, c.problems
}

// language is what rules may name. It does not change.
type language struct {
	fields  vocabulary
	systems []string
}

type compiler struct {
	*language
	expressions int // so far
	written     map[string][]Rule
	names       []string
	compiled    map[string]*Mapping
	open        []string // the mappings being compiled, each included by the one before
	problems    []Problem
}

func (c *compiler) mapping(name string) *Mapping {
	if m, ok := c.compiled[name]; ok {
		return m
	}
	c.open = append(c.open, name)
	m := &Mapping{}
	for i, written := range c.written[name] {
		d := ruleCompiler{compiler: c, Rule: written, rule: &rule{mapping: name, index: i}}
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
	c.written[name] = nil // so that a large file is not in memory twice
	return m
}

// ruleCompiler compiles one rule.
type ruleCompiler struct {
	*compiler
	Rule
	rule   *rule
	faulty bool
}

// refuse records err as a problem, unless it is nil.
func (d *ruleCompiler) refuse(key string, err error) {
	if err != nil {
		d.faulty = true
		d.problems = append(d.problems, Problem{Mapping: d.rule.mapping, Rule: d.rule.index, Key: key, Message: err.Error()})
	}
}

func (d *ruleCompiler) compile() {
	r := d.rule
	d.chooseVerb()
	if d.faulty {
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
	case verbDiscard:
		if d.When == "" {
			d.refuse("", errors.New(`discard needs "when": without it, no message would arrive`))
		}
	case verbInclude:
		d.compileInclude()
	}
}

func (d *ruleCompiler) chooseVerb() {
	r := d.rule
	for _, key := range []struct{ verb, subject string }{
		{verbCopy, d.Copy}, {verbMove, d.Move}, {verbSet, d.Set}, {verbDefault, d.Default},
		{verbDrop, d.Drop}, {verbReject, d.Reject}, {verbDiscard, d.Discard}, {verbInclude, d.Include},
	} {
		switch {
		case key.subject == "":
		case r.verb != "":
			d.refuse(key.verb, fmt.Errorf("a rule does one thing: write %s and %s as two rules", r.verb, key.verb))
			return
		default:
			r.verb, r.subject = key.verb, key.subject
		}
	}
	if r.verb == "" {
		d.refuse("", errors.New("a rule needs one of copy, move, set, default, drop, reject, discard and include"))
	}
}

func (d *ruleCompiler) refuseStrayKeys() {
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
func (d *ruleCompiler) words() string {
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
func (d *ruleCompiler) field(key, name string) (field, bool) {
	if strings.ContainsAny(name, wildcards) && dotted(name) == name {
		d.refuse(key, fmt.Errorf("only drop takes a pattern, and %q is one", name))
		return field{}, false
	}
	f, err := d.fields.find(name)
	d.refuse(key, err)
	return f, err == nil
}

func (d *ruleCompiler) target(key, name string) (field, bool) {
	f, ok := d.field(key, name)
	if !ok {
		return f, false
	}
	err := f.checkChangeable()
	d.refuse(key, err)
	return f, err == nil
}

func (d *ruleCompiler) compileCopy() {
	r := d.rule
	r.from, _ = d.field(r.verb, r.subject)
	if r.verb == verbMove && (r.from.place == inHeaders || r.from.place == inBody) {
		d.refuse(r.verb, r.from.checkChangeable())
	}
	if r.from.place == inBody {
		r.from.name = bodyText // for Step.From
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

func (d *ruleCompiler) compileSet() {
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

func (d *ruleCompiler) compileExpr() {
	e, err := d.expression(d.Expr)
	switch {
	case err != nil:
		d.refuse("expr", err)
		d.compileTransform("expr", message.KindNull)
	case e.constant:
		v, ok, err := e.value(nil)
		if err == nil && !ok {
			err = errors.New("this expression never has a value")
		}
		d.refuse("expr", err)
		if err == nil {
			d.compileConstant("expr", v)
		}
	default:
		d.rule.expr = e
		d.compileTransform("expr", e.kind)
	}
}

func (d *ruleCompiler) compileConstant(key string, v message.Value) {
	before := len(d.problems)
	d.compileTransform(key, message.KindNull)
	if len(d.problems) > before {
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
func (d *ruleCompiler) compileTransform(key string, kind message.Kind) {
	t := transform{kind: d.rule.to.kind}
	if d.Table != nil {
		kind = message.KindNull
	}
	if d.As != "" {
		as, result, err := conversionNamed(d.As)
		d.refuse("as", cmp.Or(err, checkConvertible(kind, result)))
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
}

func (d *ruleCompiler) table(rest *transform) map[string]message.Value {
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

func (d *ruleCompiler) compileDrop() {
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
		r.droppedHeaders = pattern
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

func (d *ruleCompiler) compileInclude() {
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
