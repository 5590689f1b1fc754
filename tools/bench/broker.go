package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/tools/bench/coalesce"
)

// broker is a native application's view of a broker.
type broker interface {
	title() string
	settings() string // of its system, as YAML
	address(queue string) string
	url() string
	pid() int

	create(queue string)
	remove(queue string)
	depth(queue string) int

	// send does not wait for a confirmation. It keeps no reference to the body.
	send(queue string, p parcel) error
	consume(queue string, handle func(parcel)) (stop func())
}

// inboxes is a broker with temporary reply addresses.
type inboxes interface {
	openInbox(handle func(parcel)) string
}

// parcel is a message. It is sent persistent, and with the usual headers.
type parcel struct {
	id, correlation, replyTo string
	body                     []byte
	hasHeaders               bool // it arrived with the usual ones
}

var usualHeaders = map[string]string{
	"tenant": "acme", "region": "eu-west-1", "tier": "gold", "schema": "orders.v3", "trace": "4bf92f3577b34da6a3ce929d0e0e4736",
}

func hasUsualHeaders(is func(name, value string) bool) bool {
	for name, value := range usualHeaders {
		if !is(name, value) {
			return false
		}
	}
	return true
}

// distant is a broker that bridges reach through a proxy, which adds to each round trip.
type distant struct {
	broker
	proxied string
}

func (r *rig) distant(b broker, roundTrip time.Duration) broker {
	u, err := url.Parse(b.url())
	r.must(err)
	proxy := testbroker.NewProxy(r, u.Host)
	proxy.Delay(roundTrip)
	return distant{b, proxy.URL(b.url())}
}

func (d distant) url() string { return d.proxied }
func (d distant) settings() string {
	return strings.Replace(d.broker.settings(), d.broker.url(), d.proxied, 1)
}

type rabbitMQ struct {
	rig              *rig
	vhost            *testbroker.VHost
	reading          *amqp.Connection
	control, sending *amqp.Channel
	headers          amqp.Table
}

func (r *rig) newRabbitMQ() *rabbitMQ { return r.rabbitMQIn(r.newVHost(r)) }

func (r *rig) rabbitMQIn(vhost *testbroker.VHost) *rabbitMQ {
	b := &rabbitMQ{rig: r, vhost: vhost, headers: amqp.Table{}}
	b.reading = b.dial()
	b.control, b.sending = b.channel(b.reading), b.channel(b.dial())
	for name, value := range usualHeaders {
		b.headers[name] = value
	}
	return b
}

func (b *rabbitMQ) dial() *amqp.Connection {
	conn, err := coalesce.Dial(b.url())
	b.rig.must(err)
	b.rig.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	return conn
}

func (b *rabbitMQ) channel(conn *amqp.Connection) *amqp.Channel {
	channel, err := conn.Channel()
	b.rig.must(err)
	return channel
}

func (*rabbitMQ) title() string               { return "RabbitMQ" }
func (b *rabbitMQ) settings() string          { return fmt.Sprintf("{kind: rabbitmq, url: %q}", b.url()) }
func (*rabbitMQ) address(queue string) string { return queue }
func (b *rabbitMQ) url() string               { return b.vhost.URL }
func (b *rabbitMQ) pid() int                  { return b.rig.rabbitPID }

func (b *rabbitMQ) create(queue string) {
	_, err := b.control.QueueDeclare(queue, true, false, false, false, nil)
	b.rig.must(err)
}

func (b *rabbitMQ) remove(queue string) {
	_, err := b.control.QueueDelete(queue, false, false, false)
	b.rig.must(err)
}

func (b *rabbitMQ) depth(queue string) int {
	state, err := b.control.QueueDeclarePassive(queue, true, false, false, false, nil)
	b.rig.must(err)
	return state.Messages
}

func (b *rabbitMQ) send(queue string, p parcel) error {
	return b.sending.Publish("", queue, false, false, amqp.Publishing{
		DeliveryMode: amqp.Persistent, MessageId: p.id, CorrelationId: p.correlation, ReplyTo: p.replyTo, Headers: b.headers, Body: p.body,
	})
}

