package integration

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestReceiveLeavesTheOtherMessagesUndelivered(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, address string }{{"rabbitmq", "orders"}, {"amqp1", "/queues/orders"}} {
		t.Run(c.kind, func(t *testing.T) {
			t.Parallel()
			v := testbroker.NewVHost(t)
			v.Declare("orders", amqp.Table{"x-queue-type": "quorum"})
			sendRabbitNumbers(v, "orders", 1, 20)
			s := newSite(t, "systems: {a: {kind: %s, url: %q}}\nqueues: {orders: {home: a, addresses: {a: %s}}}\n", c.kind, v.URL, c.address)
			s.mustRun("receive", "orders")
			s.mustRun("receive", "orders", "--count", "7")
			for i, d := range v.Take("orders", 12) {
				if n := numberIn(t, d.Body); n != 9+i || d.Redelivered {
					t.Errorf("message %d is %d, redelivered: %t", 9+i, n, d.Redelivered)
				}
			}
		})
	}
	t.Run("nats", func(t *testing.T) {
		t.Parallel()
		server := testbroker.StartNATS(t)
		_, js := server.Connect()
		stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Retention: jetstream.WorkQueuePolicy})
		noError(t, err)
		workers, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "workers", MaxDeliver: 1})
		noError(t, err)
		sendNATSNumbers(t, js, "orders", 1, 20)
		s := newSite(t, "systems: {a: {kind: nats, url: %q}}\nqueues: {orders: {home: a}}\n", server.URL)
		for range 5 {
			s.mustRun("receive", "orders")
		}
		s.mustRun("receive", "orders", "--count", "7")
		info, err := workers.Info(t.Context())
		noError(t, err)
		if info.Delivered.Consumer != 12 || info.NumPending != 8 {
			t.Errorf("taking 12 messages used %d deliveries, and left %d messages", info.Delivered.Consumer, info.NumPending)
		}
	})
}

func TestLookingDeletesNoAutoDeleteQueue(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	_, err := v.Channel().QueueDeclare("orders", true, true, false, false, nil)
	noError(t, err)
	sendRabbitNumbers(v, "orders", 1, 3)
	s := newSite(t, "systems: {a: {kind: rabbitmq, url: %q}}\nqueues: {orders: {home: a}}\n", v.URL)
	s.mustRun("check", "--connect")
	s.mustRun("browse", "orders")
	s.mustRun("receive", "orders")
	wantNumbers(t, takeRabbitNumbers(t, v, "orders", 2), 2, 3)
}

func TestReceiveReadsAQueueWithASingleActiveConsumer(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	v.Declare("orders", amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	v.Publish("orders", amqp.Publishing{Body: []byte("first")})
	s := newSite(t, "systems: {a: {kind: rabbitmq, url: %q}}\nqueues: {orders: {home: a}}\n", v.URL)
	wantBodies(t, s.mustRun("receive", "orders", "--json"), "first")
}
