package integration

import (
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// roundTrip is a bridge that carries "out" from RabbitMQ to NATS and "back" the other way. The test plays the
// applications at each end, with the brokers' own clients.
type roundTrip struct {
	*site
	rabbit *testbroker.VHost
	js     jetstream.JetStream
}

// startRoundTrip takes more lines for the configuration's queues.
func startRoundTrip(t *testing.T, more string) roundTrip {
	t.Helper()
	r := newRoundTrip(t, `
  out: {home: cloud, foreign_in: [legacy]}
  back: {home: legacy, foreign_in: [cloud]}
`+more)
	r.rabbit.Declare("back", nil) // a classic queue adds no headers of its own
	// Rollups are allowed, so that a header which asked for one would get it.
	_, err := r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out"}, AllowRollup: true})
	noError(t, err)
	r.begin()
	return r
}

// newRoundTrip takes the configuration from its queues on. They begin on line 5.
func newRoundTrip(t *testing.T, queues string) roundTrip {
	t.Helper()
	t.Parallel()
	rabbit, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	return roundTrip{newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:%s`, rabbit.URL, server.URL, queues), rabbit, js}
}

func (r roundTrip) begin() {
	r.t.Helper()
	r.mustRun("provision")
	r.start()
	r.awaitRunning()
}

// out sends from RabbitMQ, and returns the message as a NATS application sees it.
func (r roundTrip) out(p amqp.Publishing) *nats.Msg {
	r.t.Helper()
	n := len(storedOn(r.t, r.js, "out", 0))
	r.rabbit.Publish("out", p)
	stored := storedOn(r.t, r.js, "out", n+1)[n]
	return &nats.Msg{Header: stored.Header, Data: stored.Data}
}

// back sends from NATS, and returns the message as a RabbitMQ application sees it.
func (r roundTrip) back(m *nats.Msg) amqp.Delivery {
	r.t.Helper()
	r.publish("back", m)
	return r.rabbit.Take("back", 1)[0]
}

func (r roundTrip) publish(subject string, m *nats.Msg) {
	r.t.Helper()
	_, err := r.js.PublishMsg(r.t.Context(), &nats.Msg{Subject: subject, Header: m.Header, Data: m.Data})
	noError(r.t, err)
}

// republished is what an application sends when it passes a delivery on.
func republished(d amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

// applicationHeaders leaves out the bridge's own, and returns nil for none.
func applicationHeaders[H ~map[string]V, V any](headers H) (own H) {
	for name, value := range headers {
		if !strings.HasPrefix(name, "Qbridge-") {
			if own == nil {
				own = H{}
			}
			own[name] = value
		}
	}
	return own
}

func wantPublishing(t testing.TB, got amqp.Delivery, want amqp.Publishing) {
	t.Helper()
	got.Headers = applicationHeaders(got.Headers)
	if diff := cmp.Diff(want, republished(got)); diff != "" {
		t.Errorf("on RabbitMQ (-want +got):\n%s", diff)
	}
}

func wantPlainHeaders(t testing.TB, m *nats.Msg, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got := strings.Join(m.Header[name], "|"); got != value {
			t.Errorf("on NATS, %s is %q, want %q", name, got, value)
		}
	}
}

func persistentWith(headers amqp.Table) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: headers, Body: []byte("body")}
}

func TestHeadersAndBodiesOutAndBack(t *testing.T) {
	r := startRoundTrip(t, "")
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	at, correlID := time.Unix(1700000000, 0), "\x00\xff\x80"+strings.Repeat("\x01", 21)
	for _, c := range []struct {
		name        string
		sent        amqp.Publishing
		plain       map[string]string // what a NATS application sees; "" for absent
		noExtension bool
	}{
		{
			name: "standard properties",
			sent: amqp.Publishing{
				MessageId: "order-7", CorrelationId: "cart-3", Type: "order", ContentType: "application/json", ContentEncoding: "identity",
				AppId: "shop", Timestamp: at, Priority: 7, DeliveryMode: amqp.Persistent, Headers: amqp.Table{"tenant": "acme"}, Body: []byte("{}"),
			},
			plain: map[string]string{
				"Message-Id": "order-7", "Correlation-Id": "cart-3", "Label": "order", "Content-Type": "application/json",
				"Content-Encoding": "identity", "App-Id": "shop", "Sent-At": "2023-11-14T22:13:20Z", "Priority": "7", "tenant": "acme",
			},
			noExtension: true,
		},
		{
			name:        "trace context",
			sent:        persistentWith(amqp.Table{"traceparent": traceparent, "tracestate": "a=1,b=2"}),
			plain:       map[string]string{"traceparent": traceparent, "tracestate": "a=1,b=2"},
			noExtension: true,
		},
		{name: "transient", sent: amqp.Publishing{DeliveryMode: amqp.Transient, Body: []byte("body")}},
		{
			name: "types",
			sent: persistentWith(amqp.Table{
				"at": at, "int8": int8(-8), "uint8": uint8(200), "int16": int16(-16), "int32": int32(-1), "int64": int64(1<<53 + 1),
				"float": float32(0.1), "double": 1.5, "bool": true, "void": nil, "decimal": amqp.Decimal{Scale: 2, Value: 1999},
				"a": amqp.Table{"b": []any{int32(1), "x"}},
			}),
			plain: map[string]string{
				"at": "2023-11-14T22:13:20Z", "int32": "-1", "int64": "9007199254740993", "double": "1.5", "bool": "true",
				"decimal": "19.99", "a": `{"b":[1,"x"]}`,
			},
		},
		{
			name: "binary",
			sent: amqp.Publishing{
				DeliveryMode: amqp.Persistent, CorrelationId: correlID, Body: []byte("\x00\xff\r\n\x80"),
				Headers: amqp.Table{"bytes": []byte(correlID), "latin1": "caf\xe9"},
			},
		},
		{
			name:  "text beyond ASCII",
			sent:  persistentWith(amqp.Table{"city": "Zürich £ 東京", "other": "unharmed"}),
			plain: map[string]string{"other": "unharmed"},
		},
		{
			name:  "names and values that NATS forbids",
			sent:  persistentWith(amqp.Table{"lines": "a\r\nb: c", "padded": " x ", "empty": "", "my key": "1", "a:b": "2"}),
			plain: map[string]string{"b": "", "a": ""},
		},
		{
			name: "headers named like properties",
			sent: amqp.Publishing{
				DeliveryMode: amqp.Persistent, MessageId: "property", Body: []byte("body"),
				Headers: amqp.Table{"Message-Id": "header", "Priority": "high", "Expires-At": "2001-01-01T00:00:00Z"},
			},
			plain: map[string]string{"Message-Id": "property", "Priority": "", "Expires-At": ""},
		},
	} {
		t.Log(c.name)
		abroad := r.out(c.sent)
		wantPlainHeaders(t, abroad, c.plain)
		if !bytes.Equal(abroad.Data, c.sent.Body) {
			t.Errorf("on NATS, the body is %q", abroad.Data)
		}
		for name, values := range abroad.Header {
			// Some NATS clients drop every header of a message if one is not ASCII.
			if text := name + strings.Join(values, ""); strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Errorf("on NATS, header %q is %q", name, values)
			}
		}
		if extension := abroad.Header.Get("Qbridge-Extension"); c.noExtension && extension != "" {
			t.Errorf("an ordinary message has the extension %s", extension)
		}
		wantPublishing(t, r.back(abroad), c.sent)
	}
}

func TestRealXDeathOutAndBack(t *testing.T) {
	r := startRoundTrip(t, "")
	r.rabbit.Declare("graveyard", nil)
	r.rabbit.Declare("delay", amqp.Table{"x-message-ttl": int32(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "graveyard"})
	r.rabbit.Publish("delay", persistentWith(nil))
	dead := republished(r.rabbit.Take("graveyard", 1)[0])
	if deaths, _ := dead.Headers["x-death"].([]any); len(deaths) != 1 {
		t.Fatalf("the broker wrote %v", dead.Headers)
	}
	wantPublishing(t, r.back(r.out(dead)), dead)
}

func TestNATSMessageOutAndBack(t *testing.T) {
	r := startRoundTrip(t, "")
	r.rabbit.Declare("bystander", nil)
	sent := &nats.Msg{Data: []byte("body"), Header: nats.Header{
		"via": {"b", "a", "b"}, "Case": {"upper"}, "case": {"lower"}, "CC": {"bystander"}, "BCC": {"bystander"},
		"Label": {strings.Repeat("long", 100)}, "Sent-At": {"2023-11-14T22:13:20.123456789Z"}, strings.Repeat("n", 300): {"long"},
	}}
	abroad := r.back(sent)
	if abroad.Type != sent.Header.Get("Label")[:255] || abroad.Headers["via"] != "b" || abroad.Headers["CC"] != nil {
		t.Errorf("on RabbitMQ, the type is %q and the headers are %v", abroad.Type, abroad.Headers)
	}
	if n := r.rabbit.Inspect("bystander").Messages; n != 0 {
		t.Errorf("CC sent %d copies", n)
	}
	got := r.out(republished(abroad)).Header
	got.Del("Nats-Msg-Id") // the bridge's own, if it deduplicates
	if diff := cmp.Diff(sent.Header, applicationHeaders(got)); diff != "" {
		t.Errorf("on NATS (-want +got):\n%s", diff)
	}
}

func TestHeadersAreNoCommandsToAStream(t *testing.T) {
	r := startRoundTrip(t, "")
	commands := []amqp.Table{
		{"Nats-Msg-Id": "same"}, {"Nats-Msg-Id": "same"}, {"Nats-Expected-Stream": "OTHER"},
		{"Nats-Expected-Last-Sequence": "99"}, {"Nats-TTL": "1s"}, {"Nats-Rollup": "all"},
	}
	for _, headers := range commands {
		wantPublishing(t, r.back(r.out(persistentWith(headers))), persistentWith(headers))
	}
	if n := len(storedOn(t, r.js, "out", 0)); n != len(commands) {
		t.Errorf("the stream holds %d messages, want %d", n, len(commands))
	}
}

func TestSendersIdentityTravelsAsAHeader(t *testing.T) {
	r := startRoundTrip(t, "")
	for _, body := range []string{"first", "on the same channel"} {
		d := r.back(&nats.Msg{Header: nats.Header{"User-Id": {"alice"}}, Data: []byte(body)})
		if d.UserId != "" || d.Headers["User-Id"] != "alice" || string(d.Body) != body {
			t.Errorf("user_id %q, headers %v, body %q", d.UserId, d.Headers, d.Body)
		}
	}
	login, err := amqp.ParseURI(r.rabbit.URL)
	noError(t, err)
	wantPlainHeaders(t, r.out(amqp.Publishing{UserId: login.Username}), map[string]string{"User-Id": login.Username})
}

func TestAnApplicationsEditWins(t *testing.T) {
	r := startRoundTrip(t, "")
	abroad := r.out(persistentWith(amqp.Table{"edited": int32(1), "removed": int32(2), "kept": int32(3)}))
	abroad.Header.Set("edited", "9")
	abroad.Header.Del("removed")
	wantPublishing(t, r.back(abroad), persistentWith(amqp.Table{"edited": "9", "kept": int32(3)}))
}

func TestCopiedOrUnreadableBridgeHeadersAreIgnored(t *testing.T) {
	r := startRoundTrip(t, "")
	abroad := r.out(amqp.Publishing{DeliveryMode: amqp.Transient, Headers: amqp.Table{"n": int32(1)}, Body: []byte("request")})
	abroad.Data = []byte("body")
	wantPublishing(t, r.back(abroad), persistentWith(amqp.Table{"n": "1"}))

	nonsense := nats.Header{"Qbridge-Extension": {"1.???"}, "Qbridge-Hops": {"many"}, "Qbridge-Id": {"same"}, "Qbridge-Queue": {"out"}}
	for range 2 {
		wantPublishing(t, r.back(&nats.Msg{Header: nonsense, Data: []byte("body")}), persistentWith(nil))
	}
}

func TestCharsetTranscodesOnlyText(t *testing.T) {
	r := startRoundTrip(t, "  text: {home: cloud, foreign_in: [legacy], charset: utf-8}")
	labelled := func(contentType, body string) amqp.Publishing {
		return amqp.Publishing{DeliveryMode: amqp.Persistent, ContentType: contentType, Body: []byte(body)}
	}
	ebcdic := labelled("text/plain; charset=ibm037", "\xc1\xc2\xc3")
	wantPublishing(t, r.back(r.out(ebcdic)), ebcdic)

	r.rabbit.Publish("text", labelled("text/plain; charset=utf-8", "ё"), labelled("text/plain; charset=iso-8859-1", "\xe9"), ebcdic,
		labelled("text/plain; charset=utf-8", "\xe9"), labelled("application/octet-stream", "\x00\xff\x80"))
	r.awaitSettled("text", 4, 1)
	var got []string
	for _, m := range storedOn(t, r.js, "text", 4) {
		got = append(got, m.Header.Get("Content-Type")+" "+string(m.Data))
	}
	want := []string{"text/plain; charset=utf-8 ё", "text/plain; charset=utf-8 é", "text/plain; charset=utf-8 ABC", "application/octet-stream \x00\xff\x80"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if dead := r.deadLetters(); len(dead) != 1 || !strings.Contains(dead[0].Reason, "not valid utf-8") {
		t.Errorf("dead letters: %+v", dead)
	}
}

func TestTimeToLiveTravelsAsADeadline(t *testing.T) {
	r := startRoundTrip(t, "")
	const ttl = time.Hour
	sentAt := time.Now()
	abroad := r.out(amqp.Publishing{DeliveryMode: amqp.Persistent, Expiration: strconv.FormatInt(ttl.Milliseconds(), 10)})
	deadline, err := time.Parse(time.RFC3339, abroad.Header.Get("Expires-At"))
	noError(t, err)
	if deadline.Before(sentAt.Add(ttl-time.Second)) || deadline.After(time.Now().Add(ttl)) {
		t.Fatalf("sent at %v with %v to live, it expires at %v", sentAt, ttl, deadline)
	}

	time.Sleep(2 * time.Second) // the hold whose effect is measured
	most := time.Until(deadline)
	left, err := time.ParseDuration(r.back(abroad).Expiration + "ms")
	noError(t, err)
	if least := time.Until(deadline); left < least-time.Millisecond || left > most+time.Millisecond {
		t.Errorf("%v are left, want between %v and %v", left, least, most)
	}
}
