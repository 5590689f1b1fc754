// Command relay is the benchmark's baseline: the least that moves messages safely and fast with the client libraries.
//
//	relay FROM-URL FROM-QUEUE TO-URL TO-QUEUE
//
// It keeps a window of 1,024 in flight, coalesces writes, and settles only what the destination has confirmed,
// cumulatively where the source allows. From a stream or a topic into a stream it deduplicates.
// It copies the id and text headers, and has no mapping, retries, dead letters or metrics.
package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/tools/bench/coalesce"
)

const (
	window   = 1024
	ackEvery = 128
	headerID = "Message-Id"
)

// delivery is a message from one of the brokers.
type delivery struct {
	queued *amqp.Delivery
	stored jetstream.Msg
	logged *kgo.Record
}

var (
	inFlight  = make(chan delivery, window)
	confirmed = make(chan struct{}, 2*window) // all the brokers confirm in order

	rabbitSource atomic.Pointer[amqp.Connection]
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: relay FROM-URL FROM-QUEUE TO-URL TO-QUEUE")
	}
	debug.SetGCPercent(400)
	from, _, _ := strings.Cut(os.Args[1], ":")
	to, _, _ := strings.Cut(os.Args[3], ":")
	read := map[string]func(url, queue string, forward func(delivery)){"amqp": readRabbitMQ, "nats": readNATS, "kafka": readKafka}[from]
	open := map[string]func(url, queue string) func(delivery) error{"amqp": openRabbitMQ, "nats": openNATS, "kafka": openKafka}[to]
	publish := open(os.Args[3], os.Args[4])
	go read(os.Args[1], os.Args[2], func(d delivery) {
		inFlight <- d
		check(publish(d))
	})
	settle()
	if queueConn := rabbitSource.Load(); queueConn != nil {
		check(queueConn.Close()) // after the last acknowledgment, or the broker would requeue those messages
	}
}

// settle returns after SIGTERM, once nothing is in flight.
func settle() {
	stop, stopping := make(chan os.Signal, 1), false
	signal.Notify(stop, syscall.SIGTERM)
	for owed := 0; !stopping || len(inFlight) > 0; {
		select {
		case <-stop:
			stopping = true
			continue
		case <-confirmed:
			owed++
		}
		switch d := <-inFlight; {
		case d.stored != nil:
			check(d.stored.Ack()) // a work queue takes no cumulative acknowledgment
		case d.logged != nil:
			settledOffset.Store(d.logged.Offset + 1)
		case owed >= ackEvery || len(inFlight) == 0:
			check(d.queued.Ack(true))
			owed = 0
		}
	}
}

func readRabbitMQ(url, queue string, forward func(delivery)) {
	rabbitSource.Store(must(coalesce.Dial(url)))
	channel := must(rabbitSource.Load().Channel())
	check(channel.Qos(window, 0, false))
	for d := range must(channel.Consume(queue, "", false, false, false, false, nil)) {
		forward(delivery{queued: &d})
	}
	if !rabbitSource.Load().IsClosed() {
		log.Fatal("the consumer has ended")
	}
}

func readNATS(url, stream string, forward func(delivery)) {
	js := must(jetstream.New(must(nats.Connect(url))))
	consumer := must(js.CreateConsumer(context.Background(), stream, jetstream.ConsumerConfig{Durable: "relay", MaxAckPending: -1}))
	must(consumer.Consume(func(m jetstream.Msg) { forward(delivery{stored: m}) }, jetstream.PullMaxMessages(window)))
}

func openRabbitMQ(url, queue string) func(delivery) error {
	channel := must(must(coalesce.Dial(url)).Channel())
	check(channel.Confirm(false))
	confirmations := channel.NotifyPublish(make(chan amqp.Confirmation, 2*window))
	go func() {
		for (<-confirmations).Ack {
			confirmed <- struct{}{}
		}
		log.Fatal("RabbitMQ refused a message")
	}()
	headers := amqp.Table{}
	return func(d delivery) error {
		p := amqp.Publishing{DeliveryMode: amqp.Persistent}
		switch {
		case d.queued != nil:
			p.MessageId, p.Headers, p.Body = d.queued.MessageId, d.queued.Headers, d.queued.Body
		case d.logged != nil:
			clear(headers)
			for _, h := range d.logged.Headers {
				if h.Key == headerID {
					p.MessageId = string(h.Value)
				} else {
					headers[h.Key] = string(h.Value)
				}
			}
			p.Headers, p.Body = headers, d.logged.Value
		default:
			clear(headers)
			for name, values := range d.stored.Headers() {
				if name == headerID {
					p.MessageId = values[0]
				} else {
					headers[name] = values[0]
				}
			}
			p.Headers, p.Body = headers, d.stored.Data()
		}
		return channel.Publish("", queue, true, false, p)
	}
}

// openNATS does without the library's futures, which cost a timer and a JSON decoding each.
func openNATS(url, subject string) func(delivery) error {
	conn := must(nats.Connect(url))
	inbox := conn.NewInbox()
	must(conn.Subscribe(inbox, func(answer *nats.Msg) {
		if !bytes.HasPrefix(answer.Data, []byte(`{"stream"`)) {
			log.Fatalf("JetStream refused a message: %s", answer.Data)
		}
		confirmed <- struct{}{}
	}))
	headers := nats.Header{}
	return func(d delivery) error {
		m := nats.Msg{Subject: subject, Reply: inbox}
		switch {
		case d.stored != nil:
			m.Header, m.Data = d.stored.Headers(), d.stored.Data()
			m.Header.Set(jetstream.MsgIDHeader, strconv.FormatUint(must(d.stored.Metadata()).Sequence.Stream, 10))
		case d.logged != nil:
			clear(headers)
			headers.Set(jetstream.MsgIDHeader, strconv.FormatInt(d.logged.Offset, 10))
			for _, h := range d.logged.Headers {
				headers.Set(h.Key, string(h.Value))
			}
			m.Header, m.Data = headers, d.logged.Value
		default:
			clear(headers)
			headers.Set(headerID, d.queued.MessageId)
			for name, value := range d.queued.Headers {
				text, _ := value.(string)
				headers.Set(name, text)
			}
			m.Header, m.Data = headers, d.queued.Body
		}
		return conn.PublishMsg(&m)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
