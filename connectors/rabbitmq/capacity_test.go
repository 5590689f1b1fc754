package rabbitmq

import (
	"errors"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func bind(t *testing.T, v *testbroker.VHost, queue, key string, arguments amqp.Table) {
	t.Helper()
	v.Declare(queue, arguments)
	must(t, v.Channel().QueueBind(queue, key, "amq.topic", false, nil))
}

func rejectsAt(kind string, length int) amqp.Table {
	return amqp.Table{argumentType: kind, "x-max-length": length, "x-overflow": "reject-publish"}
}

func wantClasses(t *testing.T, results []error, want ...connectors.Class) {
	t.Helper()
	if !slices.EqualFunc(results, want, func(err error, class connectors.Class) bool { return connectors.Classify(err) == class }) {
		t.Fatalf("the results are %v, want the classes %v", results, want)
	}
}

func wantMessages(t *testing.T, v *testbroker.VHost, queue string, want int) {
	t.Helper()
	if got := v.Inspect(queue).Messages; got != want {
		t.Fatalf("%s holds %d messages, want %d", queue, got, want)
	}
}

func (c *client) awaitProbe(s connectors.Sink, to connectors.Address) {
	c.t.Helper()
	testbroker.Eventually(c.t, func() error { return connectors.Probe(c.ctx, s, to) })
}

const stored, full, partial, behind = connectors.ClassStored, connectors.ClassFull, connectors.ClassPartial, connectors.ClassBehind

func TestAKnownLimitCostsOtherSubscribersNoCopy(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	bind(t, v, "small", "order.*", rejectsAt(classic, 2))
	bind(t, v, "unrelated", "refund.*", rejectsAt(classic, 1))
	bind(t, v, "all", "#", nil)
	v.Publish("unrelated", amqp.Publishing{})
	events, s := resolved(t, &topic{Exchange: "amq.topic", Keys: []string{"order.new"}}), c.sink()
	batch := numbered(events, 1, 4, 0)
	testbroker.Eventually(t, func() error {
		if len(c.lengthLimits(c.ctx, 0).rejecting) == 0 {
			return errors.New("no limit is known")
		}
		return connectors.Probe(c.ctx, s, events)
	})

	wantClasses(t, c.try(s, batch...), stored, stored, full, behind)
	wantError(t, connectors.Probe(c.ctx, s, events), connectors.ErrFull, `"small" is full`)
	v.Take("small", 2)
	c.awaitProbe(s, events)
	wantClasses(t, c.try(s, batch[2:]...), stored, stored)
	wantMessages(t, v, "all", 4)
}

func TestAnUnknownLimitCostsOneCopyForEachRefusal(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL)})
	bind(t, v, "orders", "new", rejectsAt(classic, 2))
	bind(t, v, "audit", "#", nil)
	home, s := resolved(t, &address{Queue: "orders", Exchange: "amq.topic", RoutingKey: "new"}), c.sink()
	batch := numbered(home, 1, 7, 0)
	wantClasses(t, c.try(s, batch[:3]...), stored, stored, partial)
	wantClasses(t, c.try(s, batch[3]), behind)
	wantError(t, connectors.Probe(c.ctx, s, home), connectors.ErrFull, `"orders" is full`)

	v.Take("orders", 2)
	c.awaitProbe(s, home)
	wantClasses(t, c.try(s, batch[2:]...), stored, stored, partial, behind, behind)
	wantMessages(t, v, "audit", 6)
}

func TestResendsPushNothingOutOfADropHeadQueue(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	proxy := testbroker.NewProxy(t, v.Addr)
	c := open(t, &settings{URL: urls(proxy.URL(v.URL))})
	home := resolved(t, &address{})
	v.Declare(home.Queue, amqp.Table{"x-max-length": 4})
	batch, s := numbered(home, 1, 3, 0), c.sink()
	wantClasses(t, c.try(s, batch[0]), stored)

	// The sink cannot tell this from two messages that arrived and whose confirmations were lost.
	proxy.BlackHole()
	receipt := s.Send(c.ctx, batch[1:])
	v.Publish(home.Queue, amqp.Publishing{}, amqp.Publishing{})
	proxy.Cut()
	proxy.Heal()
	wantClasses(t, receipt.Wait(c.ctx), connectors.ClassInDoubt, connectors.ClassInDoubt)

	s = c.sink()
	c.awaitProbe(s, home)
	wantClasses(t, c.try(s, batch[1:]...), stored, full)
	if first := v.Take(home.Queue, 1)[0].MessageId; first != "1" {
		t.Errorf("the oldest message is now %q", first)
	}
	c.awaitProbe(s, home)
	wantClasses(t, c.try(s, batch[2]), stored)
}

func TestLimitsOutlastAFailureOfTheManagementAPI(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	bind(t, v, "small", "#", rejectsAt(classic, 2))
	testbroker.Eventually(t, func() error {
		if len(c.lengthLimits(c.ctx, 0).rejecting["amq.topic"]) == 0 {
			return errors.New("the limit is not known")
		}
		return nil
	})
	down := testbroker.NewProxy(t, v.Addr)
	down.Down()
	c.settings.ManagementURL = connectors.URL("http://" + down.Addr)
	if len(c.lengthLimits(c.ctx, 0).rejecting["amq.topic"]) != 1 {
		t.Error("the limit was forgotten")
	}
}
