// Package messagetest generates messages for property tests, and leans toward the
// names and values that some system forbids, reserves or changes.
package messagetest

import (
	"math"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/message"
)

var awkwardTexts = []string{
	"", " ", " x ", "a\r\nb: c", "a\tb", "a\x00b", "\xff\xfe", "Zürich £ 東京", "😀", "<a>&amp;\"'", "007", "true", "1.5", "%41",
	"ID:414d5120", strings.Repeat("00ff80", 8), strings.Repeat("00FF80", 8), strings.Repeat("0", 48), strings.Repeat("ab", 20),
	"7c9e6679-7425-40de-944b-e07fc1f90ae7", strings.Repeat("x", 33), strings.Repeat("é", 200), strings.Repeat("東", 100),
}

var awkwardNames = []string{
	"a", "A", "b", "tenant", "x-death", "", "my key", "a:b", "a.b", "1st", "xml", "città", "a\r\nb", "\xff", strings.Repeat("n", 300),
	"CC", "BCC", "x-delay", "x-delivery-count", "x-opt-partition-key", "JMSType", "JMSXGroupID", "JMS_IBM_Format",
	"Nats-Msg-Id", "Nats-Rollup", "nats-rollup", "Nats-Expected-Stream", "Nats-TTL", "Status", "Description",
	"Message-Id", "message-id", "Correlation-Id", "Label", "Content-Type", "Reply-To", "Priority", "Expires-At", "Sent-At",
	"User-Id", "App-Id", "traceparent", "Traceparent", "tracestate",
}

// Text generates text, which is not always valid UTF-8.
func Text() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringMatching(`[a-z0-9]{1,12}`), rapid.SampledFrom(awkwardTexts), rapid.String())
}

// Name generates the name of a header that is not the bridge's own.
func Name() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringMatching(`[a-z][a-z0-9-]{0,8}`), rapid.SampledFrom(awkwardNames), rapid.StringN(0, 8, -1))
}

func instant() *rapid.Generator[time.Time] {
	return rapid.Custom(func(t *rapid.T) time.Time {
		seconds := rapid.OneOf(rapid.Int64Range(1e9, 2e9), rapid.Int64Range(-1e10, 1e11)).Draw(t, "seconds")
		return time.Unix(seconds, rapid.SampledFrom([]int64{0, 10e6, 123e6, 123456789}).Draw(t, "nanoseconds")).UTC()
	})
}

func scalars() []*rapid.Generator[message.Value] {
	floats := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1)}))
	sized := func(n int) *rapid.Generator[[]byte] { return rapid.SliceOfN(rapid.Byte(), n, n) }
	return []*rapid.Generator[message.Value]{
		message.KindNull:      rapid.Just(message.Value{}),
		message.KindBool:      rapid.Map(rapid.Bool(), message.Bool),
		message.KindInt8:      rapid.Map(rapid.Int8(), message.Int8),
		message.KindInt16:     rapid.Map(rapid.Int16(), message.Int16),
		message.KindInt32:     rapid.Map(rapid.Int32(), message.Int32),
		message.KindInt64:     rapid.Map(rapid.Int64(), message.Int64),
		message.KindUint8:     rapid.Map(rapid.Uint8(), message.Uint8),
		message.KindUint16:    rapid.Map(rapid.Uint16(), message.Uint16),
		message.KindUint32:    rapid.Map(rapid.Uint32(), message.Uint32),
		message.KindUint64:    rapid.Map(rapid.Uint64(), message.Uint64),
		message.KindFloat32:   rapid.Map(rapid.Float32(), message.Float32),
		message.KindFloat64:   rapid.Map(floats, message.Float64),
		message.KindTimestamp: rapid.Map(instant(), message.Timestamp),
		message.KindString:    rapid.Map(Text(), message.String),
		message.KindSymbol:    rapid.Map(Text(), message.Symbol),
		message.KindBytes:     rapid.Map(rapid.OneOf(rapid.SliceOf(rapid.Byte()), sized(24)), message.Bytes),
		message.KindUUID:      rapid.Map(sized(16), func(b []byte) message.Value { return message.UUID([16]byte(b)) }),
		message.KindDecimal: rapid.Custom(func(t *rapid.T) message.Value {
			return message.Decimal(rapid.Int32().Draw(t, "digits"), rapid.Uint8().Draw(t, "scale"))
		}),
	}
}

