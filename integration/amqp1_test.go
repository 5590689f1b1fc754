package integration

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testproton"
)

// amqp1Bus is RabbitMQ's AMQP 1.0 listener with these queues, and a Proton application on it.
func amqp1Bus(t *testing.T, queues ...string) (*testbroker.VHost, testproton.Application) {
	vhost := testbroker.NewVHost(t)
	for _, queue := range queues {
		vhost.Declare(queue, nil)
	}
	return vhost, testproton.Application{T: t, URL: vhost.URL}
}

// amqp1Own leaves out what the broker and the bridge add to a message.
func amqp1Own(messages []testproton.Message) []testproton.Message {
	for _, m := range messages {
		maps.DeleteFunc(m, func(field, _ string) bool {
			return field == "annotations.x-exchange" || field == "annotations.x-routing-key" ||
				field == "properties.Qbridge-Hops" || field == "properties.Qbridge-Id"
		})
	}
	return messages
}

func amqp1Want(t *testing.T, got testproton.Message, want testproton.Message) {
	t.Helper()
	for field, value := range want {
		if got[field] != value {
			t.Errorf("%s is %s, want %s; the message is %v", field, got[field], value, got)
		}
	}
}

func TestAMQP1MessagesComeBackWhole(t *testing.T) {
	t.Parallel()
	bus, app := amqp1Bus(t, "qbridge.dead", "out", "back")
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	// Three bridges make a ring: each one's home is the next one's stand-in.
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  out: {home: cloud, foreign_in: [bus], addresses: {cloud: middle, bus: /queues/out}}
`, bus.URL, cloud.URL)
	onward := newSite(t, `
name: onward
systems:
  cloud: {kind: nats, url: %q}
  legacy: {kind: rabbitmq, url: %q}
queues:
  middle: {home: legacy, foreign_in: [cloud]}
`, cloud.URL, legacy.URL)
	back := newSite(t, `
name: back
systems:
  legacy: {kind: rabbitmq, url: %q}
  bus: {kind: amqp1, url: %q, dead_letter: /queues/qbridge.dead}
queues:
  back: {home: bus, foreign_in: [legacy], addresses: {legacy: middle}}
`, legacy.URL, bus.URL)
	onward.mustRun("provision")
	s.start()
	onward.start()
	back.start()

	messages := []string{
		`body="Zürich £ 東京", durable=True, id=ulong(7), correlation_id=b"\x00\xff\x80" + bytes(21), priority=7, subject="Order"`,
		`body={"a": {"b": [1, "x"]}, symbol("s"): char("é")}, id=UUID(int=7), group_id="g", creation_time=1700000000.123`,
		`body=[int32(1), "two"], inferred=True, annotations={symbol("x-opt-jms-msg-type"): byte(4)}`,
		`body=b"\x00\xff", inferred=True, content_type="a/b", properties={"t": timestamp(1700000000000), "i": int32(-1),
			"l": 2**53 + 1, "d": 1.5, "b": b"\xff", "price": decimal64(0x31800000000007cf), "my key": "a\r\nb: c"}`,
	}
	app.Send("/queues/out", messages...)
	if diff := cmp.Diff(app.Describe(messages...), amqp1Own(app.Receive("/queues/back", len(messages)))); diff != "" {
		t.Errorf("after NATS and RabbitMQ, -sent +received:\n%s", diff)
	}

	// Proton keeps only one data section, and has no footer.
	sections := &goamqp.Message{Data: [][]byte{[]byte("one"), []byte("two")}, Footer: goamqp.Annotations{"x-opt-sum": "6"}}
	conn, err := goamqp.Dial(t.Context(), bus.URL, &goamqp.ConnOptions{HostName: "vhost:" + bus.Name})
	noError(t, err)
	defer conn.Close()
	session, err := conn.NewSession(t.Context(), nil)
	noError(t, err)
	sender, err := session.NewSender(t.Context(), "/queues/out", nil)
	noError(t, err)
	receiver, err := session.NewReceiver(t.Context(), "/queues/back", nil)
	noError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	noError(t, sender.Send(ctx, sections, nil))
	got, err := receiver.Receive(ctx, nil)
	if noError(t, err); !cmp.Equal(got.Data, sections.Data) || !cmp.Equal(got.Footer, sections.Footer) {
		t.Errorf("got the data %q and the footer %v", got.Data, got.Footer)
	}
}

func TestAMQP1KilledBridgeLosesNothing(t *testing.T) {
	t.Parallel()
	const total = 3000
	bus, _ := amqp1Bus(t, "qbridge.dead", "orders")
	cloud := testbroker.StartNATS(t)
	_, js := cloud.Connect()
	createStream(t, js, "ORDERS", "orders")
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [bus], window: 64}
`, bus.URL, cloud.URL)
	sendRabbitNumbers(bus, "orders", 1, total)
	p := s.start()
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Delivered > 0 })
	p.kill()
	testbroker.Eventually(t, func() error {
		if n := bus.Inspect("orders").Consumers; n > 0 {
			return fmt.Errorf("the broker still has %d consumers", n)
		}
		return nil
	})
	s.start()
	var arrived []int
	testbroker.Eventually(t, func() error {
		if arrived = firstArrivals(storedNumbers(t, js, "orders", total)); len(arrived) < total {
			return fmt.Errorf("%d of %d messages have arrived", len(arrived), total)
		}
		return nil
	})
	wantNumbers(t, arrived, 1, total)
}

