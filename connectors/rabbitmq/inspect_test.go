package rabbitmq

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestLimitsAreLearntWithoutTheManagementAPI(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL)})
	_, err := v.Channel().QueueDeclare("classic", true, true, false, false, amqp.Table{
		"x-max-length": 50, "x-max-priority": 9, "x-expires": 3_600_000, "x-dead-letter-exchange": "it's", "x-single-active-consumer": true,
	})
	must(t, err)
	v.Declare("quorum", amqp.Table{argumentType: quorum, "x-message-ttl": 1500, "x-delivery-limit": 3, "x-max-length-bytes": 99, "x-overflow": "reject-publish"})
	for queue, want := range map[string]connectors.Limits{
		"classic": {MaxMessages: 50, MaxUnused: time.Hour, AutoDelete: true, Priorities: true, Unseen: "its policies"},
		"quorum":  {MaxBytes: 99, RefusesWhenFull: true, MaxAge: 1500 * time.Millisecond, MaxDeliveries: 3, Priorities: true, Unseen: "its policies"},
	} {
		info, err := connectors.Examine(c.ctx, c, resolved(t, &address{Queue: queue}))
		must(t, err)
		if *info.Limits != want || info.Counters != nil {
			t.Errorf("%s: got %+v and %+v, want %+v and no counters", queue, info.Limits, info.Counters, want)
		}
	}

	_, _ = c.redeclare(c.ctx, "deleted")
	_, err = c.lookUp(c.ctx, "deleted")
	wantError(t, err, connectors.ErrNoQueue, "deleted")
}

func TestDeadLettersInAFallbackQueueAreCounted(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	dead := deadLetterAddress("qbridge.dead", "qbridge.dead")
	for _, queue := range []string{dead.Queue, dead.deadLetters.fallbacks[1]} {
		v.Declare(queue, nil)
		v.Publish(queue, make([]amqp.Publishing, 3)...)
	}
	if info, err := connectors.Inspect(c.ctx, c, dead); err != nil || info.Ready != 6 {
		t.Errorf("got %+v and %v, want 6 ready", info, err)
	}
}

func TestWhichOfArgumentAndPolicyHolds(t *testing.T) {
	for kind, refuses := range map[string]bool{classic: true, quorum: false} {
		q := queueFacts{
			Type: kind, Durable: true,
			Arguments: jsonObject{"x-overflow": "reject-publish", "x-max-length": 500.0, "x-message-ttl": 10.0},
			Policy:    jsonObject{"overflow": "drop-head", "max-length": 50.0, "message-ttl": 20.0},
		}
		got, warned := q.limits(), strings.Contains(fmt.Sprint(q.warnings(false)), "drop-head")
		if got.RefusesWhenFull != refuses || warned == refuses || got.MaxMessages != 50 || got.MaxAge != 10*time.Millisecond {
			t.Errorf("%s: got %+v and %q", kind, got, q.warnings(false))
		}
	}
}

func TestAZeroFromAQuorumQueueNeedsALeader(t *testing.T) {
	t.Parallel()
	node := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{})
	plain := open(t, &settings{URL: urls(node.URL)})
	managed := open(t, &settings{URL: urls(node.URL), ManagementURL: connectors.URL(node.ManagementURL)})
	standIn := managed.queue(quorum)
	await := func(c *client, ready int64) {
		t.Helper()
		testbroker.Eventually(t, func() error {
			if info, err := connectors.Inspect(c.ctx, c, standIn); err != nil || info.Ready != ready {
				return fmt.Errorf("got %+v and %w, want %d ready", info, err, ready)
			}
			return nil
		})
	}
	await(managed, 0)
	node.Publish(standIn.Queue, make([]amqp.Publishing, 7)...)
	await(plain, 7)
	node.StopLeader(standIn.Queue)
	for _, c := range []*client{plain, managed} {
		info, err := connectors.Inspect(c.ctx, c, standIn)
		must(t, err)
		if info.Ready != connectors.Unknown || !strings.Contains(info.Advice, "no leader") {
			t.Errorf("got %+v", info)
		}
	}
}

func TestRabbitMQCountsWhatAClosedSinkSent(t *testing.T) {
	t.Parallel()
	node := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{})
	node.HastenMetricsGC()
	c := open(t, &settings{URL: urls(node.URL), ManagementURL: connectors.URL(node.ManagementURL)})
	queue, s := c.queue(classic), c.sink()
	must(t, errors.Join(c.try(s, numbered(queue, 1, 10, 0)...)...))
	must(t, errors.Join(c.try(s, numbered(queue, 11, 500, 0)...)...)) // on another channel, as a flood
	must(t, s.Close(c.ctx))
	testbroker.Eventually(t, func() error {
		info, err := connectors.Examine(c.ctx, c, queue)
		if err != nil || info.Counters == nil || info.Counters.Received != 500 {
			return fmt.Errorf("got %+v and %w, want 500 received", info.Counters, err)
		}
		return nil
	})
}

func TestAConsumerIsNamedByItsConnection(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	v.Declare("orders", nil)
	conn, err := amqp.DialConfig(v.URL, amqp.Config{Properties: amqp.Table{"connection_name": "billing-7"}})
	must(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(t, err)
	_, err = ch.Consume("orders", "", false, false, false, false, nil)
	must(t, err)
	testbroker.Eventually(t, func() error {
		info, err := connectors.Inspect(c.ctx, c, resolved(t, &address{Queue: "orders"}))
		if err != nil || !strings.HasPrefix(fmt.Sprint(info.ConsumerNames), "[billing-7 (user") {
			return fmt.Errorf("got %q and %w", info.ConsumerNames, err)
		}
		return nil
	})
}

func TestAStandInIsWarnedOnlyOfWhatCanStillLoseAMessage(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL)})
	_, err := v.Channel().QueueDeclare("auto", true, true, false, false, nil)
	must(t, err)
	v.Declare("expiring", amqp.Table{argumentExpires: 600_000})
	v.Declare("limited", amqp.Table{argumentType: quorum, argumentDeliveryLimit: 20})
	v.Declare("tight", amqp.Table{argumentType: quorum, argumentDeliveryLimit: 1})
	for _, test := range []struct {
		queue  string
		shared bool
		want   string
	}{
		{"auto", false, "[]"}, {"auto", true, "auto-delete"},
		{"limited", false, "[]"}, {"limited", true, "delivery limit of 20"},
		{"tight", false, "delivery limit of 1"}, {"expiring", false, "if the bridge is stopped"},
	} {
		info, err := connectors.Examine(c.ctx, c, resolved(t, &address{Queue: test.queue, Shared: test.shared, use: connectors.UseStandIn}))
		must(t, err)
		if !strings.Contains(fmt.Sprint(info.Warnings), test.want) {
			t.Errorf("%+v: the warnings are %q", test, info.Warnings)
		}
	}
}

func TestAHealthyQuorumHomeIsKnownToBeEmpty(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	home := resolved(t, &address{use: connectors.UseHome})
	v.Declare(home.Queue, amqp.Table{argumentType: quorum})
	testbroker.Eventually(t, func() error {
		if info, err := connectors.Examine(c.ctx, c, home); err != nil || info.Ready != 0 {
			return fmt.Errorf("got %+v and %w", info, err)
		}
		return nil
	})
}
