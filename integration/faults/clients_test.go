package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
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

	// read visits the first n messages in order.
	read(ctx context.Context, n int, visit func(letter)) error

	close()
}

type rabbitClient struct {
	url, queue string
	conn       *amqp.Connection
	channel    *amqp.Channel
}

func (c *rabbitClient) connect() (err error) {
	if c.channel != nil && !c.channel.IsClosed() {
		return nil
	}
	c.close()
	if c.conn, err = amqp.Dial(c.url); err != nil {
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
	queue, err := c.channel.QueueDeclarePassive(c.queue, true, false, false, false, nil)
	return queue.Messages, err
}

func (c *rabbitClient) read(ctx context.Context, n int, visit func(letter)) error {
	const prefetch = 2000
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := c.channel.ConsumeWithContext(ctx, c.queue, "", false, false, false, false, nil)
	for i := 1; i <= n && err == nil; i++ {
		d, open := <-deliveries
		if !open {
			return fmt.Errorf("the deliveries ended after %d of %d", i-1, n)
		}
		header, _ := d.Headers[headerName].(string)
		bridgeID, _ := d.Headers["Qbridge-Id"].(string)
		visit(letter{id: d.MessageId, header: header, body: d.Body, bridgeID: bridgeID})
		if i%(prefetch/4) == 0 {
			err = d.Ack(true)
		}
	}
	return err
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

// read asks for each message by its position. A consumer would have state of its own to lose while a cluster that has
// just been through faults elects its leaders.
func (c *natsClient) read(ctx context.Context, n int, visit func(letter)) error {
	stream, err := c.js.Stream(ctx, c.name)
	if err != nil {
		return err
	}
	const atOnce = 64
	state := stream.CachedInfo().State
	for first := state.FirstSeq; n > 0; first += atOnce {
		if first > state.LastSeq {
			return fmt.Errorf("the stream ends %d messages short of its own count", n)
		}
		var stored [atOnce]*jetstream.RawStreamMsg
		var group errgroup.Group
		for i := range min(atOnce, state.LastSeq-first+1) {
			group.Go(func() (err error) {
				stored[i], err = storedAt(ctx, stream, first+i)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		for _, m := range stored {
			if m != nil && n > 0 {
				visit(letter{id: m.Header.Get("Message-Id"), header: m.Header.Get(headerName), body: m.Data, bridgeID: m.Header.Get("Qbridge-Id")})
				n--
			}
		}
	}
	return nil
}

// storedAt returns nil for a position that holds no message, and asks again until the stream answers.
func storedAt(ctx context.Context, stream jetstream.Stream, position uint64) (*jetstream.RawStreamMsg, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, confirmPatience)
		m, err := stream.GetMsg(limited, position)
		cancel()
		switch {
		case err == nil, errors.Is(err, jetstream.ErrMsgNotFound):
			return m, nil
		case ctx.Err() != nil:
			return nil, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
