package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

var scope = mapping.Scope{
	Systems: []string{"legacy", "cloud"},
	Fields: []message.FieldSpec{
		{Name: "rabbitmq.routing_key", Kind: message.KindString, Role: message.RoleRoute},
		{Name: "rabbitmq.exchange", Kind: message.KindString, Role: message.RoleArrival},
		{Name: "nats.subject", Kind: message.KindString, Role: message.RoleRoute},
		{Name: "ibmmq.ApplOriginData", Kind: message.KindString},
		{Name: "ibmmq.Feedback", Kind: message.KindInt32},
	},
}

// parse reads named lists of rules, as the configuration's loader does.
func parse(text string) (map[string][]mapping.Rule, error) {
	var lists map[string][]yaml.Node
	if err := yaml.Unmarshal([]byte(text), &lists); err != nil {
		return nil, err
	}
	rules := map[string][]mapping.Rule{}
	for name, nodes := range lists {
		rules[name] = nil
		for _, node := range nodes {
			rule, err := parseRule(&node)
			if err != nil {
				return nil, err
			}
			rules[name] = append(rules[name], rule)
		}
	}
	return rules, nil
}

func parseRule(node *yaml.Node) (mapping.Rule, error) {
	rule := mapping.Rule{Origin: fmt.Sprintf("rules.yaml:%d", node.Line)}
	scalars := yaml.Node{Kind: yaml.MappingNode}
	for key, content := range yamlnode.Entries(node) {
		v, err := sample.Value(content)
		switch {
		case err != nil:
			return rule, err
		case key.Value == "value":
			rule.Value = &v
		case key.Value == "table":
			rule.Table = append(message.Fields{}, v.Fields()...)
		default:
			scalars.Content = append(scalars.Content, key, content)
		}
	}
	err := scalars.Decode(&rule)
	return rule, err
}

func check(t testing.TB, text string) (map[string]*mapping.Mapping, []mapping.Problem) {
	t.Helper()
	rules, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return mapping.Compile(rules, scope)
}

// compile returns the mapping named main.
func compile(t testing.TB, text string) *mapping.Mapping {
	t.Helper()
	mappings, problems := check(t, text)
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return mappings["main"]
}

