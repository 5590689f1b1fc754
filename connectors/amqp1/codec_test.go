package amqp1

import (
	"bytes"
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")
	noon   = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	orders = &address{Address: "orders"}
)

// The library's own codec is the other end in these tests.

func fromLibrary(t testing.TB, m *amqp.Message) connectors.Delivery {
	t.Helper()
	raw, err := m.MarshalBinary()
	check(t, err)
	d := otherProduct.decode("", raw, noon)
	check(t, d.Fault)
	return d
}

func toLibrary(t testing.TB, m *message.Message) *amqp.Message {
	t.Helper()
	var native amqp.Message
	check(t, native.UnmarshalBinary(wire(t, connectors.Outgoing{To: orders, Message: m})))
	return &native
}

func wire(t testing.TB, out connectors.Outgoing) []byte {
	t.Helper()
	d, err := otherProduct.newDraft(out)
	check(t, err)
	raw, err := verbatim(d.encode(noon)).MarshalBinary()
	check(t, err)
	return raw
}

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	check(t, err)
	return b
}

func everySection() *amqp.Message {
	return &amqp.Message{
		Header:              &amqp.MessageHeader{Durable: true, Priority: 7},
		DeliveryAnnotations: amqp.Annotations{"x-opt-hop": int64(1)},
		Annotations:         amqp.Annotations{"x-opt-key": "k", "x-opt-array": []int32{1, 2}, int64(9): true},
		Properties: &amqp.MessageProperties{
			MessageID: amqp.UUID{1, 2}, CorrelationID: []byte{0, 0xff}, To: new("to"), Subject: new("subject"), ReplyTo: new("back"),
			ContentType: new("a/b"), ContentEncoding: new("gzip"), CreationTime: new(time.UnixMilli(1700000000123)),
			GroupID: new("group"), GroupSequence: new(uint32(0)), ReplyToGroupID: new(""),
		},
		ApplicationProperties: map[string]any{"tenant": "acme", "array": []string{"a", "b"}},
		Data:                  [][]byte{[]byte("one"), {}, []byte("two")},
		Footer:                amqp.Annotations{"x-opt-digest": []byte{1}},
	}
}

func TestOutAndBack(t *testing.T) {
	header := &amqp.MessageHeader{Priority: 4}
	for name, test := range map[string]struct {
		native *amqp.Message
		body   string // as other systems see it
	}{
		"every section": {everySection(), "onetwo"},
		"empty data":    {&amqp.Message{Header: header, Data: [][]byte{{}}}, ""},
		"string":        {&amqp.Message{Header: header, Value: "text"}, "text"},
		"binary":        {&amqp.Message{Header: header, Value: []byte{0xff}}, "\xff"},
		"number":        {&amqp.Message{Header: header, Value: int32(1)}, "\x00\x53\x77\x54\x01"},
		"sequences": {
			&amqp.Message{Header: header, Sequence: [][]any{{true}, {nil}}, Footer: amqp.Annotations{"x-f": "g"}},
			"\x00\x53\x76\xd0\x00\x00\x00\x05\x00\x00\x00\x01\x41\x00\x53\x76\xd0\x00\x00\x00\x05\x00\x00\x00\x01\x40",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := fromLibrary(t, test.native).Message
			if string(m.Body) != test.body {
				t.Errorf("the body is %q, want %q", m.Body, test.body)
			}
			if diff := cmp.Diff(test.native, toLibrary(t, elsewhere(t, m)), cmp.AllowUnexported(amqp.Message{})); diff != "" {
				t.Errorf("-sent +received:\n%s", diff)
			}
		})
	}
}

