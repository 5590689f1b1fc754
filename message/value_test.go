package message_test

import (
	"encoding/hex"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/internal/testing/messagetest"
	"github.com/qbridge/qbridge/message"
)

func field(name string, v message.Value) message.Field { return message.Field{Name: name, Value: v} }

func text(name, s string) message.Field { return field(name, message.String(s)) }

// everyKind pins both stored forms of each kind. They are worked out from docs/extension.md.
var everyKind = []struct {
	value        message.Value
	text, binary string
}{
	{message.Value{}, "", "00"},
	{message.Bool(true), "true", "01 01"},
	{message.Int8(-128), "-128", "02 ff01"},
	{message.Int16(300), "300", "03 d804"},
	{message.Int32(-1), "-1", "04 01"},
	{message.Int64(1<<53 + 1), "9007199254740993", "05 8280808080808020"},
	{message.Uint8(255), "255", "06 ff01"},
	{message.Uint16(1), "1", "07 01"},
	{message.Uint32(math.MaxUint32), "4294967295", "08 ffffffff0f"},
	{message.Uint64(math.MaxUint64), "18446744073709551615", "09 ffffffffffffffffff01"},
	{message.Float32(1.5), "1.5", "0a 808080fe03"},
	{message.Float64(2), "2", "0b 808080808080808040"},
	{message.Decimal(-5, 3), "-0.005", "0c 09 03"},
	{message.Timestamp(time.Unix(1, 500).In(time.FixedZone("", 3600))), "1970-01-01T00:00:01.0000005Z", "0d 02 f403"},
	{message.String("é\xff"), "é\xff", "0e 03 c3a9ff"},
	{message.Symbol("s"), "s", "0f 01 73"},
	{message.Bytes([]byte{0, 0xff}), "AP8=", "10 02 00ff"},
	{message.UUID([16]byte{0: 0xab, 15: 1}), "ab000000-0000-0000-0000-000000000001", "11 10 ab000000000000000000000000000001"},
	{message.Array(message.Value{}, message.String("<\n\"\xff"), message.Bytes([]byte{0})), `[null,"\u003c\n\"\ufffd","AA=="]`, "12 03 00 0e043c0a22ff 100100"},
	{message.Table(field("b", message.Bool(false)), field("a", message.Array())), `{"a":[],"b":false}`, "13 02 0161 1200 0162 0100"},
}

func unhex(t testing.TB, digits string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestStoredFormsOfEveryKind(t *testing.T) {
	for i, c := range everyKind {
		if c.value.Kind() != message.Kind(i) {
			t.Errorf("%v has kind %d, want %d", c.value, c.value.Kind(), i)
		}
		if got := c.value.Text(); got != c.text {
			t.Errorf("the text of %v is %q, want %q", c.value, got, c.text)
		}
		if got, _ := c.value.MarshalBinary(); string(got) != string(unhex(t, c.binary)) {
			t.Errorf("%v is stored as %x, want %s", c.value, got, c.binary)
		}
		var back message.Value
		if err := back.UnmarshalBinary(unhex(t, c.binary)); err != nil || !back.Equal(c.value) {
			t.Errorf("%s reads as %v, %v; want %v", c.binary, back, err, c.value)
		}
	}
	if next := message.Kind(len(everyKind)); next.String() != "unknown" {
		t.Errorf("kind %v is not pinned", next)
	}
}

func TestTextOfAwkwardNumbers(t *testing.T) {
	for want, v := range map[string]message.Value{
		"0.1": message.Float32(0.1), "1e+06": message.Float64(1e6), "100000": message.Float64(1e5), "1e-05": message.Float64(1e-5),
		"NaN": message.Float64(math.NaN()), `["+Inf"]`: message.Array(message.Float64(math.Inf(1))),
		"1.50": message.Decimal(150, 2), "-21474836.48": message.Decimal(math.MinInt32, 2), "7": message.Decimal(7, 0),
	} {
		if got := v.Text(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnyValueSurvivesItsBinaryForm(t *testing.T) {
	values := messagetest.Value(3)
	rapid.Check(t, func(t *rapid.T) {
		v := values.Draw(t, "value")
		data, _ := v.MarshalBinary()
		var back message.Value
		if err := back.UnmarshalBinary(data); err != nil || !back.Equal(v) {
			t.Fatalf("got %v, %v", back, err)
		}
		if err := back.UnmarshalBinary(data[:len(data)-1]); err == nil {
			t.Fatalf("a shortened form reads as %v", back)
		}
	})
}

func TestMalformedValuesAreRefused(t *testing.T) {
	for name, digits := range map[string]string{
		"unknown kind":        "14",
		"trailing byte":       "00 00",
		"bool of 2":           "01 02",
		"int8 too wide":       "02 8002",
		"uint16 too wide":     "07 808004",
		"varint too long":     "09 ffffffffffffffffff7f",
		"scale of 256":        "0c 00 8002",
		"a whole second":      "0d 00 8094ebdc03",
		"short uuid":          "11 01 00",
		"text beyond the end": "0e ffffffffffffffff7f",
		"endless array":       "12 ffffffffffffffff7f 00",
		"nested too deeply":   strings.Repeat("1201", message.MaxDepth+1) + "00",
	} {
		var v message.Value
		if err := v.UnmarshalBinary(unhex(t, digits)); err == nil {
			t.Errorf("%s reads as %v", name, v)
		}
	}
}

func TestEqualMindsTypesAndBits(t *testing.T) {
	distinct := []message.Value{
		{}, message.Bool(false), message.Int32(0), message.Int64(0), message.Float64(0), message.Float64(math.Copysign(0, -1)),
		message.Float64(math.NaN()), message.Decimal(0, 0), message.Decimal(0, 1), message.String(""), message.Symbol(""),
		message.Bytes(nil), message.Array(), message.Array(message.Value{}), message.Table(), message.Table(text("a", "")), message.Table(text("b", "")),
	}
	for i, v := range distinct {
		for j, w := range distinct {
			if v.Equal(w) != (i == j) {
				t.Errorf("%v equals %v: %t", v, w, v.Equal(w))
			}
		}
	}
}

func TestValuesShareNoBytes(t *testing.T) {
	data := []byte("ab")
	v := message.Bytes(data)
	data[0], v.Bytes()[1] = 'x', 'y'
	if string(v.Bytes()) != "ab" {
		t.Errorf("the value became %q", v.Bytes())
	}
}
