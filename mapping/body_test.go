package mapping_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/message"
)

const order = `{"pattern": {"role": "shop", "cmd": "sum"}, "id": 9007199254740993, "long": 123456789012345678901234567890,
	"data": {"paid": true, "total": 12.5, "x-ref": "r", "a.b": "dotted", "none": null, "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]}}`

func TestRulesReadTheBody(t *testing.T) {
	for rule, want := range map[string]message.Value{
		`copy: body`:                     message.String(order),
		`copy: json.data.paid`:           message.Bool(true),
		`copy: json.data.total`:          message.Float64(12.5),
		`copy: json.id`:                  message.Int64(9007199254740993),
		`copy: json.long`:                message.String("123456789012345678901234567890"),
		`copy: json.data.x-ref`:          message.String("r"),
		`copy: 'json.data["a.b"]'`:       message.String("dotted"),
		`copy: "json.data['a.b']"`:       message.String("dotted"),
		`copy: 'json.data.items[1].sku'`: message.String("b"),
		`copy: json.pattern, as: string`: message.String(`{"cmd":"sum","role":"shop"}`),
		`copy: json.data.none`:           {},
		`copy: json.absent.deeper`:       {},
		`copy: json.id.deeper`:           {},
		`copy: 'json.data.items[2]'`:     {},
		`copy: json.data.items.sku`:      {},

		`expr: 'json.data.items[0].sku + json.data["x-ref"]'`:                message.String("ar"),
		`expr: 'json.data.items[-1].sku'`:                                    message.String("b"),
		`expr: 'json.absent.deeper[3].still ?? json?.data?.absent ?? "not"'`: message.String("not"),
		`expr: 'sum(json.data.items, #.n) * json.data.total'`:                message.Float64(37.5),
		`expr: 'json.data[label]'`:                                           message.Float64(12.5),
		`expr: '"id" in json && json.id == 9007199254740993'`:                message.Bool(true),
		`expr: 'body contains "dotted" && len(body) == body_size'`:           message.Bool(true),
	} {
		target := "to"
		if strings.HasPrefix(rule, "expr") {
			target = "set"
		}
		m := &message.Message{Body: []byte(order), Properties: message.Properties{Label: "total"}}
		err := compile(t, "main: [{"+rule+", "+target+": headers.got}]").Apply(m, toNATS)
		if got, _ := m.Headers.Get("got"); err != nil || !got.Equal(want) || string(m.Body) != order {
			t.Errorf("%s: got %v, %v; want %v", rule, got, err, want)
		}
	}
}

func TestTheBodyIsReadInItsCharacterSet(t *testing.T) {
	rules := compile(t, `main: [{set: content_type, value: a/b}, {copy: json.a, to: label}]`)
	for _, sample := range []string{
		`body: '{"a":"é"}', content_encoding: utf8`,
		`body: !hex efbbbf7b2261223a22c3a9227d`,
		`body: !hex 7b2261223a22e9227d, content_type: "application/json; charset=iso-8859-1"`,
		`body: !hex c07f817f7a7f517fd0, content_type: "text/plain; charset=ibm037"`,
	} {
		m := given(t, sample)
		if err := rules.Apply(m, toNATS); err != nil || m.Label != "é" {
			t.Errorf("%s: got %q, %v", sample, m.Label, err)
		}
	}
}

