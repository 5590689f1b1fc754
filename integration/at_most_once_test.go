package integration

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A copy that has been requeued is what a queue delivers once it has forgotten an ack.
func TestAtMostOnceDropsWhatIsRedeliveredAfterItsAck(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{"rabbitmq", "classic"}, {"rabbitmq", "quorum"}, {"amqp1", "classic"}, {"amqp1", "quorum"}} {
		t.Run(c[0]+" "+c[1], func(t *testing.T) {
			t.Parallel()
			legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
			_, js := cloud.Connect()
			createStream(t, js, "orders", "orders")
			legacy.Declare("orders", amqp.Table{"x-queue-type": c[1]})
			s := newSite(t, `
systems:
  legacy: {kind: %s, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], delivery: at-most-once}
`, c[0], legacy.URL, cloud.URL)
			bridge := s.start()
			named, nameless := amqp.Publishing{MessageId: "a", Body: []byte("1")}, amqp.Publishing{Body: []byte("2")}
			legacy.Publish("orders", named, nameless)
			s.awaitSettled("orders", 2, 0)
			s.mustRun("pause", "orders")
			s.awaitState("orders", "paused", "")
			bridge.kill()

			legacy.Publish("orders", named, nameless, amqp.Publishing{MessageId: "b", Body: []byte("3")}, amqp.Publishing{Body: []byte("4")})
			other := legacy.Channel()
			for range 4 {
				if _, found, err := other.Get("orders", false); !found {
					t.Fatalf("the stand-in is empty: %v", err)
				}
			}
			noError(t, other.Close())
			legacy.Publish("orders", nameless)
			bridge.restart()
			s.mustRun("resume", "orders")
			s.awaitPipe("orders", func(p pipeStatus) bool { return p.Taken == 5 && p.InFlight == 0 })
			if got := slices.Sorted(slices.Values(storedNumbers(t, js, "orders", 5))); !slices.Equal(got, []int{1, 2, 2, 3, 4}) {
				t.Errorf("the home holds %v", got)
			}
		})
	}
}
