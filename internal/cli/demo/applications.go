package demo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// An appMessage is as much of a message as the demo's applications care about.
type appMessage struct {
	body, label, tenant, replyTo string
}

// An application uses one system's own client, and knows nothing of the bridge.
// One goroutine at a time may receive from each queue.
type application interface {
	// send returns once its system has taken the message.
	send(ctx context.Context, queue string, n appMessage) error
	receive(ctx context.Context, queue string) (appMessage, error)
}

// eventually returns the last error of check if ctx ends before it succeeds.
func eventually(ctx context.Context, check func() error) error {
	for {
		if err := check(); err == nil || !wait.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

type natsApplication struct {
	js        jetstream.JetStream
	consumers sync.Map // of jetstream.Consumer, by subject
}

func (d *Demo) connectNATS(hostPort string) (application, error) {
	conn, err := nats.Connect("nats://"+hostPort, nats.Timeout(time.Minute))
	if err != nil {
		return nil, fmt.Errorf("connect to the embedded NATS: %w", err)
	}
	d.onClose(conn.Close)
	js, err := jetstream.New(conn)
	return &natsApplication{js: js}, err
}

func (a *natsApplication) send(ctx context.Context, subject string, n appMessage) error {
	m := &nats.Msg{Subject: subject, Data: []byte(n.body), Header: nats.Header{}}
	for name, value := range map[string]string{"Label": n.label, "tenant": n.tenant} {
		if value != "" {
			m.Header.Set(name, value)
		}
	}
	_, err := a.js.PublishMsg(ctx, m)
	return err
}

func (a *natsApplication) consumer(ctx context.Context, subject string) (jetstream.Consumer, error) {
	if known, ok := a.consumers.Load(subject); ok {
		return known.(jetstream.Consumer), nil
	}
	stream, err := a.js.StreamNameBySubject(ctx, subject)
	if err != nil {
		return nil, err
	}
	consumer, err := a.js.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: "application", FilterSubject: subject})
	if err == nil {
		a.consumers.Store(subject, consumer)
	}
	return consumer, err
}

func (a *natsApplication) receive(ctx context.Context, subject string) (appMessage, error) {
	consumer, err := a.consumer(ctx, subject)
	if err != nil {
		return appMessage{}, err
	}
	for {
		m, err := consumer.Next(jetstream.FetchContext(ctx))
		if errors.Is(err, nats.ErrTimeout) && ctx.Err() == nil {
			continue
		} else if err != nil {
			return appMessage{}, err
		}
		h := m.Headers()
		return appMessage{body: string(m.Data()), label: h.Get("Label"), tenant: h.Get("tenant"), replyTo: h.Get("Reply-To")}, m.Ack()
	}
}

type rabbitApplication struct {
	url        connectors.URL
	conn       *amqp.Connection
	channel    *amqp.Channel
	prefix     string   // of every queue that the demo uses
	queues     []string // to delete at the end
	deliveries sync.Map // of <-chan amqp.Delivery, by queue
}

func connectRabbit(url connectors.URL, prefix string) (*rabbitApplication, error) {
	a := &rabbitApplication{url: url, prefix: prefix}
	if err := a.connect(); err != nil {
		return nil, fmt.Errorf("connect to RabbitMQ at %s: %w", url, err)
	}
	return a, nil
}

func (a *rabbitApplication) connect() (err error) {
	if _, err := amqp.ParseURI(string(a.url)); err != nil {
		return errors.New("the URL is not valid") // the library's own words may quote the password
	}
	if a.conn, err = amqp.DialConfig(string(a.url), amqp.Config{Dial: amqp.DefaultDial(10 * time.Second)}); err != nil {
		return err
	}
	if a.channel, err = a.conn.Channel(); err == nil {
		err = a.channel.Confirm(false)
	}
	if err != nil {
		_ = a.conn.Close()
	}
	return err
}

// close deletes the demo's queues, on a new connection in case the old one has failed.
func (a *rabbitApplication) close() error {
	_ = a.conn.Close()
	err := a.connect()
	if err == nil {
		defer a.conn.Close()
	}
	for _, queue := range a.queues {
		if err == nil && strings.HasPrefix(queue, a.prefix) {
			_, err = a.channel.QueueDelete(queue, false, false, false)
		}
	}
	if err != nil {
		return fmt.Errorf("delete the queues %s* from RabbitMQ: %w", a.prefix, err)
	}
	return nil
}

func (a *rabbitApplication) send(ctx context.Context, queue string, n appMessage) error {
	m := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(n.body), Type: n.label}
	if n.tenant != "" {
		m.Headers = amqp.Table{"tenant": n.tenant}
	}
	confirmation, err := a.channel.PublishWithDeferredConfirmWithContext(ctx, "", a.prefix+queue, false, false, m)
	if err != nil {
		return err
	}
	stored, err := confirmation.WaitContext(ctx)
	if err == nil && !stored {
		err = errors.New("RabbitMQ refused the message")
	}
	return err
}

func (a *rabbitApplication) receive(ctx context.Context, queue string) (appMessage, error) {
	deliveries, ok := a.deliveries.Load(queue)
	if !ok {
		var err error
		if deliveries, err = a.channel.Consume(a.prefix+queue, "", true, false, false, false, nil); err != nil {
			return appMessage{}, err
		}
		a.deliveries.Store(queue, deliveries)
	}
	select {
	case d, open := <-deliveries.(<-chan amqp.Delivery):
		if !open {
			return appMessage{}, errors.New("RabbitMQ closed the channel")
		}
		tenant, _ := d.Headers["tenant"].(string)
		return appMessage{body: string(d.Body), label: d.Type, tenant: tenant}, nil
	case <-ctx.Done():
		return appMessage{}, ctx.Err()
	}
}
