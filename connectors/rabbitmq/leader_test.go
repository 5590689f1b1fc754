package rabbitmq

import (
	"context"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestQuorumQueuesOnATroubledNode(t *testing.T) {
	t.Parallel()
	node := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{Release: testbroker.Release(*release)})
	arguments := amqp.Table{argumentType: quorum, argumentDeliveryLimit: 3}

	t.Run("no leader", func(t *testing.T) {
		c, sick := standInOn(t, node.VHost, arguments)
		_, healthy := standInOn(t, node.VHost, arguments)
		c.send(numbered(sick, 1, 3, 0)...)
		s := c.source(healthy)
		restore := node.StopLeader(sick.Queue)
		for n := 1; n <= 3; n++ {
			_, err := c.OpenSource(c.ctx, sick, connectors.SourceOptions{})
			wantError(t, err, connectors.ErrUnavailable, "no leader")
			c.send(numbered(healthy, n, n, 0)...)
			c.expect(s, n, n, ample)
		}
		c.standIn(sick.Queue).dead.known = 1 // as after the death of the node that it was read through
		brief, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		if info, err := c.Inspect(brief, sick); err == nil && info.Ready == 0 {
			t.Errorf("with no leader it looks empty: %+v", info)
		}
		c.standIn(sick.Queue).dead.known = 0
		restore()
		testbroker.Eventually(t, func() error {
			s, err := c.OpenSource(c.ctx, sick, connectors.SourceOptions{})
			if err == nil {
				c.expect(s, 1, 3, ample)
			}
			return err
		})
	})

	t.Run("an open source says while it has no leader", func(t *testing.T) {
		c, queue := standInOn(t, node.VHost, arguments)
		var reason string
		s, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{OnBlocked: func(why string) { reason = why }})
		must(t, err)
		c.send(numbered(queue, 1, 1, 0)...)
		c.expect(s, 1, 1, ample)
		awaitGrown(t, s.(*source))
		awaitReason := func(want string) {
			testbroker.Eventually(t, func() error {
				must(t, s.(connectors.Rechecker).Recheck(c.ctx))
				if reason != want {
					return fmt.Errorf("the source is blocked by %q", reason)
				}
				return nil
			})
		}
		restore := node.StopLeader(queue.Queue)
		awaitReason(fmt.Sprintf("queue %q has no leader, or has lost its majority", queue.Queue))
		restore()
		awaitReason("")
		c.send(numbered(queue, 2, 2, 0)...)
		c.expect(s, 2, 2, ample)
	})

	t.Run("a close with no leader is not clean", func(t *testing.T) {
		c, queue := standInOn(t, node.VHost, arguments)
		c.send(numbered(queue, 1, 2, 0)...)
		s, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{ConfirmSettle: true})
		must(t, err)
		c.expect(s, 1, 2, ample)
		defer node.StopLeader(queue.Queue)()
		wantError(t, s.Close(c.ctx), nil, "does not answer")
	})

	t.Run("looking at a slow leader takes no message", func(t *testing.T) {
		c, queue := standInOn(t, node.VHost, arguments)
		c.send(numbered(queue, 1, 1, 0)...)
		node.StallLeader(queue.Queue, 3*time.Second)
		info, err := c.Inspect(c.ctx, queue)
		if err != nil || info.Ready == 0 {
			t.Errorf("it counts %d messages, with error %v", info.Ready, err)
		}
		if node.Take(queue.Queue, 1)[0].Redelivered {
			t.Error("the message was taken and requeued")
		}
	})

	t.Run("an ack that the broker repeats settles no later message", func(t *testing.T) {
		const held, total = 8, 12
		c, queue := standInOn(t, node.VHost, arguments)
		c.send(numbered(queue, 1, total, 0)...)
		s := c.source(queue)
		c.hold(s, held, connectors.Demand{Bytes: 1 << 20, Window: held, WindowBytes: 64 << 20})
		if s.main.channel.Conn().Release() < 4 {
			t.Skip("each consumer has a tag of its own")
		}
		repeat := node.RepeatSettlement(queue.Queue, held)
		_, _, _, err := s.take(one) // so that the acks are sent while the consumer is cancelled
		must(t, err)
		must(t, s.Settle(c.ctx, held))
		c.hold(s, 1, one)
		repeat()
		must(t, s.Close(c.ctx))
		c.expect(c.source(queue), held+1, total, ample)
	})

	t.Run("consumer timeout", func(t *testing.T) {
		const total = 20
		node.Eval("application:set_env(rabbit, consumer_timeout, 3000), application:set_env(rabbit, channel_tick_interval, 100)")
		c, queue := standInOn(t, node.VHost, arguments)
		c.send(numbered(queue, 1, total, 0)...)
		for range 2 {
			s := c.source(queue)
			c.hold(s, total, ample)
			_, err := s.Receive(c.ctx, ample)
			wantError(t, err, nil, "time")
			_ = s.Close(c.ctx)
		}
		var s connectors.Source
		testbroker.Eventually(t, func() (err error) { // a slow machine may meet the timeout while it moves them
			s = c.source(queue)
			if _, err = s.Receive(c.ctx, one); err != nil {
				_ = s.Close(c.ctx)
			}
			return err
		})
		time.Sleep(3500 * time.Millisecond)
		if testbroker.Release(*release) == testbroker.RabbitMQ3 { // no queue is exempt before 3.12, but this one has no delivery limit
			_ = s.Close(c.ctx)
			node.Eval("application:unset_env(rabbit, consumer_timeout)")
			c.expect(c.source(queue), 1, total, ample)
			return
		}
		must(t, s.Settle(c.ctx, 1))
		c.expect(s, 2, total, ample)
	})
}

