package faults

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const (
	headerName = "Checked"

	// confirmPatience is how long a producer waits before it leaves a message in doubt.
	confirmPatience = 5 * time.Second
)

// client is a native application's view of one queue. It goes straight to the broker, and one goroutine uses it.
type client interface {
	// send publishes each letter once, and reports which of them the broker confirmed. With an error, it sent none.
	send(ctx context.Context, letters []letter) (confirmed []bool, err error)

	// depth counts the messages in the queue. On RabbitMQ it leaves out those that a consumer holds.
	depth(ctx context.Context) (int, error)

	// unconsumed is depth, less what a stream keeps although its consumer has acknowledged it.
	unconsumed(ctx context.Context) (int, error)

	// consume visits each message and then acknowledges it, until it fails or ctx ends.
	consume(ctx context.Context, prefetch int, visit func(arrival)) error

	// purge destroys what the queue holds.
	purge(ctx context.Context) error

	close()
}

type rabbitClient struct {
	urls    []string // tried in turn
	queue   string
	conn    *amqp.Connection
	channel *amqp.Channel
}

func (c *rabbitClient) connect() (err error) {
	if c.channel != nil && !c.channel.IsClosed() {
		return nil
	}
	c.close()
	for _, url := range c.urls {
		if c.conn, err = amqp.Dial(url); err == nil {
			break
		}
	}
	if err != nil {
		c.conn = nil
		return err
	}
	channel, err := c.conn.Channel()
	if err != nil {
		return err
	}
	// A broker that is starting confirms, and drops, what is sent to a queue that it has not yet recovered.
	if _, err := channel.QueueDeclarePassive(c.queue, true, false, false, false, nil); err != nil {
		return err
	}
	c.channel = channel
	return channel.Confirm(false)
}

func (c *rabbitClient) close() {
	if c.conn != nil {
		_ = c.conn.CloseDeadline(time.Now().Add(time.Second))
	}
	c.conn, c.channel = nil, nil
}

func (c *rabbitClient) send(ctx context.Context, letters []letter) ([]bool, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	var answers []*amqp.DeferredConfirmation
	for _, l := range letters {
		answer, err := c.channel.PublishWithDeferredConfirm("", c.queue, false, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: l.id, Headers: amqp.Table{headerName: l.header}, Body: l.body,
		})
		if err != nil {
			break
		}
		answers = append(answers, answer)
	}
	confirmed := make([]bool, len(letters))
	for i, answer := range answers {
		confirmed[i], _ = answer.WaitContext(ctx)
	}
	return confirmed, nil
}

func (c *rabbitClient) depth(context.Context) (int, error) {
	if err := c.connect(); err != nil {
		return 0, err
	}
	queue, err := testbroker.InspectOn(c.channel, c.queue)
	return queue.Messages, err
}

func (c *rabbitClient) unconsumed(ctx context.Context) (int, error) { return c.depth(ctx) }

func (c *rabbitClient) purge(context.Context) error {
	if err := c.connect(); err != nil {
		return err
	}
	_, err := c.channel.QueuePurge(c.queue, false)
	return err
}

func (c *rabbitClient) consume(ctx context.Context, prefetch int, visit func(arrival)) error {
	if err := c.connect(); err != nil {
		return err
	}
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	// The end of ctx cancels the consumer. The deliveries end once those on their way have been read.
	deliveries, err := c.channel.ConsumeWithContext(ctx, c.queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		header, _ := d.Headers[headerName].(string)
		bridgeID, _ := d.Headers["Qbridge-Id"].(string)
		visit(arrival{letter: letter{id: d.MessageId, header: header, body: d.Body, bridgeID: bridgeID}, redelivered: d.Redelivered})
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return c.channel.Close() // unlike closing the connection, this waits for the acknowledgments to be handled
}

// natsClient's stream and subject have one name.
type natsClient struct {
	url, name string
	js        jetstream.JetStream
}

func (c *natsClient) connect() error {
	if c.js != nil && c.js.Conn().IsConnected() {
		return nil
	}
	c.close()
	conn, err := nats.Connect(c.url, nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	c.js, err = jetstream.New(conn, jetstream.WithPublishAsyncTimeout(confirmPatience))
	return err
}

func (c *natsClient) close() {
	if c.js != nil {
		c.js.Conn().Close()
	}
	c.js = nil
}

func (c *natsClient) send(ctx context.Context, letters []letter) ([]bool, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	var answers []jetstream.PubAckFuture
	for _, l := range letters {
		m := &nats.Msg{Subject: c.name, Header: nats.Header{"Message-Id": {l.id}, headerName: {l.header}}, Data: l.body}
		answer, err := c.js.PublishMsgAsync(m, jetstream.WithRetryAttempts(0))
		if err != nil {
			break
		}
		answers = append(answers, answer)
	}
	confirmed := make([]bool, len(letters))
	for i, answer := range answers {
		select {
		case ack := <-answer.Ok():
			confirmed[i] = ack.Sequence > 0
		case <-answer.Err():
		case <-ctx.Done():
		}
	}
	return confirmed, nil
}

func (c *natsClient) depth(ctx context.Context) (int, error) {
	if err := c.connect(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	stream, err := c.js.Stream(ctx, c.name)
	if err != nil {
		return 0, err
	}
	info := stream.CachedInfo()
	if info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "") {
		return 0, errors.New("the stream has no leader")
	}
	return int(info.State.Msgs), nil
}

func (c *natsClient) purge(ctx context.Context) error {
	if err := c.connect(); err != nil {
		return err
	}
	stream, err := c.js.Stream(ctx, c.name)
	if err != nil {
		return err
	}
	return stream.Purge(ctx)
}

const consumerName = "application"

// unconsumed counts what the application's consumer has yet to acknowledge.
func (c *natsClient) unconsumed(ctx context.Context) (int, error) {
	consumer, err := c.consumer(ctx)
	if err != nil {
		return 0, err
	}
	return int(consumer.CachedInfo().NumPending) + consumer.CachedInfo().NumAckPending, nil
}

func (c *natsClient) consumer(ctx context.Context) (jetstream.Consumer, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	consumer, err := c.js.Consumer(ctx, c.name, consumerName)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return c.js.CreateConsumer(ctx, c.name, jetstream.ConsumerConfig{Durable: consumerName, AckWait: 3 * time.Second})
	}
	return consumer, err
}

func (c *natsClient) consume(ctx context.Context, prefetch int, visit func(arrival)) error {
	consumer, err := c.consumer(ctx)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		batch, err := consumer.Fetch(prefetch, jetstream.FetchMaxWait(300*time.Millisecond))
		if err != nil {
			return err
		}
		for m := range batch.Messages() {
			meta, err := m.Metadata()
			if err != nil {
				return err
			}
			header := m.Headers()
			visit(arrival{
				letter:   letter{id: header.Get("Message-Id"), header: header.Get(headerName), body: m.Data(), bridgeID: header.Get("Qbridge-Id")},
				position: meta.Sequence.Stream, storedAt: meta.Timestamp.UnixNano(),
			})
			if err := m.Ack(); err != nil {
				return err
			}
		}
		if err := batch.Error(); err != nil {
			return err
		}
	}
	return c.js.Conn().Flush()
}