func TestAMQP1MessagesAreNativeElsewhere(t *testing.T) {
	t.Parallel()
	peer, legacy := testproton.StartPeer(t), testbroker.NewVHost(t)
	app := testproton.Application{T: t, URL: peer}
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q, dead_letter: queue-dead}
  legacy: {kind: rabbitmq, url: %q}
queues:
  orders: {home: legacy, foreign_in: [bus], addresses: {bus: {address: typed-orders, capabilities: [queue]}}}
  plain: {home: legacy, foreign_in: [bus], addresses: {bus: queue-plain}}
  invoices: {home: bus, foreign_in: [legacy], addresses: {bus: queue-invoices}, mapping: jms}
mappings:
  jms:
    - {set: amqp1.body_form, value: string}
    - {copy: headers.tenant, to: amqp1.group_id}
`, peer, legacy.URL)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()

	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	app.Send("queue-plain", `body="text", subject="Order", id=ulong(7), ttl=3600, properties={"n": int32(5), "traceparent": "`+trace+`"}`)
	got := legacy.Take("plain", 1)[0]
	if string(got.Body) != "text" || got.Type != "Order" || got.MessageId != "7" || got.Expiration == "" ||
		got.Headers["n"] != int32(5) || got.Headers["traceparent"] != trace {
		t.Errorf("RabbitMQ's consumer got %+v", got)
	}

	legacy.Publish("invoices", amqp.Publishing{
		Body: []byte("text"), Type: "Invoice", UserId: "guest", DeliveryMode: amqp.Persistent,
		Headers: amqp.Table{"tenant": "acme", "traceparent": trace, "tracestate": "a=b"},
	})
	amqp1Want(t, app.Receive("queue-invoices", 1)[0], testproton.Message{
		"body": "'text'", "subject": "'Invoice'", "durable": "True", "group_id": "'acme'", "user_id": "",
		"properties.User-Id": "'guest'", "properties.traceparent": "'" + trace + "'", "properties.tracestate": "'a=b'",
		"properties.Qbridge-Extension": "",
	})
}

func TestAMQP1CheckListsMissingAddresses(t *testing.T) {
	t.Parallel()
	bus, _ := amqp1Bus(t)
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q, dead_letter: /queues/parked}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [bus]}
  invoices: {home: bus, foreign_in: [cloud]}
`, bus.URL, testbroker.StartNATS(t).URL)
	s.run("provision").want(1, "cannot create a queue")
	s.run("check", "--connect").want(1, "/queues/parked", "no queue 'orders'", "no queue 'invoices'", "3 errors")

	for _, queue := range []string{"parked", "orders", "invoices"} {
		bus.Declare(queue, nil)
	}
	s.mustRun("provision")
	s.run("check", "--connect").want(0, "ready to run", "qbridge.connector", "qbridge.replies")
}

