package integration

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A copy that has been requeued is what a quorum queue delivers once it has forgotten an ack.
func TestAtMostOnceDropsWhatIsRedeliveredAfterItsAck(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: cloud, foreign_in: [bare], delivery: at-most-once}\n")
	c.rabbit.Declare("orders", nil)
	c.mustRun("provision")
	c.start()
	first, second, nameless := amqp.Publishing{MessageId: "a", Body: []byte("1")}, amqp.Publishing{MessageId: "b", Body: []byte("2")}, amqp.Publishing{Body: []byte("3")}
	c.rabbit.Publish("orders", first, nameless)
	c.awaitDelivered(2, "orders")

	c.mustRun("pause", "orders")
	c.rabbit.Publish("orders", first, second, nameless)
	other := c.rabbit.Channel()
	for range 3 {
		if _, found, err := other.Get("orders", false); !found {
			t.Fatalf("the stand-in is empty: %v", err)
		}
	}
	noError(t, other.Close())
	c.mustRun("resume", "orders")
	if got := storedNumbers(t, c.js, "orders", 4); !slices.Equal(got, []int{1, 3, 2, 3}) {
		t.Errorf("the home holds %v", got)
	}
}
