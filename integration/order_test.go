package integration

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestCleanRestartsRepeatAndReorderNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			const total = 10_000
			r := newTwoRabbits(t, "queues:\n  orders: {home: far, foreign_in: [near], window: 200}")
			r.near.Declare("orders", amqp.Table{"x-queue-type": kind})
			r.far.Declare("orders", nil)
			sendRabbitNumbers(r.near, "orders", 1, total)
			r.proxy.Delay(20 * time.Millisecond) // so that each stop finds messages in flight
			bridge := r.start()
			for range 5 {
				r.awaitPipe("orders", func(p pipeStatus) bool { return p.Delivered > 0 || r.far.Inspect("orders").Messages >= total })
				bridge.restart()
			}
			r.proxy.Heal()
			wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", total), 1, total)
			bridge.stop()
			awaitRabbitDepth(t, r.near, "orders", 0)
			awaitRabbitDepth(t, r.far, "orders", 0)
		})
	}
}

func TestAKilledBridgeKeepsAStreamsOrder(t *testing.T) {
	t.Parallel()
	for name, awaitsAckWait := range map[string]bool{"before the ack wait": false, "after the ack wait": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := testbroker.StartNATS(t)
			_, js := cloud.Connect()
			r := newTwoRabbits(t, fmt.Sprintf(`  cloud: {kind: nats, url: %q}
queues:
  orders: {home: far, foreign_in: [cloud], window: 10, addresses: {cloud: {subject: orders, consumer: reader}}}`, cloud.URL))
			const shortAckWait = 500 * time.Millisecond
			ackWait := testbroker.Patience * 2
			if awaitsAckWait {
				ackWait = shortAckWait
			}
			consumer, err := createStream(t, js, "ORDERS", "orders").CreateConsumer(t.Context(),
				jetstream.ConsumerConfig{Durable: "reader", AckWait: ackWait})
			noError(t, err)
			sendNATSNumbers(t, js, "orders", 1, 100)
			r.far.Declare("orders", rabbitHolding(0))
			bridge := r.start()
			r.awaitState("orders", "waiting", "full")
			testbroker.Eventually(t, func() error {
				info, err := consumer.Info(t.Context())
				if err == nil && info.NumAckPending == 0 {
					err = errors.New("nothing is unsettled")
				}
				return err
			})
			bridge.kill()
			if awaitsAckWait {
				time.Sleep(2 * shortAckWait) // the server shows nothing until someone pulls
			}

			r.far.Delete("orders")
			r.far.Declare("orders", nil)
			bridge.restart()
			wantNumbers(t, firstArrivals(takeRabbitThrough(t, r.far, "orders", 100)), 1, 100)
		})
	}
}