// Value generates a value of any kind, with arrays and tables nested to depth.
func Value(depth int) *rapid.Generator[message.Value] {
	scalar := rapid.OneOf(scalars()...)
	if depth == 0 {
		return scalar
	}
	inner := Value(depth - 1)
	return rapid.OneOf(scalar, scalar, arrays(inner), tables(inner))
}

// ValueOf generates a value for a field of the given kind; of any, for KindNull.
func ValueOf(kind message.Kind) *rapid.Generator[message.Value] {
	switch kind {
	case message.KindNull:
		return Value(1)
	case message.KindArray:
		return arrays(Value(1))
	case message.KindTable:
		return tables(Value(1))
	default:
		return scalars()[kind]
	}
}

func arrays(items *rapid.Generator[message.Value]) *rapid.Generator[message.Value] {
	return rapid.Map(rapid.SliceOfN(items, 0, 3), func(items []message.Value) message.Value { return message.Array(items...) })
}

func tables(values *rapid.Generator[message.Value]) *rapid.Generator[message.Value] {
	return rapid.Map(fields(values, 3), func(fs message.Fields) message.Value { return message.Table(fs...) })
}

func fields(values *rapid.Generator[message.Value], most int) *rapid.Generator[message.Fields] {
	names := Name()
	field := rapid.Custom(func(t *rapid.T) message.Field {
		return message.Field{Name: names.Draw(t, "name"), Value: values.Draw(t, "value")}
	})
	return rapid.Map(rapid.SliceOfN(field, 0, most), func(fs []message.Field) message.Fields { return fs })
}

func optional[T any](present *rapid.Generator[T]) *rapid.Generator[T] {
	var absent T
	return rapid.OneOf(rapid.Just(absent), present)
}

// Message generates a message with no reply address, expiry or system-only fields:
// those mean something only on a given system, at a given time.
func Message() *rapid.Generator[*message.Message] {
	text, sentAt := optional(Text()), optional(instant())
	contentType := rapid.OneOf(text, rapid.SampledFrom([]string{
		"text/plain", "application/json", "application/octet-stream", "text/plain; charset=utf-8",
		"text/plain;charset=UTF-8", "text/xml; charset=ibm037", "text/plain; charset=utf-16le",
	}))
	headers := fields(rapid.OneOf(rapid.Map(Text(), message.String), Value(2)), 6)
	body := rapid.OneOf(rapid.Map(Text(), func(s string) []byte { return []byte(s) }), rapid.SliceOf(rapid.Byte()))
	return rapid.Custom(func(t *rapid.T) *message.Message {
		m := &message.Message{Headers: headers.Draw(t, "headers"), Body: body.Draw(t, "body")}
		m.Properties = message.Properties{
			ID: text.Draw(t, "id"), CorrelationID: text.Draw(t, "correlation_id"), Label: text.Draw(t, "label"),
			ContentType: contentType.Draw(t, "content_type"), ContentEncoding: text.Draw(t, "content_encoding"),
			User: text.Draw(t, "user"), App: text.Draw(t, "app"), SentAt: sentAt.Draw(t, "sent_at"),
			HasPriority: rapid.Bool().Draw(t, "has priority"), Persistent: rapid.Bool().Draw(t, "persistent"),
		}
		if m.HasPriority {
			m.Priority = rapid.Uint8().Draw(t, "priority")
		}
		return m
	})
}
