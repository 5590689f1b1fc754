//go:build !noibmmq

package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// note is a message as an application writes or reads it with its own system's client. Binary ids are raw bytes.
type note struct {
	id, correlation, label, replyTo, body string
	persistent                            bool
	headers                               map[string]string

	reports   []string // asked for in the system's own way, to go to replyTo
	mqOptions int32    // further bits of an MQ Report

	feedback string            // of a report, as the system writes it
	respond  func(body string) // set where the client has a call that answers a request
}

// mailbox is a queue and the application that reads it.
type mailbox struct {
	address string // as a reply address
	next    func(*testing.T) note
	remove  func() // returns once the broker has removed it
}

// native is an application on one system.
type native interface {
	// send returns the note with the ids that the system gave it.
	send(t *testing.T, to string, n note) note
	durable(t *testing.T, name string) mailbox
}

// allHeaders includes the request for reports, for systems that have no field for it.
func (n note) allHeaders() map[string]string {
	headers := map[string]string{}
	maps.Copy(headers, n.headers)
	if len(n.reports) > 0 {
		headers["Qbridge-Report"] = strings.Join(n.reports, ",")
	}
	return headers
}

func (n note) table() map[string]any {
	table := map[string]any{}
	for name, value := range n.allHeaders() {
		table[name] = value
	}
	return table
}

func (n note) withHeaders(table map[string]any) note {
	n.headers = map[string]string{}
	for name, value := range table {
		n.headers[name] = fmt.Sprint(value)
	}
	n.feedback = n.headers["Qbridge-Feedback"]
	return n
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	t.Cleanup(cancel)
	return ctx
}

func nextFrom[T any](t *testing.T, arrivals <-chan T) (arrival T) {
	t.Helper()
	arrived := false
	select {
	case arrival, arrived = <-arrivals:
	case <-patiently(t).Done():
	}
	if !arrived {
		t.Fatal("nothing arrived")
	}
	return arrival
}

type rabbitNative struct{ channel *amqp.Channel }

func (a rabbitNative) send(t *testing.T, to string, n note) note {
	p := amqp.Publishing{MessageId: n.id, CorrelationId: n.correlation, Type: n.label, ReplyTo: n.replyTo, Headers: n.table(), Body: []byte(n.body)}
	if n.persistent {
		p.DeliveryMode = amqp.Persistent
	}
	noError(t, a.channel.PublishWithContext(t.Context(), "", to, false, false, p))
	return n
}

func (a rabbitNative) durable(t *testing.T, name string) mailbox {
	_, err := a.channel.QueueDeclare(name, true, false, false, false, nil)
	noError(t, err)
	return a.consume(t, name)
}

func (a rabbitNative) exclusive(t *testing.T) mailbox {
	queue, err := a.channel.QueueDeclare("", false, true, true, false, nil)
	noError(t, err)
	return a.consume(t, queue.Name)
}

func (a rabbitNative) direct(t *testing.T) mailbox {
	box := a.consume(t, "amq.rabbitmq.reply-to")
	box.remove = func() { noError(t, a.channel.Close()) }
	return box
}

func (a rabbitNative) consume(t *testing.T, queue string) mailbox {
	deliveries, err := a.channel.Consume(queue, "", true, false, false, false, nil)
	noError(t, err)
	return mailbox{
		address: queue,
		next: func(t *testing.T) note {
			d := nextFrom(t, deliveries)
			return note{id: d.MessageId, correlation: d.CorrelationId, label: d.Type, replyTo: d.ReplyTo, body: string(d.Body)}.withHeaders(d.Headers)
		},
		remove: func() {
			_, err := a.channel.QueueDelete(queue, false, false, false)
			noError(t, err)
		},
	}
}

// natsNative puts its reply address in Reply-To, or in the reply subject if it is plain.
type natsNative struct {
	js    jetstream.JetStream
	plain bool
}

func (a natsNative) send(t *testing.T, to string, n note) note {
	m := nats.NewMsg(to)
	m.Data = []byte(n.body)
	headers := n.allHeaders()
	maps.Copy(headers, map[string]string{"Message-Id": n.id, "Correlation-Id": n.correlation, "Label": n.label})
	if a.plain {
		m.Reply = n.replyTo
	} else {
		headers["Reply-To"] = n.replyTo
	}
	for name, value := range headers {
		if value != "" {
			m.Header.Set(name, value)
		}
	}
	noError(t, a.js.Conn().PublishMsg(m))
	return n
}