func (b *rabbitMQ) consume(queue string, handle func(parcel)) (stop func()) {
	channel := b.channel(b.reading)
	deliveries, err := channel.Consume(queue, "", true, false, false, false, nil)
	b.rig.must(err)
	go func() {
		for d := range deliveries {
			intact := hasUsualHeaders(func(name, value string) bool { return d.Headers[name] == value })
			id, _ := d.Headers[camelHeaderID].(string)
			handle(parcel{cmp.Or(id, d.MessageId), d.CorrelationId, d.ReplyTo, d.Body, intact})
		}
	}()
	return func() { _ = channel.Close() }
}

func (b *rabbitMQ) openInbox(handle func(parcel)) string {
	queue, err := b.control.QueueDeclare("", false, true, true, false, nil)
	b.rig.must(err)
	b.consume(queue.Name, handle)
	return queue.Name
}

const (
	headerID          = "Message-Id"
	headerCorrelation = "Correlation-Id"
	headerReplyTo     = "Reply-To"
)

type jetStream struct {
	rig     *rig
	server  *testbroker.NATS
	conn    *nats.Conn
	js      jetstream.JetStream
	streams map[string]jetstream.Stream
}

func (r *rig) newJetStream(config ...string) *jetStream {
	b := &jetStream{rig: r, server: testbroker.StartNATSProcess(r, config...), streams: map[string]jetstream.Stream{}}
	b.conn, _ = b.server.Connect()
	var err error
	b.js, err = jetstream.New(b.conn, jetstream.WithDefaultTimeout(testbroker.Patience), jetstream.WithPublishAsyncMaxPending(2048))
	r.must(err)
	return b
}

func (*jetStream) title() string               { return "JetStream" }
func (b *jetStream) settings() string          { return fmt.Sprintf("{kind: nats, url: %q}", b.url()) }
func (*jetStream) address(queue string) string { return queue }
func (b *jetStream) url() string               { return b.server.URL }
func (b *jetStream) pid() int                  { return b.server.PID() }

// create makes the stream that "qbridge provision" would.
func (b *jetStream) create(queue string) {
	stream, err := b.js.CreateStream(context.Background(), jetstream.StreamConfig{
		Name: queue, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, AllowAtomicPublish: true, AllowBatchPublish: true,
	})
	b.rig.must(err)
	b.streams[queue] = stream
}

func (b *jetStream) remove(queue string) { b.rig.must(b.js.DeleteStream(context.Background(), queue)) }

func (b *jetStream) depth(queue string) int {
	info, err := b.streams[queue].Info(context.Background())
	b.rig.must(err)
	return int(info.State.Msgs)
}

func (b *jetStream) send(queue string, p parcel) error {
	m := &nats.Msg{Subject: queue, Header: nats.Header{headerID: {p.id}}, Data: p.body}
	for name, value := range usualHeaders {
		m.Header.Set(name, value)
	}
	if p.correlation != "" {
		m.Header.Set(headerCorrelation, p.correlation)
	}
	if p.replyTo != "" {
		m.Header.Set(headerReplyTo, p.replyTo)
	}
	if len(p.body) > usualSize { // a window of these would be more than a stream lets wait
		_, err := b.js.PublishMsg(context.Background(), m)
		return err
	}
	_, err := b.js.PublishMsgAsync(m, jetstream.WithStallWait(testbroker.Patience), jetstream.WithRetryAttempts(0))
	return err
}

func (b *jetStream) consume(queue string, handle func(parcel)) (stop func()) {
	const prefetchBytes = 16 << 20
	consumer, err := b.js.CreateConsumer(context.Background(), queue, jetstream.ConsumerConfig{Durable: "bench", MaxAckPending: -1, AckWait: time.Hour})
	b.rig.must(err)
	consuming, err := consumer.Consume(func(m jetstream.Msg) { handle(natsParcel(m.Headers(), m.Data())) }, jetstream.PullMaxBytes(prefetchBytes))
	b.rig.must(err)
	return consuming.Stop
}

func (b *jetStream) openInbox(handle func(parcel)) string {
	inbox := b.conn.NewInbox()
	_, err := b.conn.Subscribe(inbox, func(m *nats.Msg) { handle(natsParcel(m.Header, m.Data)) })
	b.rig.must(err)
	return inbox
}

func natsParcel(h nats.Header, body []byte) parcel {
	intact := hasUsualHeaders(func(name, value string) bool { return h.Get(name) == value })
	return parcel{h.Get(headerID), h.Get(headerCorrelation), h.Get(headerReplyTo), body, intact}
}
