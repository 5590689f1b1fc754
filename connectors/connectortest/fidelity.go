package connectortest

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

type sample struct {
	name    string
	message *message.Message
}

func samples() []sample {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	sentAt := time.Unix(1700000000, 123456789).UTC()
	text := message.String
	withProperties := func(p message.Properties) *message.Message {
		return &message.Message{Properties: p, Body: []byte("body")}
	}
	withHeaders := func(body string, headers map[string]message.Value) *message.Message {
		m := plain(body)
		for name, value := range headers {
			m.Headers.Add(name, value)
		}
		return m
	}
	repeats := plain("body")
	for _, value := range []message.Value{text("z"), text("a"), message.Int32(1)} {
		repeats.Headers.Add("via", value)
	}
	foreign := plain("body")
	foreign.Native.Add("elsewhere.field", message.Bytes(everyByte[:24]))

	return []sample{
		{"plain", withHeaders("body", map[string]message.Value{"tenant": text("acme")})},
		{"empty body", plain("")},
		{"empty body with a status", withHeaders("", map[string]message.Value{"Status": text("404")})},
		{"binary body", plain(string(everyByte))},
		{"large body", plain(strings.Repeat(string(everyByte), 3000))},
		{"not persistent", withProperties(message.Properties{})},
		{"lowest priority", withProperties(message.Properties{HasPriority: true, Persistent: true})},
		{"properties", withProperties(message.Properties{
			ID: "order-7", CorrelationID: "a41f", Label: "Order", ContentType: "application/json", ContentEncoding: "identity",
			User: "alice", App: "shop", SentAt: sentAt, ExpiresAt: time.Now().Add(time.Hour),
			Priority: 7, HasPriority: true, Persistent: true,
		})},
		{"awkward properties", withProperties(message.Properties{
			ID: strings.Repeat("long id ", 50), CorrelationID: "\x00\xff\x80", Label: strings.Repeat("東京", 100),
			ContentType: "text/é\r\nb: c", User: " x ", App: "<a&b>", Priority: 200, HasPriority: true, Persistent: true,
		})},
		{"typed headers", withHeaders("body", map[string]message.Value{
			"null": {}, "bool": message.Bool(true), "symbol": message.Symbol("s"), "bytes": message.Bytes(everyByte),
			"int8": message.Int8(-8), "int16": message.Int16(-16), "int32": message.Int32(-1), "int64": message.Int64(1<<53 + 1),
			"uint8": message.Uint8(255), "uint16": message.Uint16(65535), "uint32": message.Uint32(math.MaxUint32),
			"uint64": message.Uint64(math.MaxUint64), "float32": message.Float32(0.1), "float64": message.Float64(1.5),
			"nan": message.Float64(math.NaN()), "infinity": message.Float32(float32(math.Inf(-1))),
			"decimal": message.Decimal(-1999, 2), "timestamp": message.Timestamp(sentAt), "uuid": message.UUID([16]byte(everyByte)),
			"array": message.Array(message.Int32(1), text("x")), "empty-array": message.Array(),
			"table": message.Table(message.Field{Name: "b", Value: message.Array(message.Int64(1), message.Table())}),
		})},
		{"awkward headers", withHeaders("body", map[string]message.Value{
			"city": text("Zürich £ 東京"), "lines": text("a\r\nb: c"), "padded": text(" x "), "empty": text(""),
			"not-utf8": text("\xff\x00\xfe"), "markup": text(`<a b="c">&amp;]]>`), "long": text(strings.Repeat("é", 2000)),
			"my key": text("1"), "a:b": text("2"), "東京": text("3"), "": text("4"), "\xff": text("5"),
			strings.Repeat("n", 300): text("6"), "Case": text("upper"), "case": text("lower"),
		})},
		{"headers that brokers act on", withHeaders("body", map[string]message.Value{
			"Nats-Expected-Stream": text("other"), "Nats-Rollup": text("all"), "Nats-Msg-Id": text("1"),
			"CC": text("other"), "BCC": message.Array(text("other")), "x-delivery-count": message.Int64(3),
			"_AMQ_DUPL_ID": text("1"), "JMSType": text("t"),
		})},
		{"headers named like properties", withHeaders("body", map[string]message.Value{
			"Message-Id": text("1"), "Correlation-Id": text("2"), "Label": text("3"), "Content-Type": text("4"),
			"Reply-To": text("5"), "Priority": text("6"), "Expires-At": text("7"), "User-Id": text("8"),
		})},
		{"repeated header", repeats},
		{"another system's field", foreign},
	}
}

