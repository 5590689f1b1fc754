package integration

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// msmqSite has the systems "windows", whose url is a simulated computer, and "far".
type msmqSite struct {
	*site
	ctx     context.Context
	windows *msmqpeer.Peer
	listen  string
	systems string
}

func msmqPeer(t *testing.T) (context.Context, *msmqpeer.Peer) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	t.Cleanup(cancel)
	peer, err := msmqpeer.Start(msmqpeer.Options{})
	noError(t, err)
	t.Cleanup(peer.Close)
	return ctx, peer
}

func newMSMQSite(t *testing.T, farKind, farURL, queues string) *msmqSite {
	t.Helper()
	s := &msmqSite{listen: testbroker.FreeAddr(t)}
	s.ctx, s.windows = msmqPeer(t)
	s.systems = fmt.Sprintf("systems:\n  windows: {kind: msmq, listen: %q, url: %q, resend_after: 200ms}\n  far: {kind: %s, url: %q}\n",
		s.listen, s.windows.URL(), farKind, farURL)
	s.site = newSite(t, "%squeues:\n%s", s.systems, queues)
	s.mustRun("provision")
	return s
}

func newMSMQSiteOnNATS(t *testing.T, queues string) (*msmqSite, *testbroker.NATS, jetstream.JetStream) {
	t.Helper()
	t.Parallel()
	server := testbroker.StartNATS(t)
	_, js := server.Connect()
	return newMSMQSite(t, "nats", server.URL, queues), server, js
}

func (s *msmqSite) message(queue, body string) msmqpeer.Message {
	return msmqpeer.Message{To: msmqpeer.QueueURL(s.listen, queue), Body: []byte(body), Durable: true}
}

func (s *msmqSite) receive(queue string) msmqpeer.Message {
	s.t.Helper()
	m, err := s.windows.Receive(s.ctx, queue)
	noError(s.t, err)
	return m
}

func (s *msmqSite) awaitDepth(queue string, n int) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if depth := len(s.windows.Peek(queue)); depth < n {
			return fmt.Errorf("%s holds %d messages, want %d", queue, depth, n)
		}
		return nil
	})
}

func (s *msmqSite) numbersIn(queue string) (numbers []int) {
	for _, m := range s.windows.Peek(queue) {
		numbers = append(numbers, numberIn(s.t, m.Body))
	}
	return numbers
}

func TestMSMQPropertiesAreNativeOnBothSides(t *testing.T) {
	s, _, js := newMSMQSiteOnNATS(t, `
  orders:
    home: far
    foreign_in: [windows]
    charset: utf-8
    mapping: in
  invoices: {home: windows, foreign_in: [far], mapping: out}
mappings:
  in: [{copy: msmq.app_specific, to: headers.kind}]
  out: [{set: msmq.app_specific, value: 9}]`)
	s.windows.CreateQueue("invoices")
	s.start()

	order := s.message("ORDERS", "")
	order.Body, _ = binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("Zürich 東京")))
	order.Label, order.BodyType, order.Priority, order.AppSpecific = "Order", 8, 7, 42
	order.ID = srmp.ID{Source: uuid.New(), Number: 5}
	for range 2 { // the listener knows its queues as soon as the bridge is ready
		if status, err := s.windows.Post(s.ctx, order); status != 200 {
			t.Fatal(status, err)
		}
	}
	s.windows.Send(s.message("orders", "next"))
	stored := storedOn(t, js, "orders", 2)
	if h := stored[0].Header; string(stored[0].Data) != "Zürich 東京" || string(stored[1].Data) != "next" || h.Get("Label") != "Order" ||
		h.Get("Priority") != "9" || h.Get("kind") != "42" || h.Get("Message-Id") != order.ID.String() || h.Get("Expires-At") != "" {
		t.Errorf("got %q %v, then %q", stored[0].Data, h, stored[1].Data)
	}

	s.awaitRunning()
	expiry := time.Now().Add(time.Hour).Truncate(time.Second)
	_, err := js.PublishMsg(s.ctx, &nats.Msg{Subject: "invoices", Data: []byte("due"), Header: nats.Header{
		"Label": {"Invoice"}, "Priority": {"0"}, "Correlation-Id": {order.ID.String()}, "Expires-At": {expiry.Format(time.RFC3339)},
	}})
	noError(t, err)
	if m := s.receive("invoices"); string(m.Body) != "due" || m.Label != "Invoice" || m.Priority != 0 || !m.Durable ||
		m.Correlation != order.ID.Bytes() || !m.ExpiresAt.Equal(expiry) || m.AppSpecific != 9 {
		t.Errorf("got %+v", m)
	}
}