func natsNote(header nats.Header, body []byte) note {
	table := map[string]any{}
	for name := range header {
		table[name] = header.Get(name)
	}
	return note{
		id: header.Get("Message-Id"), correlation: header.Get("Correlation-Id"), label: header.Get("Label"),
		replyTo: header.Get("Reply-To"), body: string(body),
	}.withHeaders(table)
}

func (a natsNative) durable(t *testing.T, name string) mailbox {
	if a.plain {
		return a.subscribe(t, name)
	}
	streamName := strings.ReplaceAll(name, ".", "_")
	consumer, err := createStream(t, a.js, streamName, name).
		CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "application", AckPolicy: jetstream.AckNonePolicy})
	noError(t, err)
	return mailbox{
		address: name,
		next: func(t *testing.T) note {
			m, err := consumer.Next(jetstream.FetchMaxWait(testbroker.Patience))
			noError(t, err)
			return natsNote(m.Headers(), m.Data())
		},
		remove: func() { noError(t, a.js.DeleteStream(t.Context(), streamName)) },
	}
}

func (a natsNative) inbox(t *testing.T) mailbox { return a.subscribe(t, nats.NewInbox()) }

func (a natsNative) subscribe(t *testing.T, subject string) mailbox {
	conn := a.js.Conn()
	subscription, err := conn.SubscribeSync(subject)
	noError(t, err)
	noError(t, conn.Flush())
	return mailbox{
		address: subject,
		next: func(t *testing.T) note {
			m, err := subscription.NextMsg(testbroker.Patience)
			noError(t, err)
			n := natsNote(m.Header, m.Data)
			n.replyTo, n.respond = m.Reply, func(body string) { noError(t, m.Respond([]byte(body))) }
			return n
		},
		remove: func() {
			noError(t, subscription.Unsubscribe())
			noError(t, conn.Flush())
		},
	}
}

type mqNative struct{ qm *mqsim.QueueManager }

func (a mqNative) send(t *testing.T, to string, n note) note {
	m := mqsim.Text(n.body)
	copy(m.CorrelID[:], n.correlation)
	m.ApplIdentityData, m.Properties, m.Report = n.label, n.headers, n.mqOptions
	if !n.persistent {
		m.Persistence = 0
	}
	if n.replyTo != "" {
		m.MsgType = mqmd.TypeRequest
		m.ReplyToQ, m.ReplyToQMgr = mqmd.SplitName(n.replyTo)
	}
	for _, report := range n.reports {
		m.Report |= map[string]int32{
			"arrival": mqsim.ReportCOA, "received": mqsim.ReportCOD, "failure": mqsim.ReportException, "expiry": mqsim.ReportExpiration,
		}[report]
	}
	m, err := a.qm.TryPut(to, m)
	noError(t, err)
	n.id, n.correlation = string(m.MsgID[:]), string(m.CorrelID[:])
	return n
}

func (a mqNative) durable(_ *testing.T, name string) mailbox {
	a.qm.Define(name)
	return a.open(name)
}

func (a mqNative) dynamic(*testing.T) mailbox { return a.open(a.qm.Temporary()) }

func (a mqNative) open(queue string) mailbox {
	return mailbox{
		address: mqmd.JoinName(queue, a.qm.Name),
		next: func(t *testing.T) note {
			m, ok := a.qm.TryGet(queue, testbroker.Patience)
			if !ok {
				t.Fatalf("nothing came to %s", queue)
			}
			n := note{
				id: string(m.MsgID[:]), correlation: string(m.CorrelID[:]), label: m.ApplIdentityData, body: string(m.Body),
				replyTo: mqmd.JoinName(m.ReplyToQ, m.ReplyToQMgr), respond: func(body string) { noError(t, a.qm.Reply(m, body)) },
			}
			if m.MsgType == mqmd.TypeReport {
				n.feedback = strconv.Itoa(int(m.Feedback))
			}
			return n
		},
		remove: func() { a.qm.Delete(queue) },
	}
}

type amqp1Native struct {
	vhost   *testbroker.VHost
	session *goamqp.Session
}

func newAMQP1Native(t *testing.T, vhost *testbroker.VHost) amqp1Native {
	conn, err := goamqp.Dial(patiently(t), vhost.URL, &goamqp.ConnOptions{HostName: "vhost:" + vhost.Name})
	noError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(patiently(t), nil)
	noError(t, err)
	return amqp1Native{vhost, session}
}