func TestAMQP1WaitsOutMissingQueuesAndOutages(t *testing.T) {
	t.Parallel()
	bus, _ := amqp1Bus(t, "qbridge.dead")
	address, err := url.Parse(bus.URL)
	noError(t, err)
	proxy := testbroker.NewProxy(t, address.Host)
	s := newSite(t, `
systems:
  near: {kind: amqp1, url: %q}
  far: {kind: amqp1, url: %q}
queues:
  orders: {home: far, foreign_in: [near], addresses: {near: in, far: out}}
`, bus.URL, proxy.URL(bus.URL))
	p := s.start()
	s.awaitState("orders", "waiting", "no queue 'in'")
	bus.Declare("in", nil)
	s.awaitState("orders", "waiting", "no queue 'out'")
	sendRabbitNumbers(bus, "in", 1, 1000)
	bus.Declare("out", nil)
	s.awaitSettled("orders", 1000, 0)

	proxy.Down()
	sendRabbitNumbers(bus, "in", 1001, 2000)
	s.awaitState("orders", "waiting", "connecting to")
	p.stop()
	s.start()
	proxy.Up()
	s.awaitSettled("orders", 1000, 0)
	wantNumbers(t, takeRabbitNumbers(t, bus, "out", 2000), 1, 2000)
}

func TestAMQP1FullQueueParksNothing(t *testing.T) {
	t.Parallel()
	bus, _ := amqp1Bus(t, "qbridge.dead")
	bus.Declare("orders", amqp.Table{"x-max-length": int32(10), "x-overflow": "reject-publish"})
	legacy := testbroker.NewVHost(t)
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q}
  legacy: {kind: rabbitmq, url: %q}
queues:
  orders: {home: bus, foreign_in: [legacy]}
`, bus.URL, legacy.URL)
	s.mustRun("provision")
	sendRabbitNumbers(legacy, "orders", 1, 30)
	s.start()
	s.awaitState("orders", "waiting", "full")
	seen := map[int]bool{}
	for _, n := range takeRabbitNumbers(t, bus, "orders", 30) {
		seen[n] = true
	}
	if s.awaitSettled("orders", 30, 0); len(seen) != 30 {
		t.Errorf("%d different messages arrived, want 30", len(seen))
	}
}

func TestAMQP1DeadLetters(t *testing.T) {
	t.Parallel()
	bus, app := amqp1Bus(t, "qbridge.dead", "far.dead", "in", "out")
	const configuration = `
systems:
  near: {kind: amqp1, url: %[1]q}
  far: {kind: amqp1, url: %[1]q, dead_letter: far.dead}
queues:
  orders: {home: far, foreign_in: [near], addresses: {near: in, far: out}, mapping: strict}
mappings:
  strict:
    - {reject: no tenant, when: 'label == %q'}