var refused = []struct{ rule, key, want string }{
	{`{to: label}`, "", "a rule needs one of copy"},
	{`{copy: id, drop: id}`, "drop", "write copy and drop as two rules"},
	{`{discard: all}`, "", `discard needs "when"`},
	{`{discard: x, when: 'body > 1'}`, "when", "mismatched types"},
	{`{discard: x, when: 'json.x-ref == 1'}`, "when", `json["x-ref"]`},
	{`{discard: x, when: '$body == nil'}`, "when", "unknown field"},
	{`{set: body, value: x}`, "set", "can only be read"},
	{`{move: json.a, to: id}`, "move", "json.a can only be read"},
	{`{drop: json.a}`, "drop", "can only be read"},
	{`{copy: body.a, to: id}`, "copy", `is written "json.a"`},
	{`{copy: json..a, to: id}`, "copy", `goes wrong at "..a"`},
	{`{copy: "json.a[x]", to: id}`, "copy", `goes wrong at "[x]"`},
	{`{copy: id}`, "", `copy needs "to"`},
	{`{copy: lable, to: id}`, "copy", `did you mean "label"?`},
	{`{copy: id, to: nats.subjet}`, "to", `did you mean "nats.subject"?`},
	{`{copy: header.tenant, to: id}`, "copy", `a header is written "headers.tenant"`},
	{`{copy: "headers.a*", to: id}`, "copy", "only drop takes a pattern"},
	{`{copy: id, to: id}`, "to", "does nothing"},
	{`{copy: id, to: label, value: x}`, "value", `copy takes no "value"`},
	{`{copy: persistent, to: sent_at}`, "to", "bool can never become timestamp"},
	{`{copy: sent_at, to: priority}`, "to", "timestamp can never become uint8, the type of priority"},
	{`{copy: id, to: priority, as: uuid}`, "as", "uuid can never become uint8"},
	{`{copy: priority, to: id, as: uuid}`, "as", "uint8 can never become uuid"},
	{`{copy: id, to: label, as: hexx}`, "as", `did you mean "hex"?`},
	{`{copy: id, to: label, truncate: 0}`, "truncate", "at least 1"},
	{`{copy: id, to: label, table: {}}`, "table", "empty"},
	{`{copy: id, to: priority, table: {a: 1, b: high}}`, "table", `entry "b": "high" is not a whole number`},
	{`{copy: id, to: rabbitmq.exchange}`, "to", "can only be read"},
	{`{move: headers.Qbridge-Hops, to: id}`, "move", "the bridge's own"},
	{`{set: source, value: x}`, "set", "can only be read"},
	{`{set: headers.Qbridge-Id, value: x}`, "set", "the bridge's own"},
	{`{set: id}`, "", `either "value" or "expr"`},
	{`{set: id, value: x, expr: label}`, "", `either "value" or "expr"`},
	{`{set: priority, value: 256}`, "value", "from 0 to 255"},
	{`{set: priority, expr: '200 + 100'}`, "expr", "from 0 to 255"},
	{`{set: priority, expr: 'id == ""'}`, "expr", "bool can never become uint8"},
	{`{set: id, value: x, table: {y: z}}`, "value", `no entry for "x"`},
	{`{set: id, expr: nil}`, "expr", "never has a value"},
	{`{set: id, expr: 'label +'}`, "expr", "unexpected token"},
	{`{set: id, expr: 'label + 1'}`, "expr", "mismatched types string and int"},
	{`{set: id, expr: 'lowr(label)'}`, "expr", `did you mean "lower"?`},
	{`{set: id, expr: 'rabbitmq.routingkey'}`, "expr", `did you mean "rabbitmq.routing_key"?`},
	{`{set: id, expr: 'headers.x-ref'}`, "expr", `headers["x-ref"]`},
	{`{set: id, expr: '$env'}`, "expr", "unknown field"},
	{`{set: id, expr: 'let a = id; a + a'}`, "expr", "let is not available"},
	{`{set: id, expr: 'reduce(1..99, [#acc, #acc], id)'}`, "expr", "reduce is not available"},
	{`{set: id, expr: '[id] | map([#, #]) | map([#, #]) | map([#, #]) | map([#, #])'}`, "expr", "3 loops at most"},
	{`{set: id, expr: '` + strings.Repeat("id + ", 2000) + `id'}`, "expr", "exceeds maximum allowed nodes"},
	{`{default: persistent, value: true}`, "default", "never absent"},
	{`{drop: "debug-*"}`, "drop", `a pattern for headers begins with "headers."`},
	{`{drop: "headers.Qbridge-*"}`, "drop", "the bridge's own"},
	{`{drop: nats.subject}`, "drop", "cannot be dropped"},
	{`{drop: id, as: hex}`, "as", `drop takes no "as"`},
	{`{drop: id, when: label}`, "when", "must be true or false"},
	{`{drop: id, when: '1 > 2'}`, "when", "never true"},
	{`{drop: id, when: 'lable == ""'}`, "when", `did you mean "label"?`},
	{`{drop: id, when: 'priority == "9"'}`, "when", "mismatched types"},
	{`{drop: id, when: 'label matches "("'}`, "when", "error parsing regexp"},
	{`{drop: id, when: 'source == "legcy"'}`, "when", `unknown system "legcy"; did you mean "legacy"?`},
	{`{drop: id, when: 'destination not in ["legacy", "clod"]'}`, "when", `did you mean "cloud"?`},
	{`{include: mian}`, "include", `did you mean "main"?`},
	{`{include: main}`, "include", "includes itself"},
}

func TestRefusedAtLoad(t *testing.T) {
	for _, c := range refused {
		_, problems := check(t, "main: [{drop: app}, "+c.rule+"]")
		if len(problems) != 1 {
			t.Errorf("%.80s: got %v, want one problem", c.rule, problems)
			continue
		}
		if p := problems[0]; p.Mapping != "main" || p.Rule != 1 || p.Key != c.key || !strings.Contains(p.Message, c.want) || strings.Contains(p.Message, "\n") {
			t.Errorf("%.80s: got %+v, want key %q and %q", c.rule, p, c.key, c.want)
		}
	}
}

