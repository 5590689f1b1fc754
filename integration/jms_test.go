package integration

import (
	"bytes"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAppJMSOnArtemis(t *testing.T) {
	testapps.Need(t)
	broker := testbroker.StartArtemis(t)
	t.Run("Qpid JMS", func(t *testing.T) { startJMSEstate(t, broker, "qpid", broker.URL).testAll(t) })
	t.Run("its own client", func(t *testing.T) { startJMSEstate(t, broker, "core", broker.NativeURL).testAll(t) })
}

func TestAppJMSOnClassic(t *testing.T) {
	testapps.Need(t)
	t.Run("defaults", func(t *testing.T) {
		broker := testbroker.StartClassic(t)
		t.Run("Qpid JMS", func(t *testing.T) { startJMSEstate(t, broker, "qpid", broker.URL).testAll(t) })
		t.Run("its own client", func(t *testing.T) {
			e := startJMSEstate(t, broker, "openwire", broker.NativeURL)
			e.send(t, "to-rabbit", jmsMessage{Kind: "text", Text: "Zürich"})
			if got := e.rabbit.Take("to-rabbit", 1)[0].Body; string(got) != "Zürich" {
				t.Errorf("RabbitMQ got %q", got)
			}
			// No AMQP client can send it text, and the bridge must say so.
			e.site.mustRun("check", "--connect").want(0, testbroker.ConvertToJMS)
			e.sendNATS(t, "to-jms", nil, []byte("Zürich"))
			if got := e.receive(t, "to-jms", ""); got.Kind != "bytes" {
				t.Errorf("the warning is out of date: the application got %+v", got)
			}
		})
	})
	t.Run("converting", func(t *testing.T) {
		broker := testbroker.StartClassic(t, testbroker.ConvertToJMS)
		t.Run("Qpid JMS", func(t *testing.T) { startJMSEstate(t, broker, "qpid", broker.URL).testAll(t) })
		t.Run("its own client", func(t *testing.T) { startJMSEstate(t, broker, "openwire", broker.NativeURL).testAll(t) })
	})
}

// jmsEstate has a queue each way between ActiveMQ and RabbitMQ, and between ActiveMQ and NATS.
type jmsEstate struct {
	*jmsApplication
	site   *site
	rabbit *testbroker.VHost
	nc     *nats.Conn
	js     jetstream.JetStream
}

func startJMSEstate(t *testing.T, broker *testbroker.ActiveMQ, client, url string) jmsEstate {
	t.Helper()
	cloud := testbroker.StartNATS(t)
	e := jmsEstate{jmsApplication: startJMSApplication(t, client, url), rabbit: testbroker.NewVHost(t)}
	e.nc, e.js = cloud.Connect()
	e.site = newSite(t, `
systems:
  bus: {kind: amqp1, url: %q}
  rabbit: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  to-rabbit: {home: rabbit, foreign_in: [bus]}
  to-nats: {home: cloud, foreign_in: [bus]}
  to-jms: {home: bus, foreign_in: [rabbit, cloud]}
  maps: {home: bus, foreign_in: [cloud], mapping: as-map}
mappings:
  as-map:
    - {set: amqp1.body_form, value: map}
    - {move: headers.amount, to: headers.amount, as: int32}
`, broker.URL, e.rabbit.URL, cloud.URL)
	e.site.mustRun("provision")
	e.site.start()
	e.site.awaitRunning()
	return e
}

func (e jmsEstate) testAll(t *testing.T) {
	t.Helper()
	t.Run("out and back", e.outAndBack)
	t.Run("text needs no rule", e.textNeedsNoRule)
	t.Run("properties and selectors", e.propertiesAndSelectors)
	t.Run("JSON becomes a map", e.jsonBecomesAMap)
	t.Run("JMS asks", e.jmsAsks)
	t.Run("JMS answers", func(t *testing.T) { e.jmsAnswers(t, "answer") })
	t.Run("JMS answers by id", func(t *testing.T) { e.jmsAnswers(t, "answer by id") })
	noError(t, e.site.haveDeadLetters(0))
	if out := e.site.mustRun("check", "--connect"); e.client == "openwire" && strings.Contains(out.stdout+out.stderr, testbroker.ConvertToJMS) {
		t.Errorf("a broker that converts is warned of:\n%s%s", out.stdout, out.stderr)
	}
}

// wantJMS passes over the message's id, and the properties that were not asked for.
func wantJMS(t *testing.T, got, want jmsMessage) {
	t.Helper()
	got.ID = ""
	maps.DeleteFunc(got.Properties, func(name, _ string) bool { return want.Properties[name] == "" })
	if len(got.Properties) == 0 {
		got.Properties = nil
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the JMS application got (-want +got):\n%.2000s", diff)
	}
}

func (e jmsEstate) takeNATS(t *testing.T) *nats.Msg {
	t.Helper()
	stored := storedOn(t, e.js, "to-nats", 1)[0]
	name, err := e.js.StreamNameBySubject(t.Context(), "to-nats")
	noError(t, err)
	stream, err := e.js.Stream(t.Context(), name)
	noError(t, err)
	noError(t, stream.DeleteMsg(t.Context(), stored.Sequence))
	return &nats.Msg{Header: stored.Header, Data: stored.Data}
}

func (e jmsEstate) sendNATS(t *testing.T, subject string, header nats.Header, body []byte) {
	t.Helper()
	_, err := e.js.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Header: header, Data: body})
	noError(t, err)
}

