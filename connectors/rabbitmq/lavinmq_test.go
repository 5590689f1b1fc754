package rabbitmq

import (
	"errors"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func connectToLavinMQ(t *testing.T) (l *lavinMQ, plain, managed *client) {
	t.Helper()
	t.Parallel()
	l = imitateLavinMQ(t)
	return l, open(t, &settings{URL: urls(l.url)}), open(t, &settings{URL: urls(l.url), ManagementURL: connectors.URL(l.ManagementURL)})
}

func TestLavinMQConformance(t *testing.T) {
	t.Parallel()
	l := imitateLavinMQ(t)
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		return harness(t, l.addr, l.url, classic)
	})
}

func TestLavinMQSaysThatAQueueIsMissing(t *testing.T) {
	_, c, _ := connectToLavinMQ(t)
	_, err := c.lookUp(c.ctx, "absent")
	wantError(t, err, connectors.ErrNoQueue, "doesn't exists")
	wantError(t, c.call(c.ctx, func(ch *amqp.Channel) error { return consumer{}.subscribe(ch, "absent") }), connectors.ErrNoQueue, "not declared")

	c.probeArguments(c.ctx, &address{Queue: "absent"})
	_, err = c.lookUp(c.ctx, "absent")
	wantError(t, err, connectors.ErrNoQueue, "absent") // asking for its arguments has not created it
}

// Taken for unroutable, the message would be parked or dropped.
func TestAFullQueueOnLavinMQIsNotMissing(t *testing.T) {
	l, c, _ := connectToLavinMQ(t)
	l.Declare("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	l.Publish("full", amqp.Publishing{})
	must(t, l.Channel().QueueBind("full", "key", "amq.direct", false, nil))
	wantError(t, c.try(c.sink(), text(&address{Queue: "full"}, "waits"))[0], connectors.ErrFull, "full")
	wantError(t, c.try(c.sink(), text(resolved(t, &address{Exchange: "amq.direct", RoutingKey: "key"}), "waits"))[0], connectors.ErrPartial, "full")
}

func TestLavinMQLowOnDiskParksNothing(t *testing.T) {
	l, c, _ := connectToLavinMQ(t)
	to, s := c.queue(classic), c.sink()
	l.lowOnDisk.Store(true)
	wantError(t, c.try(s, text(to, "waits"))[0], connectors.ErrFull, "low on disk space")
	wantError(t, connectors.Probe(c.ctx, s, to), connectors.ErrFull, "low on disk space")
	l.lowOnDisk.Store(false)
	testbroker.Eventually(t, func() error { return connectors.Probe(c.ctx, s, to) })
	must(t, c.try(s, text(to, "waits"))[0])
	l.Take(to.Queue, 1)
}

func TestLavinMQGetsNoExpiryThatItRefuses(t *testing.T) {
	l, c, _ := connectToLavinMQ(t)
	to := c.queue(classic)
	soon, late := text(to, "soon"), text(to, "late")
	soon.Message.ExpiresAt, late.Message.ExpiresAt = time.Now().Add(24*24*time.Hour), time.Now().Add(25*24*time.Hour)
	c.send(soon, late)
	if got := l.Take(to.Queue, 2); got[0].Expiration == "" || got[1].Expiration != "" || late.Message.ExpiresAt.IsZero() {
		t.Errorf("the expirations are %q and %q, and the original's is %v", got[0].Expiration, got[1].Expiration, late.Message.ExpiresAt)
	}
}

func TestAnAutoDeleteQueueOnLavinMQOutlivesItsReader(t *testing.T) {
	l, plain, managed := connectToLavinMQ(t)
	for i, c := range []*client{plain, managed} {
		from := resolved(t, &address{Queue: fmt.Sprint("fleeting-", i), use: connectors.UseStandIn})
		_, err := l.Channel().QueueDeclare(from.Queue, true, true, false, false, nil)
		must(t, err)
		c.send(numbered(from, 1, 3, 0)...)
		for n := 1; n <= 3; n++ {
			s := c.source(from)
			c.expect(s, n, n, ample)
			must(t, s.Close(c.ctx))
		}
	}
}

func TestADeliveryLimitOnLavinMQIsSeen(t *testing.T) {
	l, _, c := connectToLavinMQ(t)
	l.Declare("limited", amqp.Table{argumentType: quorum, argumentDeliveryLimit: 2})
	l.Publish("limited", amqp.Publishing{})
	from := resolved(t, &address{Queue: "limited", use: connectors.UseStandIn})
	wantError(t, c.Scan(c.ctx, from, nil), errors.ErrUnsupported, "their delivery limit")
	for _, want := range []string{"", "it has used 1 of its 2 redeliveries"} {
		s := c.source(from)
		if got := c.hold(s, 1, ample)[0].NearLimit; got != want {
			t.Errorf("the warning is %q, want %q", got, want)
		}
		must(t, s.Close(c.ctx))
		testbroker.Eventually(t, func() error {
			if state := l.Inspect("limited"); state.Consumers > 0 {
				return errors.New("the consumer has yet to go")
			}
			return nil
		})
	}
}

func TestLookingAtQueuesOnLavinMQ(t *testing.T) {
	l, plain, managed := connectToLavinMQ(t)
	count := func(c *client, at connectors.Address) (n int, err error) {
		err = c.Scan(c.ctx, at, func(connectors.Delivery) (connectors.Verdict, error) {
			n++
			return connectors.Keep, nil
		})
		return n, err
	}
	queue, dead := plain.queue(classic), deadLetterAddress("qbridge.dead", "qbridge.dead")
	plain.provision(dead)
	plain.send(append(numbered(queue, 1, 3, 0), numbered(dead, 1, 2, 0)...)...)
	_, err := count(plain, queue)
	wantError(t, err, errors.ErrUnsupported, "management_url")
	if n, err := count(managed, queue); n != 3 || err != nil {
		t.Errorf("browsing found %d, %v", n, err)
	}
	if n, err := count(plain, dead); n != 2 || err != nil {
		t.Errorf("found %d dead letters, %v", n, err)
	}
	l.Take(queue.Queue, 3)
	l.Take(dead.Queue, 2)

	l.Declare("log", amqp.Table{argumentType: stream})
	_, err = managed.OpenSource(managed.ctx, resolved(t, &address{Queue: "log", use: connectors.UseStandIn}), connectors.SourceOptions{})
	wantError(t, err, errors.ErrUnsupported, "only RabbitMQ's streams")
}
