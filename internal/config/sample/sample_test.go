package sample

import (
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/message"
)

var reader = Reader{Now: time.Unix(100, 0), Fields: []message.FieldSpec{
	{Name: "mq.Feedback", Kind: message.KindInt32},
	{Name: "mq.queue", Kind: message.KindString, Role: message.RoleArrival},
}}

func node(t *testing.T, text string) *yaml.Node {
	t.Helper()
	var n yaml.Node
	if err := yaml.Unmarshal([]byte(text), &n); err != nil {
		t.Fatal(err)
	}
	return n.Content[0]
}

func TestValue(t *testing.T) {
	for text, want := range map[string]string{
		`no`:                     `"no"`,
		`"5"`:                    `"5"`,
		`007`:                    `"007"`,
		`089`:                    `"089"`,
		`2024-01-31`:             `"2024-01-31"`,
		`~`:                      `null`,
		`True`:                   `bool(true)`,
		`9007199254740993`:       `int64(9007199254740993)`,
		`18446744073709551615`:   `uint64(18446744073709551615)`,
		`1.5`:                    `float64(1.5)`,
		`2024-01-31T10:00:00Z`:   `timestamp(2024-01-31T10:00:00Z)`,
		`!int32 -1`:              `int32(-1)`,
		`{"!int32": -1}`:         `int32(-1)`,
		`!decimal 1.50`:          `decimal(1.50)`,
		`!hex 00 ff`:             `bytes(AP8=)`,
		`!!binary AP8=`:          `bytes(AP8=)`,
		`{b: [1, !symbol x], a}`: `table("a": null, "b": array(int64(1), symbol("x")))`,
	} {
		if v, err := Value(node(t, text)); err != nil || v.String() != want {
			t.Errorf("%s reads as %v, %v; want %s", text, v, err, want)
		}
	}
}

func TestMessage(t *testing.T) {
	m, err := reader.Message(node(t, `
id: 1.10
priority: 7
expires_at: 30s
headers: {b: !repeated [1, x], a: null}
headers.c: d
mq: {Feedback: 258, queue: Q}
body: "123"`))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range append(Flatten(m), m.Arrival...) {
		got = append(got, f.Name+"="+f.Value.String())
	}
	const want = `id="1.10" priority=uint8(7) persistent=bool(false) expires_at=timestamp(1970-01-01T00:02:10Z) headers.a=null ` +
		`headers.b=int64(1) headers.b="x" headers.c="d" mq.Feedback=int32(258) body=bytes(MTIz) mq.queue="Q"`
	if strings.Join(got, " ") != want {
		t.Errorf("got %s", got)
	}
}

func TestMistakesHavePlaces(t *testing.T) {
	for text, want := range map[string]string{
		"lable: x\npriority: 300":  "1:1: unknown field \"lable\"; did you mean \"label\"?\n2:11: priority: \"300\" is not a whole number from 0 to 255",
		"mq: {Feedbak: 1}":         `1:6: unknown field "mq.Feedbak"; did you mean "mq.Feedback"?`,
		"headers: {a: [!int33 1]}": `1:15: unknown type "int33"; did you mean "int32"?`,
		"body: !hex xy":            `1:7: "xy" is not hex`,
		"headers: [a]":             "1:10: expected fields and their values",
		"headers.a: " + strings.Repeat("[", 33) + strings.Repeat("]", 33): "32 arrays and tables at most",
	} {
		if _, err := reader.Message(node(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