// outAndBack has applications on RabbitMQ and NATS read each kind of message, and pass it on.
func (e jmsEstate) outAndBack(t *testing.T) {
	typed := map[string]string{
		"b": "Byte -8", "d": "Double 2.0", "f": "Float 0.1", "i": "Integer 7", "l": "Long 9007199254740993", "s": "Short 16",
		"text": "String Zürich <東京>", "yes": "Boolean true",
	}
	entries := maps.Clone(typed)
	entries["bytes"], entries["char"] = "byte[] 00ff", "Character é"
	large := strings.Repeat("large é ", 40_000) // Artemis keeps these apart from 100 KiB
	for _, test := range []struct {
		m    jmsMessage
		body string
	}{
		{jmsMessage{Kind: "text", Text: "Zürich 東京 🙂"}, "Zürich 東京 🙂"},
		{jmsMessage{Kind: "text", Text: large}, large},
		{jmsMessage{Kind: "bytes", Bytes: []byte{0, 0xff}}, "\x00\xff"},
		{jmsMessage{Kind: "bytes", Bytes: []byte("looks like text")}, "looks like text"},
		{
			jmsMessage{Kind: "map", Map: entries},
			`{"b":-8,"bytes":"AP8=","char":"é","d":2.0,"f":0.1,"i":7,"l":9007199254740993,"s":16,"text":"Zürich <東京>","yes":true}`,
		},
	} {
		test.m.Properties, test.m.CorrelationID, test.m.Type = typed, "order-7", "Order"
		e.send(t, "to-rabbit", test.m)
		d := e.rabbit.Take("to-rabbit", 1)[0]
		if string(d.Body) != test.body || d.CorrelationId != "order-7" || d.Type != "Order" || d.DeliveryMode != amqp.Persistent {
			t.Errorf("RabbitMQ got %.200q, correlation id %q, type %q, mode %d", d.Body, d.CorrelationId, d.Type, d.DeliveryMode)
		}
		for name, want := range (amqp.Table{
			"b": int8(-8), "d": 2.0, "f": float32(0.1), "i": int32(7), "l": int64(1<<53 + 1), "s": int16(16), "text": "Zürich <東京>", "yes": true,
		}) {
			if d.Headers[name] != want {
				t.Errorf("RabbitMQ got the header %s as %#v, want %#v", name, d.Headers[name], want)
			}
		}
		for name := range d.Headers {
			if typed[name] == "" && !strings.HasPrefix(name, "Qbridge-") {
				t.Errorf("RabbitMQ got the header %s, which nobody set", name)
			}
		}
		e.rabbit.Publish("to-jms", amqp.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, DeliveryMode: d.DeliveryMode, CorrelationId: d.CorrelationId, Type: d.Type, Body: d.Body,
		})
		wantJMS(t, e.receive(t, "to-jms", ""), test.m)

		e.send(t, "to-nats", test.m)
		m := e.takeNATS(t)
		if string(m.Data) != test.body || m.Header.Get("i") != "7" || m.Header.Get("Correlation-Id") != "order-7" {
			t.Errorf("NATS got %.200q with %v", m.Data, m.Header)
		}
		e.sendNATS(t, "to-jms", m.Header, m.Data)
		wantJMS(t, e.receive(t, "to-jms", ""), test.m)
	}
}

func (e jmsEstate) textNeedsNoRule(t *testing.T) {
	const text = "{\"city\": \"Zürich\"}\n"
	for _, contentType := range []string{"", "text/plain", "text/plain; charset=us-ascii", "application/json", "application/yaml"} {
		body := text
		if strings.HasSuffix(contentType, "ascii") {
			body = "Zurich"
		}
		e.rabbit.Publish("to-jms", amqp.Publishing{ContentType: contentType, Type: contentType, Body: []byte(body)})
		wantJMS(t, e.receive(t, "to-jms", ""), jmsMessage{Kind: "text", Text: body, Type: contentType})
	}
	e.sendNATS(t, "to-jms", nil, []byte(text))
	wantJMS(t, e.receive(t, "to-jms", ""), jmsMessage{Kind: "text", Text: text})

	for _, p := range []amqp.Publishing{
		{Body: []byte("\x08\x01")},
		{Body: []byte(text), ContentType: "application/octet-stream"},
		{Body: []byte("\x1f\x8b\x08"), ContentType: "application/json", ContentEncoding: "gzip"},
	} {
		e.rabbit.Publish("to-jms", p)
		wantJMS(t, e.receive(t, "to-jms", ""), jmsMessage{Kind: "bytes", Bytes: p.Body})
	}
}