func TestWhichConsumersAreTakenForDead(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	down := testbroker.NewProxy(t, v.Addr)
	down.Down()
	healthy, degraded := open(t, &settings{URL: urls(v.URL)}), open(t, &settings{URL: urls(v.URL, down.URL(v.URL))})
	for name, test := range map[string]struct {
		on     *client
		before deadConsumers
		waited time.Duration
		now    amqp.Queue
		dead   bool
	}{
		"lost with their node":          {degraded, deadConsumers{lost: 2}, deadAfter, amqp.Queue{Consumers: 2}, true},
		"lost just now":                 {degraded, deadConsumers{lost: 2}, 0, amqp.Queue{Consumers: 2}, false},
		"more than were lost":           {degraded, deadConsumers{lost: 1}, deadAfter, amqp.Queue{Consumers: 2}, false},
		"lost with a connection":        {healthy, deadConsumers{lost: 1}, deadAfter, amqp.Queue{Consumers: 1}, false},
		"lost behind a load balancer":   {healthy, deadConsumers{lost: 1}, 4 * defaultHeartbeat, amqp.Queue{Consumers: 1}, true},
		"idle while a node is down":     {degraded, deadConsumers{ready: 5}, deadAfter, amqp.Queue{Consumers: 1, Messages: 5}, true},
		"at work while a node is down":  {degraded, deadConsumers{ready: 5}, deadAfter, amqp.Queue{Consumers: 1, Messages: 4}, false},
		"idle while all nodes are well": {healthy, deadConsumers{ready: 5}, time.Hour, amqp.Queue{Consumers: 1, Messages: 5}, false},
	} {
		q := test.on.standIn(name)
		q.dead = test.before
		q.dead.since = time.Now().Add(-test.waited)
		if dead := test.on.allDead(test.on.ctx, q, test.now); dead != test.dead || q.hasOthers(test.now.Consumers, 0) == dead {
			t.Errorf("%s: dead = %v, with %+v", name, dead, q.dead)
		}
	}
}

// awaitGrown waits until a source has replaced its first consumer. RabbitMQ fails a consume that meets the leader's end.
func awaitGrown(t *testing.T, s *source) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.main.consumer.prefetch <= 1 || s.main.resizing != nil {
			return fmt.Errorf("the consumer's prefetch is %d", s.main.consumer.prefetch)
		}
		return nil
	})
}
