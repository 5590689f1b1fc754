package mapping_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

var _ foreignq.Rules = (*mapping.Mapping)(nil)

var toNATS = message.Crossing{Queue: "orders", Source: "legacy", Destination: "cloud", SourceKind: "rabbitmq", DestinationKind: "nats"}

func given(t testing.TB, text string) *message.Message {
	t.Helper()
	var node yaml.Node
	if err := yaml.Unmarshal([]byte("{"+text+"}"), &node); err != nil {
		t.Fatal(err)
	}
	m, err := sample.Reader{Fields: scope.Fields}.Message(node.Content[0])
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantMessage(t *testing.T, got *message.Message, want string) {
	t.Helper()
	if diff := cmp.Diff(sample.Flatten(given(t, want)), sample.Flatten(got)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRules(t *testing.T) {
	for _, c := range []struct{ name, rules, given, want string }{
		{"copy", `{copy: headers.tenant, to: label}`, `headers: {tenant: acme}`, `label: acme, headers: {tenant: acme}`},
		{"copy replaces", `{copy: id, to: headers.a}`, `id: x, headers: {a: !repeated [1, 2]}`, `id: x, headers: {a: x}`},
		{"copy of nothing", `{copy: headers.tenant, to: label}`, `label: kept`, `label: kept`},
		{"copy of no header to a header", `{copy: headers.a, to: headers.b}`, `headers: {b: kept}`, `headers: {b: kept}`},
		{"copy keeps the type", `{copy: headers.a, to: headers.b}`, `headers: {a: !int16 3}`, `headers: {a: !int16 3, b: !int16 3}`},
		{"copy parses text", `{copy: headers.p, to: priority}`, `headers: {p: "7"}`, `priority: 7, headers: {p: "7"}`},
		{"copy of a fact", `{copy: source, to: app}, {copy: body_size, to: headers.n}`, `body: abc`, `body: abc, app: legacy, headers: {n: 3}`},
		{"move", `{move: headers.x-ref, to: correlation_id}`, `headers: {x-ref: 12}`, `correlation_id: "12"`},
		{"move of nothing", `{move: label, to: app}`, `app: kept`, `app: kept`},
		{"move of repeats", `{move: headers.a, to: headers.b}`, `headers: {a: !repeated [1, 2, 3]}`, `headers: {b: !repeated [1, 2, 3]}`},
		{"move in place", `{move: label, to: label, truncate: 2}`, `label: 東京都`, `label: 東京`},
		{"move in brackets", `{move: 'headers["a*"]', to: label}`, `headers: {"a*": x, ab: y}`, `label: x, headers: {ab: y}`},
		{"move of a native field", `{move: ibmmq.ApplOriginData, to: app}`, `ibmmq.ApplOriginData: ORIG`, `app: ORIG`},
		{"set", `{set: headers.region, value: eu}`, `headers: {region: us}`, `headers: {region: eu}`},
		{"set of a native field", `{set: ibmmq.Feedback, value: 65536}`, ``, `ibmmq.Feedback: 65536`},
		{"set to zero", `{set: priority, value: 0}`, `priority: 3`, `priority: 0`},
		{"default", `{default: priority, value: 4}`, ``, `priority: 4`},
		{"default keeps zero", `{default: priority, value: 4}`, `priority: 0`, `priority: 0`},
		{"default keeps empty text", `{default: headers.a, value: x}`, `headers: {a: ""}`, `headers: {a: ""}`},
		{"drop", `{drop: label}, {drop: headers.a}, {drop: persistent}`, `label: x, persistent: true, headers: {a: !repeated [1, 2], b: 3}`, `headers: {b: 3}`},
		{"drop by pattern", `{drop: "headers.debug-*"}`, `headers: {debug-a: 1, debug-/b: 2, debug: 3}`, `headers: {debug: 3}`},
		{"drop by characters", `{drop: "headers.*a?c"}`, `headers: {aabc: 1, aéc: 2, ac: 3, abcd: 4}`, `headers: {ac: 3, abcd: 4}`},
		{"drop spares the bridge's headers", `{drop: "headers.*"}`, `headers: {a: 1, Qbridge-Feedback: expiry}`, `headers: {Qbridge-Feedback: expiry}`},
		{"drop of other fields by pattern", `{drop: "ibmmq.*"}, {drop: "content_*"}`, `id: x, content_type: a/b, ibmmq.Feedback: 1`, `id: x`},
		{"when true", `{set: priority, value: 9, when: 'headers.tier == "gold"'}`, `headers: {tier: gold}`, `priority: 9, headers: {tier: gold}`},
		{"when absent", `{set: priority, value: 9, when: 'headers.tier == "gold"'}, {set: id, value: x, when: headers.flag}`, ``, ``},
		{"when on systems", `{set: id, value: a, when: 'source == "legacy" && destination_kind == "nats"'}, {set: id, value: b, when: 'destination in ["legacy"]'}`, ``, `id: a`},
		{"when on numbers of any width", `{set: id, value: a, when: 'headers.a == 3 && headers.b > 1.4 && priority == 0'}`, `headers: {a: !uint8 3, b: !decimal 1.50}`, `id: a, headers: {a: !uint8 3, b: !decimal 1.50}`},
		{"when on an absent time", `{set: id, value: a, when: 'expires_at == nil'}`, ``, `id: a`},
		{"when on all headers", `{set: id, value: a, when: '"a" in headers && !("b" in headers)'}`, `headers: {a: null}`, `id: a, headers: {a: null}`},
		{"when sees earlier rules", `{set: label, value: x}, {set: id, value: y, when: 'label == "x"'}`, ``, `label: x, id: y`},
		{"expr", `{set: headers.key, expr: 'lower(label) + "-" + id'}`, `label: AB, id: "1"`, `label: AB, id: "1", headers: {key: ab-1}`},
		{"expr inside a header", `{set: label, expr: 'headers["x-death"][0].queue'}, {drop: headers.x-death}`, `headers: {x-death: [{queue: q}]}`, `label: q`},
		{"expr inside an absent header", `{set: label, expr: 'headers.a?.b ?? "none"'}`, ``, `label: none`},
		{"expr inside an absent array", `{set: label, expr: 'headers["x-death"]?.[0]?.queue'}, {set: id, expr: 'headers?.a'}`, ``, ``},
		{"when on a number as text", `{move: headers.n, to: id, when: 'int(headers.n ?? 0) > 3 && int(headers.m ?? 0) == 0'}`, `headers: {n: "4"}`, `id: "4"`},
		{"expr of nothing", `{set: label, expr: headers.a}`, `label: kept`, `label: kept`},
		{"expr of collections", `{set: headers.a, expr: '{parts: split(id, "."), n: 1.5}'}`, `id: a.b`, `id: a.b, headers: {a: {parts: [a, b], n: 1.5}}`},
		{"expr with loops", `{set: label, expr: 'split(id, ".") | filter(# != "b") | map(upper(#)) | join("")', when: 'any(1..3, # == 2)'}`, `id: a.b.c`, `id: a.b.c, label: AC`},
		{"expr of times", `{set: expires_at, expr: 'sent_at + duration("1m")'}, {set: id, expr: 'sent_at.Year()'}`, `sent_at: 2024-01-01T00:00:00Z`, `id: "2024", sent_at: 2024-01-01T00:00:00Z, expires_at: 2024-01-01T00:01:00Z`},
		{"expr of a system's field", `{set: label, expr: 'rabbitmq.exchange + "/" + rabbitmq.routing_key'}`, `rabbitmq: {exchange: e, routing_key: k}`, `label: e/k`},
		{"truncate of bytes", `{move: headers.a, to: headers.a, truncate: 1}`, `headers: {a: !hex 00ff}`, `headers: {a: !hex "00"}`},
		{"truncate of what fits", `{move: headers.a, to: headers.a, truncate: 2}`, `headers: {a: 12}`, `headers: {a: 12}`},
		{"as a type", `{move: headers.a, to: headers.a, as: int32}`, `headers: {a: "-1"}`, `headers: {a: !int32 -1}`},
		{"as hex, then cut", `{move: headers.a, to: id, as: hex, truncate: 4}`, `headers: {a: !hex 00ff80}`, `id: 00ff`},
		{"as base64", `{move: headers.a, to: id, as: base64}`, `headers: {a: !hex 00ff80}`, `id: AP+A`},
		{"from hex and base64", `{move: id, to: headers.a, as: from-hex}, {move: label, to: headers.b, as: from-base64}`, `id: 00FF, label: AP8=`, `headers: {a: !hex 00ff, b: !hex 00ff}`},
		{"table", `{move: headers.tier, to: priority, table: {gold: 9, silver: 5}}`, `headers: {tier: silver}`, `priority: 5`},
		{"table of numbers", `{move: priority, to: label, table: {9: urgent}}`, `priority: 9`, `label: urgent`},
		{"table without the entry", `{move: headers.tier, to: priority, table: {gold: 9}}`, `headers: {tier: tin}`, `headers: {tier: tin}`},
		{"table with others", `{move: label, to: headers.n, table: {a: 1, "*": 2}, as: int8}`, `label: z`, `headers: {n: !int8 2}`},
		{"reject when false", `{reject: no tenant, when: 'label == ""'}`, `label: x`, `label: x`},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := given(t, c.given)
			if err := compile(t, "main: ["+c.rules+"]").Apply(m, toNATS); err != nil {
				t.Fatal(err)
			}
			wantMessage(t, m, c.want)
		})
	}
}

func TestFailureNamesTheRule(t *testing.T) {
	for _, c := range []struct{ rule, given, want string }{
		{`{reject: no tenant, when: 'label == ""'}`, ``, `rules.yaml:3: rejected: no tenant`},
		{`{copy: headers.p, to: priority}`, `headers: {p: high}`, `rules.yaml:3: copy headers.p: "high" is not a whole number from 0 to 255`},
		{`{copy: headers.p, to: headers.q, as: int8}`, `headers: {p: !repeated [1, 300]}`, `int64(300) is not a whole number from -128 to 127`},
		{`{copy: headers.p, to: id}`, `headers: {p: !hex ff}`, `is not UTF-8 text`},
		{`{copy: id, to: headers.p, as: from-hex}`, `id: xyz`, `"xyz" is not hexadecimal`},
		{`{drop: id, when: 'headers.n > 5'}`, `headers: {n: six}`, `rules.yaml:3: drop id: when: invalid operation: string > int`},
		{`{drop: id, when: headers.n}`, `headers: {n: six}`, `not true or false`},
		{`{set: id, expr: 'len(1..headers.n)'}`, `headers: {n: 2000000000}`, `memory budget exceeded`},
		{`{drop: id, when: 'all(headers.a, all(headers.a, all(headers.a, true)))'}`, `headers: {a: [` + strings.Repeat("1,", 999) + `1]}`, `memory budget exceeded`},
		{`{set: id, expr: 'int(label)'}`, `label: ` + strings.Repeat("x", 5000), `invalid operation: int(xxx`},
	} {
		err := compile(t, "main:\n- {set: app, value: a}\n- "+c.rule).Apply(given(t, c.given), toNATS)
		if err == nil || !strings.HasPrefix(err.Error(), "rules.yaml:3: ") || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 300 {
			t.Errorf("%s: got %v, want a short error with %q", c.rule, err, c.want)
		}
	}
}

func TestRoutes(t *testing.T) {
	rules := compile(t, `main:
- {set: nats.subject, expr: '"orders." + rabbitmq.routing_key', when: 'rabbitmq.routing_key != ""'}
- {default: nats.subject, value: orders.other}
- {move: nats.subject, to: rabbitmq.routing_key}`)
	toRabbit := message.Crossing{SourceKind: "nats", DestinationKind: "rabbitmq"}
	for _, c := range []struct {
		given    string
		crossing message.Crossing
		want     string
	}{
		{`rabbitmq.routing_key: eu`, toNATS, "orders.eu"},
		{``, toNATS, "orders.other"},
		{`nats.subject: orders.us`, toRabbit, "orders.us"},
		{`rabbitmq.routing_key: eu`, message.Crossing{DestinationKind: "ibmmq"}, ""},
	} {
		m := given(t, c.given)
		arrival := slices.Clone(m.Arrival)
		if err := rules.Apply(m, c.crossing); err != nil || m.Route != c.want {
			t.Errorf("%s: route %q, error %v; want %q", c.given, m.Route, err, c.want)
		}
		if !cmp.Equal(arrival, m.Arrival) {
			t.Errorf("%s: Arrival became %v", c.given, m.Arrival)
		}
	}
}

func TestNowIsNotFoldedAtLoad(t *testing.T) {
	rules := compile(t, `main: [{set: sent_at, expr: now()}]`)
	before, m := time.Now(), &message.Message{}
	if err := rules.Apply(m, toNATS); err != nil || m.SentAt.Before(before) {
		t.Errorf("sent_at %v is before %v; error %v", m.SentAt, before, err)
	}
}

const including = `main:
- {include: common}
- {include: gold, when: 'label == "gold"'}
- {drop: "headers.d*"}
common:
- {move: headers.tier, to: label}
gold:
- {set: priority, value: 9}
- {default: id, expr: 'label + "!"', truncate: 3}`

func TestTraceFollowsIncludes(t *testing.T) {
	m := given(t, `headers: {tier: gold, debug: 1}`)
	steps, err := compile(t, including).Trace(m, toNATS)
	if err != nil {
		t.Fatal(err)
	}
	wantMessage(t, m, `label: gold, priority: 9, id: gol`)
	want := []mapping.Step{
		{Origin: "rules.yaml:6", Rule: "move headers.tier to label", From: "headers.tier", To: "label"},
		{Origin: "rules.yaml:8", Rule: "set priority to 9", To: "priority"},
		{Origin: "rules.yaml:9", Rule: `default id to (label + "!") cut to 3`, To: "id"},
		{Origin: "rules.yaml:4", Rule: "drop headers.d*", From: "headers.debug"},
	}
	if diff := cmp.Diff(want, steps); diff != "" {
		t.Error(diff)
	}
}

func TestString(t *testing.T) {
	rules, err := compile(t, including).WithCharset("1208")
	if err != nil {
		t.Fatal(err)
	}
	const want = `include common
  move headers.tier to label
include gold when label == "gold"
  set priority to 9
  default id to (label + "!") cut to 3
drop headers.d*
transcode text to utf-8`
	if diff := cmp.Diff(want, rules.String()); diff != "" {
		t.Error(diff)
	}
}

func TestConcurrentMessagesStayApart(t *testing.T) {
	rules := compile(t, `main: [{set: id, expr: 'label + (headers.a ?? "")'}]`)
	var group sync.WaitGroup
	for _, label := range []string{"a", "b", "c", "d"} {
		group.Go(func() {
			for i := range 500 {
				m, want := &message.Message{Properties: message.Properties{Label: label}}, label
				if i%2 == 0 {
					m.Headers.Add("a", message.String(label))
					want += label
				}
				if err := rules.Apply(m, toNATS); err != nil || m.ID != want {
					t.Errorf("id %q, error %v; want %q", m.ID, err, want)
					return
				}
			}
		})
	}
	group.Wait()
}

func BenchmarkApply(b *testing.B) {
	const plain = `{copy: headers.tenant, to: label}, {move: headers.x-ref, to: correlation_id}, {drop: "headers.debug-*"}`
	for _, c := range []struct{ name, rules string }{
		{"none", ``},
		{"five plain", plain + `, {set: headers.region, value: eu}, {default: priority, value: 4}`},
		{"five with expressions", plain + `, {set: priority, value: 9, when: 'headers.tier == "gold"'}, {set: headers.key, expr: 'lower(label) + "-" + id'}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			rules := compile(b, "main: ["+c.rules+"]")
			original := given(b, `id: "42", headers: {tenant: Acme, x-ref: r-1, tier: gold, debug-a: "1", other: x}`)
			m := original.Clone()
			b.ReportAllocs()
			for b.Loop() {
				m.Properties, m.Headers = original.Properties, append(m.Headers[:0], original.Headers...)
				if err := rules.Apply(&m, toNATS); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