// fidelity sends each sample out and back, for real and through Preview.
func fidelity(f *fixture) {
	queue := f.queue()
	r := f.reader(queue)
	all := samples()
	var batch []connectors.Outgoing
	var originals []message.Message
	for _, s := range all {
		batch = append(batch, connectors.Outgoing{To: queue, Message: s.message})
		original := s.message.Clone()
		original.Body = bytes.Clone(original.Body)
		originals = append(originals, original)
	}

	for i := range batch {
		f.send(batch[i : i+1]) // one at a time, since a queue may order by priority
		d := r.take(1)[0]
		f.t.Run(all[i].name, func(t *testing.T) {
			sent, want := &originals[i], originals[i]
			want.Persistent = want.Persistent || f.Lacks.Transience != "" && d.Message.Persistent
			wantSame(t, "received", d.Message, &want, 0)
			preview, err := connectors.PreviewOf(f.Settings, batch[i])
			if err != nil {
				t.Fatalf("Preview: %v", err)
			}
			wantSame(t, "previewed", &preview.Back, &want, 0)
			wantSame(t, "received, against the preview,", d.Message, &preview.Back, unforeseen&absent(sent))
			if sent.Label != "" && len(preview.Native) == 0 {
				t.Error("Preview shows no native field")
			}
			if m := all[i].message; m.Properties != sent.Properties || !sameFields(m.Headers, sent.Headers) ||
				!sameFields(m.Native, sent.Native) || !bytes.Equal(m.Body, sent.Body) {
				t.Error("sending changed the caller's message")
			}
		})
	}
}

// unforeseen are the properties that a system may fill in with values of its own.
const unforeseen = message.PropertyID | message.PropertySentAt | message.PropertyUser | message.PropertyApp

func absent(m *message.Message) (properties message.Property) {
	for _, p := range message.AllProperties() {
		if m.Property(p).Kind() == message.KindNull {
			properties |= p
		}
	}
	return properties
}

// wantSame lets a system fill in absent properties, and add fields of its own kind.
func wantSame(t *testing.T, what string, got, want *message.Message, ignored message.Property) {
	t.Helper()
	if !bytes.Equal(got.Body, want.Body) {
		t.Errorf("%s body has %d bytes %.40q, want %d bytes %.40q", what, len(got.Body), got.Body, len(want.Body), want.Body)
	}
	ignored |= absent(want)&^message.PropertyReplyTo | message.PropertyExpiresAt
	for _, p := range message.AllProperties() {
		if p&ignored == 0 && !got.Property(p).Equal(want.Property(p)) {
			t.Errorf("%s %s is %v, want %v", what, p, got.Property(p), want.Property(p))
		}
	}
	if got.ExpiresAt.Sub(want.ExpiresAt).Abs() > 2*waitLimit {
		t.Errorf("%s expires_at is %v, want about %v", what, got.ExpiresAt, want.ExpiresAt)
	}
	for _, h := range slices.Concat(want.Headers, got.Headers) {
		if g, w := named(got.Headers, h.Name), named(want.Headers, h.Name); !sameFields(g, w) {
			t.Errorf("%s header %.40q is %.80v, want %.80v", what, h.Name, g, w)
		}
	}
	const foreign = "elsewhere.field"
	if g, w := named(got.Native, foreign), named(want.Native, foreign); !sameFields(g, w) {
		t.Errorf("%s native fields are %v, want %v", what, g, w)
	}
}

func named(fields message.Fields, name string) message.Fields {
	return slices.DeleteFunc(slices.Clone(fields), func(f message.Field) bool { return f.Name != name })
}

func sameFields(a, b message.Fields) bool {
	return slices.EqualFunc(a, b, func(x, y message.Field) bool { return x.Name == y.Name && x.Value.Equal(y.Value) })
}