func (e jmsEstate) propertiesAndSelectors(t *testing.T) {
	e.rabbit.Publish("to-jms",
		amqp.Publishing{Body: []byte("small"), Headers: amqp.Table{"amount": int32(5), "urgent": true}},
		amqp.Publishing{Body: []byte("large"), Type: "Order", CorrelationId: "a41f", Headers: amqp.Table{
			"amount": int64(500), "urgent": true, "due": time.Unix(1700000000, 0), "tags": []any{"a"}, "key": []byte{0, 0xff},
			"count": uint8(200), "nothing": nil, "x-tenant": "acme", "": "nameless",
		}})
	e.sendNATS(t, "to-jms", nats.Header{"region": {"emea"}}, []byte("regional"))

	wantJMS(t, e.receive(t, "to-jms", "region = 'emea'"), jmsMessage{Kind: "text", Text: "regional"})
	wantJMS(t, e.receive(t, "to-jms", "amount > 100 AND urgent AND JMSType = 'Order' AND JMSCorrelationID = 'a41f'"), jmsMessage{
		Kind: "text", Text: "large", Type: "Order", CorrelationID: "a41f",
		Properties: map[string]string{
			"amount": "Long 500", "due": "String 2023-11-14T22:13:20Z", "tags": `String ["a"]`,
		},
	})
	wantJMS(t, e.receive(t, "to-jms", ""), jmsMessage{Kind: "text", Text: "small", Properties: map[string]string{"amount": "Integer 5"}})
}

func (e jmsEstate) jsonBecomesAMap(t *testing.T) {
	e.sendNATS(t, "maps", nats.Header{"amount": {"500"}}, []byte(`{"item": "lamp", "n": 2, "id": 5000000000, "price": 4.5, "tags": ["a"]}`))
	wantJMS(t, e.receive(t, "maps", "amount > 100"), jmsMessage{Kind: "map", Map: map[string]string{
		"item": "String lamp", "n": "Integer 2", "id": "Long 5000000000", "price": "Double 4.5", "tags": `String ["a"]`,
	}})
}

// jmsAsks relies on the application, which checks that an answer has the correlation id that it expects.
func (e jmsEstate) jmsAsks(t *testing.T) {
	for _, command := range []jmsCommand{
		{Action: "ask"}, {Action: "ask", Message: jmsMessage{CorrelationID: "mine"}}, {Action: "ask by topic"},
	} {
		want := func(got jmsMessage) {
			t.Helper()
			if got.Kind != "text" || got.Text != "49 EUR" {
				t.Errorf("%+v got %+v", command, got)
			}
		}
		command.Queue, command.Message.Kind, command.Message.Text = "to-rabbit", "text", "lamp?"
		answer := e.begin(t, command)
		d := e.rabbit.Take("to-rabbit", 1)[0]
		reply := amqp.Publishing{CorrelationId: d.CorrelationId, Body: []byte("49 EUR")}
		if reply.CorrelationId == "" {
			reply.CorrelationId = d.MessageId
		}
		e.rabbit.Publish(d.ReplyTo, reply)
		want(answer())

		command.Queue = "to-nats"
		answer = e.begin(t, command)
		noError(t, e.nc.Publish(e.takeNATS(t).Header.Get("Reply-To"), reply.Body))
		want(answer())
	}
}

func (e jmsEstate) jmsAnswers(t *testing.T, action string) {
	t.Helper()
	answer := func() {
		t.Helper()
		got := e.begin(t, jmsCommand{Action: action, Queue: "to-jms", Message: jmsMessage{Kind: "text", Text: "49 EUR"}})()
		if got.Text != "lamp?" {
			t.Fatalf("the request came as %+v", got)
		}
	}
	callers, err := e.rabbit.Channel().QueueDeclare("", true, false, false, false, nil)
	noError(t, err)
	e.rabbit.Publish("to-jms", amqp.Publishing{ReplyTo: callers.Name, CorrelationId: "mine", Body: []byte("lamp?")})
	answer()
	if d := e.rabbit.Take(callers.Name, 1)[0]; string(d.Body) != "49 EUR" || d.CorrelationId != "mine" {
		t.Errorf("RabbitMQ's caller got %q for %q", d.Body, d.CorrelationId)
	}

	inbox, err := e.nc.SubscribeSync(nats.NewInbox())
	noError(t, err)
	e.sendNATS(t, "to-jms", nats.Header{"Reply-To": {inbox.Subject}}, []byte("lamp?"))
	answer()
	m, err := inbox.NextMsg(testbroker.Patience)
	noError(t, err)
	if !bytes.Equal(m.Data, []byte("49 EUR")) {
		t.Errorf("NATS's caller got %q", m.Data)
	}
}