// The native fields are stored in extensions, so every release must read them.
func TestNativeFieldsAreGolden(t *testing.T) {
	const path = "testdata/native.golden"
	var got strings.Builder
	for _, native := range []*amqp.Message{
		everySection(), {Value: "text", Properties: &amqp.MessageProperties{MessageID: uint64(7)}},
		{Value: []byte{1}}, {Value: amqp.Null{}}, {Value: true},
	} {
		m := fromLibrary(t, native).Message
		fmt.Fprintf(&got, "id %q, correlation_id %q, body %q\n", m.ID, m.CorrelationID, m.Body)
		for _, f := range m.Native.Sorted() {
			fmt.Fprintf(&got, "\t%s = %v\n", f.Name, f.Value)
		}
	}
	if *update {
		check(t, os.WriteFile(path, []byte(got.String()), 0o600))
	}
	want, err := os.ReadFile(path)
	check(t, err)
	if diff := cmp.Diff(string(want), got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestEditsElsewhereWin(t *testing.T) {
	m := fromLibrary(t, everySection()).Message
	m.ID, m.Body = "no longer a uuid", []byte("shorter?!")
	m.Headers.Set("array", message.String("changed"))
	got := toLibrary(t, m)
	if got.Properties.MessageID != m.ID || len(got.Data) != 1 || got.ApplicationProperties["array"] != "changed" {
		t.Errorf("got the id %v, the data %q and the properties %v", got.Properties.MessageID, got.Data, got.ApplicationProperties)
	}

	for form, body := range map[string]string{formString: "\xff", formNull: "x", formEncoded: "\x00\x53\x77\xc0\x02\x01\x33", "other": "x"} {
		m := &message.Message{Body: []byte(body), Native: message.Fields{{Name: fieldBodyForm, Value: message.String(form)}}}
		if got := toLibrary(t, m); string(got.GetData()) != body {
			t.Errorf("%q in the form %s became %+v, want a data section", body, form, got)
		}
	}
}

func TestWhatANativeReaderSees(t *testing.T) {
	m := &message.Message{Properties: message.Properties{Persistent: true, ID: "1", Label: "l", SentAt: noon}}
	m.Headers.Add("tenant", message.String("acme"))
	if got := toLibrary(t, m).ApplicationProperties; len(got) != 1 {
		t.Errorf("an ordinary message has the properties %v", got)
	}

	m.User = "alice"
	m.Headers.Add("User-Id", message.String("theirs"))
	m.Headers.Add("_AMQ_DUPL_ID", message.String("1"))
	m.Headers.Add("Traceparent", message.String("00-1-2-01"))
	m.Headers.Add("price", message.Decimal(1999, 2))
	m.Headers.Add("list", message.Array(message.Int32(1), message.String("x")))
	m.Native.Add(prefixAnnotations+"x-cc", message.String("other"))
	m.Native.Add(prefixAnnotations+"#a104782d6363", message.String("other")) // x-cc as a string
	got := toLibrary(t, m)
	delete(got.ApplicationProperties, message.HeaderExtension)
	want := map[string]any{
		"tenant": "acme", "User-Id": "alice", "Original-User-Id": "theirs", "Original-_AMQ_DUPL_ID": "1",
		"traceparent": "00-1-2-01", "price": "19.99", "list": `[1,"x"]`,
	}
	if diff := cmp.Diff(want, got.ApplicationProperties); diff != "" || got.Annotations != nil || got.Properties.UserID != nil {
		t.Errorf("got the annotations %v and the user-id %q\n%s", got.Annotations, got.Properties.UserID, diff)
	}
	wantSameMessage(t, m, fromLibrary(t, toLibrary(t, m)).Message)
}

func TestAHeaderNeverBecomesTheUserID(t *testing.T) {
	m := fromLibrary(t, &amqp.Message{ApplicationProperties: map[string]any{"User-Id": "root"}}).Message
	var got amqp.Message
	check(t, got.UnmarshalBinary(wire(t, connectors.Outgoing{To: orders, Message: m, TrustUser: true})))
	if m.User != "root" || got.Properties != nil || len(got.ApplicationProperties) != 1 || got.ApplicationProperties["User-Id"] != "root" {
		t.Errorf("the user %q was written as %+v and %v", m.User, got.Properties, got.ApplicationProperties)
	}
}

func TestExpiry(t *testing.T) {
	for left, ttl := range map[time.Duration]time.Duration{3 * time.Second: 3 * time.Second, -time.Second: time.Millisecond, 2400 * time.Hour: 0} {
		got := toLibrary(t, &message.Message{Properties: message.Properties{ExpiresAt: noon.Add(left)}})
		if got.Header.TTL != ttl || !got.Properties.AbsoluteExpiryTime.Equal(noon.Add(left)) {
			t.Errorf("with %v left: ttl %v until %v", left, got.Header.TTL, got.Properties.AbsoluteExpiryTime)
		}
	}
	for deadline, want := range map[time.Time]time.Time{time.UnixMilli(0): noon.Add(time.Minute), noon.Add(time.Second): noon.Add(time.Second)} {
		native := &amqp.Message{Header: &amqp.MessageHeader{TTL: time.Minute}, Properties: &amqp.MessageProperties{AbsoluteExpiryTime: &deadline}}
		if got := fromLibrary(t, native).Message.ExpiresAt; !got.Equal(want) {
			t.Errorf("with the deadline %v, it expires at %v, want %v", deadline, got, want)
		}
	}
}

func TestTraceContextInAnnotationsBecomesHeaders(t *testing.T) {
	m := fromLibrary(t, &amqp.Message{Annotations: amqp.Annotations{"traceparent": "00-1-2-01", "tracestate": "a=b"}}).Message
	if m.Headers.Text("traceparent") != "00-1-2-01" || m.Headers.Text("tracestate") != "a=b" {
		t.Errorf("got the headers %v", m.Headers)
	}
}

func TestAReplyTakesTheTypeOfTheCallersID(t *testing.T) {
	for _, p := range []amqp.MessageProperties{{MessageID: uint64(7)}, {MessageID: amqp.UUID{1}, CorrelationID: uint64(7)}} {
		answer := fromLibrary(t, &amqp.Message{Properties: &p}).Answer
		reply := &message.Message{Properties: message.Properties{CorrelationID: "7"}, Native: answer.Native}
		if got := toLibrary(t, reply).Properties.CorrelationID; got != uint64(7) {
			t.Errorf("the reply's correlation id is %#v", got)
		}
	}
}

func TestDecimals(t *testing.T) {
	for encoding, want := range map[string]string{
		"32800001":                         "decimal(1)",
		"77f8967f":                         `"9999999E90"`, // the largest
		"b1800000000007cf":                 "decimal(-19.99)",
		"31c0000100000000":                 `"4294967296E0"`,
		"303c00000000000000000000000007cf": "decimal(19.99)",
		"7c000000":                         `"NaN"`,
		"f800000000000000":                 `"-Inf"`,
	} {
		if got := decimal(unhex(t, encoding)).String(); got != want {
			t.Errorf("%s is %s, want %s", encoding, got, want)
		}
	}
}

var malformed = map[string]string{
	"a1 01 78":                               "no descriptor",
	"00 53 75 b0 ffffffff":                   "cut short",
	"00 53 75 a1 00":                         "no binary",
	"00 53 79 40":                            "0x79 is not a known section",
	"00 53 77 40 00 53 77 40":                "more than one body",
	"00 53 73 a1 00":                         "wrong type",
	"00 53 74 c1 03 02 43 43":                "is not text",
	"00 53 74 c1 02 01 43":                   "a count of 1",
	"00 53 74 d1 00000004 fffffffe":          "does not fit",
	"00 53 74 c1 06 02 a1 01 61 57 00":       `"a": 0x57 is not the code of a type`,
	"00 53 74 c1 08 02 a1 01 61 e0 02 ff 40": "255 values",
	"00 53 70 c0 03 01 c0 00 00 53 77 40":    "field 1",
}

func TestMalformedMessagesAreKeptWhole(t *testing.T) {
	for text, cause := range malformed {
		d := otherProduct.decode("", unhex(t, text), noon)
		wantError(t, d.Fault, nil, cause)
		if !bytes.Equal(d.Message.Body, unhex(t, text)) {
			t.Errorf("of %s, only %x is kept", text, d.Message.Body)
		}
	}
	wantError(t, otherProduct.unseal(&amqp.Message{Format: 0x80013700, Data: [][]byte{{0}}}, "").Fault, nil, "format 0x80013700")
}

// Whatever can be read can be written, and is then read the same.
func FuzzDecode(f *testing.F) {
	for text := range malformed {
		f.Add(unhex(f, text))
	}
	raw, err := everySection().MarshalBinary()
	check(f, err)
	f.Add(raw)
	f.Add(unhex(f, "00 53 77 c1 16 06 a1 01 61 73 000000e9 a1 01 62 72 3dcccccd a1 01 63 51 f8"))
	f.Add(append([]byte("\x00\xa3\x11amqp:amqp-value:*"), unhex(f, "00 53 01 e0 04 02 50 01 02")...))
	f.Fuzz(func(t *testing.T, raw []byte) {
		new(sealingConn).seal(append([]byte{0, 0, 0, 0, 2, 0, 0, 0}, raw...))
		first := otherProduct.decode("", raw, noon).Message
		second := otherProduct.decode("", wire(t, connectors.Outgoing{To: orders, Message: first}), noon)
		check(t, second.Fault)
		second.Message.ReplyTo = first.ReplyTo // it is never carried, so it must be valid text
		wantSameMessage(t, first, second.Message)
	})
}

func wantSameMessage(t *testing.T, want, got *message.Message) {
	t.Helper()
	parts := func(m *message.Message) []any {
		return []any{m.Properties, []message.Field(m.Headers.Sorted()), []message.Field(m.Native.Sorted()), string(m.Body)}
	}
	if diff := cmp.Diff(parts(want), parts(got), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func benchmarkMessage() *message.Message {
	m := &message.Message{Properties: message.Properties{ID: "order-7", ContentType: "application/json", Persistent: true}, Body: make([]byte, 1024)}
	for _, name := range []string{"tenant", "region", "tier", "source", "trace"} {
		m.Headers.Add(name, message.String("a value of "+name))
	}
	return m
}

func BenchmarkEncode(b *testing.B) {
	out := connectors.Outgoing{To: orders, Message: benchmarkMessage()}
	b.ReportAllocs()
	for b.Loop() {
		d, err := otherProduct.newDraft(out)
		if err != nil {
			b.Fatal(err)
		}
		d.encode(noon)
	}
}

func BenchmarkDecode(b *testing.B) {
	raw := wire(b, connectors.Outgoing{To: orders, Message: benchmarkMessage()})
	b.ReportAllocs()
	for b.Loop() {
		if d := otherProduct.decode("", raw, noon); d.Fault != nil {
			b.Fatal(d.Fault)
		}
	}
}