func TestABodyThatCannotBeReadIsNeverDiscarded(t *testing.T) {
	const limit = 1 << 20
	padded := func(size int) string { return "{}" + strings.Repeat(" ", size-len("{}")) }
	for _, when := range []string{`json.type != "order"`, `json?.type == nil`, `(json.type ?? "") == ""`, `json != 1`} {
		rules := compile(t, fmt.Sprintf("main: [{discard: no order, when: %q}]", when))
		for body, want := range map[string]string{
			``:                          "not JSON: it is empty",
			`<order/>`:                  "not JSON: invalid character",
			`{"a": 1`:                   "not JSON: unexpected EOF",
			`{} {"type": "order"}`:      "not JSON: it goes on after byte 2",
			`{}]`:                       "not JSON: it goes on",
			"\x1f\x8b\x08":              "not text: byte 0x8b",
			"{\"type\": \"order\xff\"}": "not text",
			strings.Repeat("[", limit):  "exceeded max depth",
			padded(limit + 1):           "has 1048577 bytes, and rules read at most 1048576",
		} {
			err := rules.Apply(&message.Message{Body: []byte(body)}, toNATS)
			if err == nil || errors.Is(err, message.ErrDiscarded) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s on %.20q: got %v, want a failure with %q", when, body, err, want)
			}
		}
		err := rules.Apply(&message.Message{Body: []byte(padded(limit))}, toNATS)
		if !errors.Is(err, message.ErrDiscarded) || err.Error() != "rules.yaml:1: discarded: no order" {
			t.Errorf("%s on a body at the limit: got %v", when, err)
		}
	}
}

func TestTheBodyIsReadOnlyIfARuleGetsThatFar(t *testing.T) {
	rules := compile(t, `main:
- {discard: a ping, when: 'content_type == "application/json" && json.ping'}
- {copy: json.a, to: label, when: 'body_size > 100'}
- {default: id, expr: json.id}
- {copy: json.key, to: rabbitmq.routing_key}`)
	if err := rules.Apply(given(t, `id: x, body: !hex ff`), toNATS); err != nil {
		t.Error(err)
	}
}

func TestTheBodyIsParsedOnce(t *testing.T) {
	m := &message.Message{Body: []byte(`{"a": [` + strings.Repeat(`"item",`, 999) + `0]}`)}
	allocations := func(n int) float64 {
		rules := compile(t, "main:\n"+strings.Repeat("- {copy: json.b, to: label}\n- {discard: never, when: 'json.b != nil'}\n", n))
		return testing.AllocsPerRun(3, func() {
			if err := rules.Apply(m, toNATS); err != nil {
				t.Fatal(err)
			}
		})
	}
	if two, ten := allocations(1), allocations(5); ten > two+500 {
		t.Errorf("two rules allocate %v times, and ten %v", two, ten)
	}
}

func TestRulesThatLeaveTheBodyAloneAllocateNothing(t *testing.T) {
	rules, m := compile(t, `main: [{copy: id, to: label}]`), given(t, `id: x, body: "{}"`)
	if n := testing.AllocsPerRun(10, func() { _ = rules.Apply(m, toNATS) }); n != 0 {
		t.Errorf("they allocate %v times", n)
	}
}

func TestSearchingTheBodyInALoopIsBounded(t *testing.T) {
	m := &message.Message{Body: []byte(`{"a": [` + strings.Repeat("1,", 50_000) + `1], "b": [` + strings.Repeat("2,", 200_000) + `2]}`)}
	for _, when := range []string{`any(json.a, # in json.b)`, `any(json.a, body contains "z")`} {
		err := compile(t, fmt.Sprintf("main: [{discard: x, when: %q}]", when)).Apply(m, toNATS)
		if err == nil || !strings.Contains(err.Error(), "more than 32 MiB of the body") {
			t.Errorf("%s: got %v", when, err)
		}
	}
}

func BenchmarkBody(b *testing.B) {
	for _, items := range []int{0, 36, 36_000} {
		m := &message.Message{Body: []byte(`{"pattern":"orders.sum","data":[` + strings.Repeat(`{"sku":"a-1042","count":12},`, items) + `0]}`)}
		b.Run(fmt.Sprint(len(m.Body), " bytes"), func(b *testing.B) {
			rules := compile(b, `main: [{copy: json.pattern, to: nats.subject}]`)
			b.ReportAllocs()
			for b.Loop() {
				if err := rules.Apply(m, toNATS); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
