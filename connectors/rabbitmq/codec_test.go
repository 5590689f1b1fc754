package rabbitmq

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

// The client library's codec shares nothing with the connector's.
func TestEveryFieldTypeCrossesAsTheLibraryWritesIt(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	from, to := c.queue(classic), c.queue(quorum)
	at := time.Unix(1700000000, 0)
	sent := amqp.Publishing{
		ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 7, CorrelationId: "\x00\xff\x80",
		ReplyTo: "answers", MessageId: "m1", Timestamp: at, Type: "Order", AppId: "shop", Body: []byte("body"),
		Headers: amqp.Table{
			"nil": nil, "bool": true, "i8": int8(-8), "u8": uint8(200), "i16": int16(-16), "u16": uint16(60000), "i32": int32(-1),
			"u32": uint32(1 << 31), "i64": int64(1<<53 + 1), "f32": float32(0.1), "f64": 1.5, "time": at, "bytes": []byte{0, 255},
			"decimal": amqp.Decimal{Scale: 2, Value: -1999}, "city": "Zürich £ 東京", "a": amqp.Table{"b": []any{int32(1), "x"}},
		},
	}
	v.Publish(from.Queue, sent)
	m := c.hold(c.source(from), 1, ample)[0].Message
	if got, _ := m.Headers.Get("i64"); !got.Equal(message.Int64(1<<53+1)) || m.Label != "Order" || m.Arrival.Text(fieldRoutingKey) != from.Queue {
		t.Errorf("read %+v", m)
	}
	c.send(connectors.Outgoing{To: to, Message: m})

	d := v.Take(to.Queue, 1)[0]
	delete(d.Headers, headerDeliveryCount)
	got := amqp.Publishing{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type,
		AppId: d.AppId, Body: d.Body, Headers: d.Headers, Expiration: d.Expiration, UserId: d.UserId,
	}
	if diff := cmp.Diff(sent, got); diff != "" {
		t.Error(diff)
	}
}

func TestCCIsNoCommand(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	to, other := c.queue(classic), c.queue(classic)
	out := text(to, "1")
	for _, name := range []string{"CC", "BCC"} {
		out.Message.Headers.Add(name, message.Array(message.String(other.Queue)))
	}
	c.send(out)
	if headers := v.Take(to.Queue, 1)[0].Headers; headers["CC"] != nil || headers["Original-CC"] == nil || headers["Original-BCC"] == nil {
		t.Errorf("the headers are %v", headers)
	}
	if n := v.Inspect(other.Queue).Messages; n != 0 {
		t.Errorf("another queue got %d copies", n)
	}
}

func withHeader(name, encodedValue string) string {
	b, start := beginLong([]byte{0x20, 0})
	return string(endLong(append(appendShort(b, name), encodedValue...), start))
}

func nestedArrays(depth int) string {
	v := message.Int32(1)
	for range depth {
		v = message.Array(v)
	}
	return string(appendValue(nil, v))
}

func TestWhatTheLibraryCannotDecodeBreaksNoConnection(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	awkward, plain := c.queue(classic), c.queue(classic)
	neighbour := c.source(plain)
	ch, err := c.publishing.channel(c.ctx, wire.Handler{})
	must(t, err)
	long := string(appendValue(nil, message.Array(make([]message.Value, 9000)...)))
	for _, value := range []string{"L\x00\x00\x00\x00\x00\x00\x00\x2a", long, nestedArrays(32), nestedArrays(33)} {
		must(t, ch.Publish(&wire.Publication{Key: awkward.Queue, Properties: []byte(withHeader("h", value))}))
	}
	ch.Flush()

	got := c.hold(c.source(awkward), 4, ample)
	if h := got[0].Message.Headers[0].Value; !h.Equal(message.Int64(42)) {
		t.Errorf("type L was read as %v", h)
	}
	for _, d := range got[:3] {
		must(t, d.Fault)
	}
	wantError(t, got[3].Fault, nil, "nests more than 32")
	c.send(connectors.Outgoing{To: awkward, Message: got[3].Message}) // so it can be parked
	c.send(numbered(plain, 1, 1, 0)...)
	c.expect(neighbour, 1, 1, ample)
}