`
	s := newSite(t, configuration, bus.URL, "bad")
	p := s.start()
	rejected := `body={"k": [1]}, subject="bad", id=UUID(int=1)`
	tooDeep := fmt.Sprintf(`body="deep", properties={"deep": %s%s}`, strings.Repeat("[", 40), strings.Repeat("]", 40))
	app.Send("/queues/in", `body="1"`, tooDeep, rejected, `body="2"`)
	s.awaitSettled("orders", 2, 2)
	for i, m := range app.Receive("/queues/out", 2) {
		amqp1Want(t, m, testproton.Message{"body": fmt.Sprintf("'%d'", i+1)})
	}
	p.stop()

	dead := s.deadLetters()
	if len(dead) != 2 || dead[0].Queue != "orders" || !strings.Contains(dead[0].Reason, `application property "deep"`) ||
		!strings.Contains(dead[1].Reason, "no tenant") {
		t.Fatalf("the dead letters are %+v", dead)
	}
	s.configure(configuration, bus.URL, "nothing")
	s.mustRun("dead", "replay", dead[1].ID)
	if diff := cmp.Diff(app.Describe(rejected), amqp1Own(app.Receive("/queues/out", 1))); diff != "" {
		t.Errorf("-parked +replayed:\n%s", diff)
	}
	if left := bus.Take("qbridge.dead", 1)[0]; !strings.Contains(string(left.Body), "deep") || bus.Inspect("qbridge.dead").Messages != 0 {
		t.Errorf("the dead-letter queue should hold only the undecodable message, and begins with %q", left.Body)
	}
}

func TestAMQP1Replies(t *testing.T) {
	t.Parallel()
	bus, app := amqp1Bus(t, "qbridge.dead", "qbridge.replies.one", "prices", "stock")
	cloud := testbroker.StartNATS(t)
	conn, _ := cloud.Connect()
	_, err := conn.Subscribe("prices", func(request *nats.Msg) { _ = request.Respond([]byte("9.99")) })
	noError(t, err)
	noError(t, conn.Flush())
	s := newSite(t, `
instance: one
systems:
  bus: {kind: amqp1, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  prices: {home: cloud, foreign_in: [bus], addresses: {cloud: {subject: prices, core: true}}, delivery: at-most-once}
  stock: {home: bus, foreign_in: [cloud], addresses: {cloud: {subject: stock, core: true}}, delivery: at-most-once}
`, bus.URL, cloud.URL)
	s.start()
	s.awaitRunning()

	amqp1Want(t, app.Request("/queues/prices", `body="apples", correlation_id=ulong(7)`),
		testproton.Message{"body": "b'9.99'", "correlation_id": "7"}) // a number, where text would be in quotes
	amqp1Want(t, app.Request("/queues/prices", `body="pears", id=b"\x00\xff"`),
		testproton.Message{"body": "b'9.99'", "correlation_id": `b'\x00\xff'`})
	s.run("request", "prices", "--on", "bus", "plums").want(0, "9.99")

	answers, err := conn.SubscribeSync(nats.NewInbox())
	noError(t, err)
	noError(t, conn.PublishRequest("stock", answers.Subject, []byte("apples")))
	amqp1Want(t, app.Respond("/queues/stock", `body="12"`), testproton.Message{"body": "b'apples'"})
	answer, err := answers.NextMsg(testbroker.Patience)
	if noError(t, err); string(answer.Data) != "12" {
		t.Errorf("the caller on NATS got %q", answer.Data)
	}
}

// A full address on ActiveMQ refuses nothing. It gives no credit.
func TestAnAMQP1CallerWhoseQueueIsFullHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const stuck = 20
	bus, legacy := testproton.Application{T: t, URL: testproton.StartPeer(t)}, testbroker.NewVHost(t)
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q, dead_letter: queue-dead}
  legacy: {kind: rabbitmq, url: %q}
queues:
  work: {home: legacy, foreign_in: [bus], addresses: {bus: queue-work}}
`, bus.URL, legacy.URL)
	legacy.Declare("work", nil)
	s.start()
	bus.Send("queue-work", append(slices.Repeat([]string{`reply_to="starved", correlation_id="c1"`}, stuck), `reply_to="queue-answers", correlation_id="c2"`)...)
	for _, request := range legacy.Take("work", stuck+1) {
		answerOn(legacy, request, "yes")
	}
	amqp1Want(t, bus.Receive("queue-answers", 1)[0], testproton.Message{"correlation_id": "'c2'"})
	legacy.Take("qbridge.dead", stuck)
}