func TestMSMQSendersLoseAndRepeatNothingThroughKills(t *testing.T) {
	s, _, js := newMSMQSiteOnNATS(t, `
  streamed: {home: far, foreign_in: [windows]}
  recoverable: {home: far, foreign_in: [windows]}`)
	const each, kills = 60, 4
	bridge := s.start()
	s.windows.IgnoreReceipts(2)
	for round := range kills {
		for _, n := range numbersFrom(round*each+1, (round+1)*each) {
			s.windows.SendTransactional(s.message("streamed", strconv.Itoa(n)))
			s.windows.Send(s.message("recoverable", strconv.Itoa(n)))
		}
		storedOn(t, js, "streamed", round*each+1)
		bridge.kill()
		bridge.restart()
	}
	noError(t, s.windows.Flush(s.ctx))
	for _, queue := range []string{"streamed", "recoverable"} {
		storedOn(t, js, queue, each*kills)
	}
	bridge.stop() // which forwards any repeats that the spool holds
	for _, queue := range []string{"streamed", "recoverable"} {
		wantNumbers(t, storedNumbers(t, js, queue, each*kills), 1, each*kills)
	}
	if deleted := s.windows.Deleted(); len(deleted) > 0 {
		t.Errorf("the sender deleted %d messages", len(deleted))
	}
}

func TestMSMQTransactionalQueueGetsEachMessageOnceThroughKills(t *testing.T) {
	s, _, js := newMSMQSiteOnNATS(t, `
  ledger: {home: windows, foreign_in: [far], delivery: exactly-once, addresses: {windows: {transactional: true}}}`)
	s.windows.CreateTransactionalQueue("ledger")
	const each, kills = 150, 4
	bridge := s.start()
	for round := range kills {
		if round%2 == 1 { // so that the kill surely finds stored messages unconfirmed
			s.windows.LoseReceipts(math.MaxInt)
		}
		s.windows.LoseAnswers(round / 2)
		sendNATSNumbers(t, js, "ledger", round*each+1, (round+1)*each)
		s.awaitDepth("ledger", round*each+1)
		bridge.kill()
		s.windows.LoseReceipts(0)
		bridge.restart()
		s.awaitDepth("ledger", (round+1)*each)
	}
	sendNATSNumbers(t, js, "ledger", each*kills+1, each*kills+1) // any repeat would come before this one
	s.awaitDepth("ledger", each*kills+1)
	wantNumbers(t, s.numbersIn("ledger"), 1, each*kills+1)
}

func TestMSMQSpoolHoldsMessagesWhileTheHomeIsDown(t *testing.T) {
	s, server, js := newMSMQSiteOnNATS(t, "  orders: {home: far, foreign_in: [windows]}")
	server.Stop()
	bridge := s.start()
	for _, n := range numbersFrom(1, 20) {
		s.windows.Send(s.message("orders", strconv.Itoa(n)))
	}
	noError(t, s.windows.Flush(s.ctx))
	bridge.kill()
	s.mustRun("send", "orders", "--on", "windows", "21")
	if listed := jsonLines[struct{}](s.mustRun("browse", "orders", "--on", "windows", "--json", "--count", "100")); len(listed) != 21 {
		t.Errorf("browse shows %d messages", len(listed))
	}
	server.Start()
	bridge.restart()
	s.mustRun("send", "orders", "--on", "windows", "22")
	wantNumbers(t, storedNumbers(t, js, "orders", 22), 1, 22)
}

func TestMSMQPipeWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	s := newMSMQSite(t, "rabbitmq", v.URL, "  ledger: {home: windows, foreign_in: [far], addresses: {windows: {transactional: true}}}")
	s.start()
	sendRabbitNumbers(v, "ledger", 1, 10)
	s.awaitState("ledger", "waiting", "answered 400")

	s.windows.LoseReceipts(math.MaxInt)
	s.windows.CreateTransactionalQueue("ledger")
	s.awaitState("ledger", "waiting", "no stream receipt")
	s.windows.LoseReceipts(0)
	s.awaitSettled("ledger", 10, 0)

	v.Publish("ledger", amqp.Publishing{Body: make([]byte, 5<<20)}, amqp.Publishing{Body: []byte("11")})
	s.awaitSettled("ledger", 11, 1)
	s.mustRun("send", "ledger", "12")
	wantNumbers(t, s.numbersIn("ledger"), 1, 12) // though these have no identity, none was repeated
	s.run("browse", "ledger").want(1, "SRMP only pushes")
}

func TestMSMQParksReportsAndReplays(t *testing.T) {
	const queue = "  orders: {home: far, foreign_in: [windows]"
	s, _, js := newMSMQSiteOnNATS(t, queue+", mapping: strict}\nmappings:\n  strict: [{reject: no label, when: 'label == \"\"'}]")
	s.windows.CreateQueue("admin")
	bridge := s.start()
	admin := s.windows.QueueURL("admin")
	for _, c := range []struct {
		body, label string
		expiry      time.Time
		class       srmp.Class
	}{
		{"1", "good", time.Time{}, srmp.ClassReachedQueue},
		{"2", "", time.Time{}, srmp.ClassDeleted},
		{"3", "late", time.Now().Add(-time.Minute), srmp.ClassReceiveTimeout},
	} {
		m := s.message("orders", c.body)
		m.Label, m.ExpiresAt, m.Requests = c.label, c.expiry, srmp.ReceiptRequests{DeliveryTo: admin, CommitmentTo: admin, Positive: true, Negative: true}
		status, err := s.windows.Post(s.ctx, m)
		if ack := s.receive("admin"); status != 200 || ack.Class != c.class || ack.Label != c.label {
			t.Errorf("message %s got %d, %v and %+v", c.body, status, err, ack)
		}
	}
	bridge.stop()
	if letters := s.deadLetters(); len(letters) != 2 || letters[0].System != "windows" {
		t.Fatalf("got %+v", letters)
	}
	s.configure("%squeues:\n%s}", s.systems, queue)
	s.mustRun("dead", "replay", "--all")
	wantNumbers(t, storedNumbers(t, js, "orders", 2), 1, 2)
}