func TestEveryProblemIsReportedOnce(t *testing.T) {
	_, problems := check(t, `
a: [{include: shared}, {copy: lable, to: idd, when: '1 +'}]
b: [{include: shared}, {reject: always}, {drop: id}]
shared: [{drop: nothing}]`)
	var got []string
	for _, p := range problems {
		got = append(got, fmt.Sprintf("%s/%d/%s", p.Mapping, p.Rule, p.Key))
	}
	if want := "shared/0/drop a/1/when a/1/copy a/1/to b/2/"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", problems, want)
	}
}

func TestIncludeCycleIsNamed(t *testing.T) {
	_, problems := check(t, "a: [{include: b}]\nb: [{include: c}]\nc: [{include: b}]")
	if len(problems) != 1 || problems[0].Mapping != "c" || !strings.HasSuffix(problems[0].Message, "b, c, b") {
		t.Errorf("got %v", problems)
	}
}

func TestIncludesCannotMultiply(t *testing.T) {
	var text strings.Builder
	text.WriteString("m00: [{drop: id}]\n")
	for i := range 60 {
		fmt.Fprintf(&text, "m%02d: [{include: m%02d}, {include: m%02[2]d}]\n", i+1, i)
	}
	if _, problems := check(t, text.String()); len(problems) == 0 || !strings.Contains(problems[0].Message, "more than 1000 rules") {
		t.Errorf("got %v", problems)
	}
}

func TestCheckRoutes(t *testing.T) {
	for _, c := range []struct {
		rule, pattern string
		outside       bool
	}{
		{`{set: nats.subject, value: orders.eu.new}`, "orders.>", false},
		{`{set: nats.subject, value: orders}`, "orders.>", true},
		{`{set: nats.subject, value: orders}`, "orders.#", false},
		{`{set: nats.subject, value: a.b.c.z}`, "a.#.z", false},
		{`{set: nats.subject, value: orders.eu.new}`, "orders.*", true},
		{`{set: nats.subject, value: payroll.eu}`, "orders.*", true},
		{`{set: nats.subject, value: payroll.eu, when: 'label == "x"'}`, "orders.*", true},
		{`{set: nats.subject, value: payroll.eu, when: 'queue == "payroll"'}`, "orders.*", false},
		{`{copy: label, to: nats.subject, table: {a: orders.a, b: other.b}}`, "orders.*", true},
		{`{copy: label, to: nats.subject}`, "orders.*", false},
		{`{set: rabbitmq.routing_key, value: payroll}`, "orders.*", false},
	} {
		problems := compile(t, "main: [{include: routes}]\nroutes: ["+c.rule+"]").CheckRoutes("nats", []string{c.pattern})
		if (len(problems) > 0) != c.outside || c.outside && problems[0].Mapping != "routes" {
			t.Errorf("%s on %s: got %v", c.rule, c.pattern, problems)
		}
	}
}

func FuzzCompile(f *testing.F) {
	f.Add(including)
	for _, c := range refused {
		f.Add("main: [" + c.rule + "]")
	}
	original := given(f, `id: a, label: b, priority: 3, body: x, headers: {tier: gold, n: 1, a: [1, {b: !hex ff}]}, rabbitmq.routing_key: k`)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "&") && !strings.Contains(text, "&&") || strings.Count(text, "*") > 4 {
			return // the configuration's loader bounds aliases, and parse does not
		}
		rules, err := parse(text)
		if err != nil {
			return
		}
		mappings, problems := mapping.Compile(rules, scope)
		for _, p := range problems {
			if p.Rule >= len(rules[p.Mapping]) || p.Message == "" || strings.Contains(p.Message, "\ngoroutine ") {
				t.Fatalf("problem %+v", p)
			}
		}
		if len(problems) > 0 {
			return
		}
		for _, compiled := range mappings {
			m := original.Clone()
			if err := compiled.Apply(&m, toNATS); err != nil && !strings.HasPrefix(err.Error(), "rules.yaml:") {
				t.Fatalf("the error names no rule: %v", err)
			}
			if string(m.Body) != "x" {
				t.Fatalf("the body became %q", m.Body)
			}
		}
	})
}
