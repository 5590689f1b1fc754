package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func delayInto(queue string) amqp.Table {
	return amqp.Table{"x-message-ttl": int32(7_200_000), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func TestAcceptingADelayQueueStillChecksForConsumers(t *testing.T) {
	t.Parallel()
	for _, system := range []string{"legacy", "bare"} { // with the management API, and without
		c := newCutover(t, "\n  orders: {home: "+system+"}\n  orders.retry: {home: "+system+"}\n  mail: {home: "+system+"}\n")
		c.rabbit.Declare("orders", nil)
		c.rabbit.Declare("orders.retry", delayInto("orders"))
		c.rabbit.Declare("outbox", nil)
		c.rabbit.Declare("mail", delayInto("outbox"))
		_, err := c.rabbit.Channel().Consume("orders", "", false, false, false, false, nil)
		noError(t, err)
		plan := func(args ...string) []string {
			return append([]string{"move", "--to", "cloud", "--provision", "--dry-run"}, args...)
		}
		c.run(plan("orders.retry")...).want(1, "it is a delay queue", "--accept-changes")
		c.run(plan("orders.retry", "--accept-changes")...).want(0)
		c.run(plan("orders*", "--accept-changes")...).want(1, "cannot move orders: it still has consumers")
		c.run(plan("orders*", "--force")...).want(0)
		if out := c.run(plan("mail")...).want(1, "it may be a delay queue").stderr; strings.Contains(out, "no consumer by design") {
			t.Errorf("a doubt is taken for a fact:\n%s", out)
		}
	}
}

func TestAQueueWhoseConsumersLeaveIsNoDelayQueue(t *testing.T) {
	t.Parallel()
	s, legacy, _ := newRabbitPair(t, false, "\n  calls.retry: {home: legacy}\n")
	legacy.Declare("calls.retry", delayInto("calls"))
	consumer := legacy.Channel()
	_, err := consumer.Consume("calls.retry", "", false, false, false, false, nil)
	noError(t, err)
	s.start()
	move := s.background("move", "calls.retry", "--to", "fresh", "--provision", "--wait")
	move.awaitLog("waiting for the consumers of calls.retry", 1)
	noError(t, consumer.Close())
	move.wait().want(0)
}