func TestMSMQRepliesCrossBothWays(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	s := newMSMQSite(t, "rabbitmq", v.URL, "  prices: {home: far, foreign_in: [windows]}\n  stock: {home: windows, foreign_in: [far]}")
	s.windows.CreateQueue("answers")
	s.windows.CreateQueue("stock")
	v.Declare("answers", nil)
	bridge := s.start()
	answerPrice := func() {
		request := v.Take("prices", 1)[0]
		v.Publish(request.ReplyTo, amqp.Publishing{CorrelationId: request.CorrelationId, Body: []byte("49 EUR")})
	}

	question := s.message("prices", "lamp?")
	question.ResponseQueue = s.windows.QueueURL("answers")
	id := s.windows.Send(question)
	answerPrice()
	if reply := s.receive("answers"); reply.Correlation != id.Bytes() || string(reply.Body) != "49 EUR" {
		t.Errorf("got %+v", reply)
	}
	command := s.background("request", "prices", "--on", "windows", "lamp?", "--timeout", "2m")
	answerPrice()
	command.wait().want(0, "49 EUR")

	correlation := uuid.NewString()
	v.Publish("stock", amqp.Publishing{ReplyTo: "answers", CorrelationId: correlation, Body: []byte("lamp?")})
	request := s.receive("stock")
	bridge.stop()
	s.windows.Reply(request, msmqpeer.Message{Body: []byte("3 left")})
	bridge.restart()
	if reply := v.Take("answers", 1)[0]; reply.CorrelationId != correlation || string(reply.Body) != "3 left" {
		t.Errorf("got %q for %q", reply.Body, reply.CorrelationId)
	}
}

func TestMSMQCommitmentReceiptIsPassedOn(t *testing.T) {
	t.Parallel()
	ctx, windows := msmqPeer(t)
	listen := testbroker.FreeAddr(t)
	s := newSite(t, `
systems:
  branch: {kind: msmq, listen: %q, receipt_hosts: [%q]}
  head: {kind: msmq, listen: %q, url: %q}
queues:
  orders: {home: head, foreign_in: [branch]}`, listen, windows.Addr(), testbroker.FreeAddr(t), windows.URL())
	windows.CreateQueue("orders")
	windows.CreateQueue("admin")
	s.start()
	admin := windows.QueueURL("admin")
	id := windows.Send(msmqpeer.Message{
		To: msmqpeer.QueueURL(listen, "orders"), Requests: srmp.ReceiptRequests{DeliveryTo: admin, CommitmentTo: admin, Positive: true},
	})
	wantAck := func(class srmp.Class) {
		t.Helper()
		if ack, err := windows.Receive(ctx, "admin"); ack.Class != class || ack.Correlation != id.Bytes() {
			t.Fatalf("got %+v, %v; want the class %#x", ack, err, class)
		}
	}
	wantAck(srmp.ClassReachedQueue)
	_, err := windows.Receive(ctx, "orders")
	noError(t, err)
	wantAck(srmp.ClassReceived)
}

func TestMSMQListenerFollowsAReload(t *testing.T) {
	s, _, js := newMSMQSiteOnNATS(t, "  old: {home: far, foreign_in: [windows]}")
	createStream(t, js, "new", "new")
	s.start()
	s.windows.Send(s.message("new", "1")) // it gets 500, and waits at its sender
	s.configure("%squeues:\n  new: {home: far, foreign_in: [windows]}", s.systems)
	wantNumbers(t, storedNumbers(t, js, "new", 1), 1, 1)
	if status, err := s.windows.Post(s.ctx, s.message("old", "2")); status != 500 {
		t.Errorf("a retired queue answered %d, %v", status, err)
	}
}

func TestAnMSMQMessageThatCannotBeParsedIsParked(t *testing.T) {
	s, _, _ := newMSMQSiteOnNATS(t, "  orders: {home: far, foreign_in: [windows]}")
	s.start()
	s.awaitRunning()
	to, err := srmp.ParseQueueURL(msmqpeer.QueueURL(s.listen, "orders"))
	noError(t, err)
	answer, err := new(http.Transport).RoundTrip(srmp.NewRequest(s.ctx, to, "text/xml", []byte("<order>7</order>")))
	noError(t, err)
	noError(t, answer.Body.Close())
	s.awaitSettled("orders", 0, 1)
	letters := jsonLines[struct{ ID string }](s.mustRun("dead", "list", "--json"))
	s.run("dead", "show", letters[0].ID).want(0, "cannot be parsed", "<order>7</order>")
}