func TestExpirationIsTheTimeLeft(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for left, want := range map[time.Duration]string{
		3 * time.Second: "3000", time.Microsecond: "1", -time.Second: "0", 200 * 365 * 24 * time.Hour: "315360000000",
	} {
		out := text(nil, "")
		out.Message.ExpiresAt = now.Add(left)
		properties, err := encode(nil, &out, now)
		must(t, err)
		var n native
		must(t, n.parse(string(properties)))
		back := new(converter).delivery(&wire.Content{Properties: string(properties)}, now).Message.ExpiresAt
		if n.expiration != want || expiration(back.Sub(now)) != want {
			t.Errorf("%v left is written %q and read as %v, want %q", left, n.expiration, back.Sub(now), want)
		}
	}
}

func TestPreviewShowsNativeNames(t *testing.T) {
	t.Parallel()
	out := text(resolved(t, &address{Queue: "orders"}), "body")
	out.Message.Label, out.Message.User = strings.Repeat("é", 200), "alice"
	out.Message.Headers.Add("CC", message.String("other"))
	preview, err := connectors.PreviewOf((&settings{}), out)
	must(t, err)
	want := []connectors.NativeField{
		{From: fieldRoutingKey, Name: "routing_key", Value: "orders"},
		{From: "label", Name: "type", Value: strings.Repeat("é", 127)},
		{From: "persistent", Name: "delivery_mode", Value: "2"},
		{From: "headers.CC", Name: "headers.Original-CC", Value: "other"},
		{From: "user", Name: "headers.User-Id", Value: "alice"},
	}
	if diff := cmp.Diff(want, preview.Native[:len(preview.Native)-1]) + cmp.Diff([]string{"label", "headers.CC"}, preview.Carried); diff != "" {
		t.Error(diff)
	}
	if !preview.Back.UserIsCarried() {
		t.Error("a header became a verified user")
	}
}

// Whatever is read must be fit to park, and come back from there unchanged.
func FuzzProperties(f *testing.F) {
	typical, _ := encode(nil, typicalMessage(), time.Now())
	for _, seed := range []string{"", string(typical), withHeader("h", nestedArrays(40)), withHeader("h", "?")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, properties string) {
		m := new(converter).delivery(&wire.Content{Properties: properties}, time.Now()).Message
		again, err := encode(nil, &connectors.Outgoing{Message: m}, time.Now())
		must(t, err)
		back := new(converter).delivery(&wire.Content{Properties: string(again)}, time.Now())
		must(t, back.Fault)
		if !message.Table(back.Message.Headers...).Equal(message.Table(m.Headers...)) {
			t.Errorf("the headers %v came back as %v", m.Headers, back.Message.Headers)
		}
	})
}

func typicalMessage() *connectors.Outgoing {
	out := text(nil, strings.Repeat("x", 1024))
	out.Message.ID, out.Message.ContentType = "7c9e6679-7425-40de-944b-e07fc1f90ae7", "application/json"
	for _, name := range []string{"tenant", "region", "source", "version", "traceparent"} {
		out.Message.Headers.Add(name, message.String("the value of "+name))
	}
	return &out
}

func BenchmarkEncode(b *testing.B) {
	out, now := typicalMessage(), time.Now()
	var buffer []byte
	b.ReportAllocs()
	for b.Loop() {
		buffer, _ = encode(buffer, out, now)
	}
}

func BenchmarkDecode(b *testing.B) {
	out, now := typicalMessage(), time.Now()
	properties, err := encode(nil, out, now)
	must(b, err)
	content := wire.Content{Key: "orders", Properties: string(properties), Body: out.Message.Body}
	var c converter
	b.ReportAllocs()
	for b.Loop() {
		c.delivery(&content, now)
	}
}

// BenchmarkSendAndReceive counts the allocations of a whole trip through a broker.
func BenchmarkSendAndReceive(b *testing.B) {
	_, c := connect(b)
	out := typicalMessage()
	queue := c.queue(classic)
	out.To = queue
	batch := make([]connectors.Outgoing, 512)
	for i := range batch {
		batch[i] = *out
	}
	sink, source := c.sink(), c.source(queue)
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= len(batch) {
		n := min(left, len(batch))
		if results := sink.Send(c.ctx, batch[:n]).Wait(c.ctx); results != nil {
			b.Fatal(results[0])
		}
		c.hold(source, n, ample)
		must(b, source.Settle(c.ctx, n))
	}
}