func (a amqp1Native) send(t *testing.T, to string, n note) note {
	m := goamqp.NewMessage([]byte(n.body))
	m.Header, m.Properties, m.ApplicationProperties = &goamqp.MessageHeader{Durable: n.persistent}, &goamqp.MessageProperties{}, n.table()
	if n.id != "" {
		m.Properties.MessageID = n.id
	}
	if n.correlation != "" {
		m.Properties.CorrelationID = n.correlation
	}
	if n.replyTo != "" {
		m.Properties.ReplyTo = &n.replyTo
	}
	if n.label != "" {
		m.Properties.Subject = &n.label
	}
	ctx := patiently(t)
	sender, err := a.session.NewSender(ctx, to, nil)
	noError(t, err)
	noError(t, sender.Send(ctx, m, nil))
	noError(t, sender.Close(ctx))
	return n
}

func (a amqp1Native) durable(t *testing.T, name string) mailbox {
	a.vhost.Declare(name, nil)
	box := a.attach(t, "/queues/"+name, goamqp.ReceiverOptions{})
	detach := box.remove
	box.remove = func() {
		detach()
		a.vhost.Delete(name)
	}
	return box
}

func (a amqp1Native) dynamic(t *testing.T) mailbox {
	return a.attach(t, "", goamqp.ReceiverOptions{
		DynamicAddress: true, SourceCapabilities: []string{"temporary-queue"}, SourceExpiryPolicy: goamqp.ExpiryPolicyLinkDetach,
	})
}

func (a amqp1Native) attach(t *testing.T, address string, options goamqp.ReceiverOptions) mailbox {
	receiver, err := a.session.NewReceiver(patiently(t), address, &options)
	noError(t, err)
	return mailbox{
		address: receiver.Address(),
		next: func(t *testing.T) note {
			m, err := receiver.Receive(patiently(t), nil)
			noError(t, err)
			noError(t, receiver.AcceptMessage(t.Context(), m))
			n := note{body: string(m.GetData())}.withHeaders(m.ApplicationProperties)
			if p := m.Properties; p != nil {
				n.id, _ = p.MessageID.(string)
				n.correlation, _ = p.CorrelationID.(string)
				if p.Subject != nil {
					n.label = *p.Subject
				}
				if p.ReplyTo != nil {
					n.replyTo = *p.ReplyTo
				}
			}
			return n
		},
		remove: func() { noError(t, receiver.Close(patiently(t))) },
	}
}

type msmqNative struct {
	windows *msmqpeer.Peer
	bridge  string // where it listens
}

func (a msmqNative) send(_ *testing.T, to string, n note) note {
	if !strings.Contains(to, "/") {
		to = msmqpeer.QueueURL(a.bridge, to)
	}
	m := msmqpeer.Message{To: to, Label: n.label, ResponseQueue: n.replyTo, Durable: n.persistent, Body: []byte(n.body)}
	copy(m.Correlation[:], n.correlation)
	if slices.Contains(n.reports, "arrival") {
		m.Requests.DeliveryTo = n.replyTo
	}
	m.Requests.Positive = slices.Contains(n.reports, "received")
	m.Requests.Negative = slices.Contains(n.reports, "failure") || slices.Contains(n.reports, "expiry")
	if m.Requests.Positive || m.Requests.Negative {
		m.Requests.CommitmentTo = n.replyTo
	}
	id := a.windows.Send(m).Bytes()
	n.id = string(id[:])
	return n
}

func (a msmqNative) durable(_ *testing.T, name string) mailbox {
	a.windows.CreateQueue(name)
	return mailbox{
		address: a.windows.QueueURL(name),
		next: func(t *testing.T) note {
			m, err := a.windows.Receive(patiently(t), name)
			noError(t, err)
			id := m.ID.Bytes()
			n := note{
				id: string(id[:]), correlation: string(m.Correlation[:]), label: m.Label, replyTo: m.ResponseQueue, body: string(m.Body),
				respond: func(body string) { a.windows.Reply(m, msmqpeer.Message{Durable: true, Body: []byte(body)}) },
			}
			if m.Class != srmp.ClassNormal {
				n.feedback = fmt.Sprintf("%#x", uint16(m.Class))
			}
			return n
		},
		remove: func() { a.windows.DeleteQueue(name) },
	}
}
