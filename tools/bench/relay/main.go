// Command relay is the benchmark's baseline: the least that moves messages safely and fast with the client libraries.
//
//	relay FROM-URL FROM-QUEUE TO-URL TO-QUEUE
//
// It keeps a window of 1,024 in flight, coalesces writes, and settles only what the destination has confirmed,
// cumulatively where the source allows. Between streams it deduplicates. It copies the id and text headers, and has no
// mapping, retries, dead letters or metrics.
package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/tools/bench/coalesce"
)

const (
	window   = 1024
	ackEvery = 128
	headerID = "Message-Id"
)

// delivery is a message from either broker.
type delivery struct {
	queued *amqp.Delivery
	stored jetstream.Msg
}

var (
	inFlight  = make(chan delivery, window)
	confirmed = make(chan struct{}, 2*window) // both brokers confirm in order
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: relay FROM-URL FROM-QUEUE TO-URL TO-QUEUE")
	}
	debug.SetGCPercent(400)
	read, open := readRabbitMQ, openRabbitMQ
	if strings.HasPrefix(os.Args[1], "nats:") {
		read = readNATS
	}
	if strings.HasPrefix(os.Args[3], "nats:") {
		open = openNATS
	}
	publish := open(os.Args[3], os.Args[4])
	go read(os.Args[1], os.Args[2], func(d delivery) {
		inFlight <- d
		check(publish(d))
	})
	settle()
}

func settle() {
	for owed := 1; ; owed++ {
		<-confirmed
		switch d := <-inFlight; {
		case d.stored != nil:
			check(d.stored.Ack()) // a work queue takes no cumulative acknowledgment
		case owed >= ackEvery || len(inFlight) == 0:
			check(d.queued.Ack(true))
			owed = 0
		}
	}
}

func readRabbitMQ(url, queue string, forward func(delivery)) {
	channel := must(must(coalesce.Dial(url)).Channel())
	check(channel.Qos(window, 0, false))
	for d := range must(channel.Consume(queue, "", false, false, false, false, nil)) {
		forward(delivery{queued: &d})
	}
	log.Fatal("the consumer has ended")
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
		if d.queued != nil {
			p.MessageId, p.Headers, p.Body = d.queued.MessageId, d.queued.Headers, d.queued.Body
		} else {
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
		if d.stored != nil {
			m.Header, m.Data = d.stored.Headers(), d.stored.Data()
			m.Header.Set(jetstream.MsgIDHeader, strconv.FormatUint(must(d.stored.Metadata()).Sequence.Stream, 10))
		} else {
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
