package rabbitmq

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func withKey(to connectors.Address, key string) connectors.Outgoing {
	out := text(to, key)
	connectors.Origin{Exchange: "events", Key: key}.SetHeaders(&out.Message.Headers)
	return out
}

func wantKeys(t *testing.T, v *testbroker.VHost, queue string, keys ...string) {
	t.Helper()
	for i, d := range v.Take(queue, len(keys)) {
		if d.RoutingKey != keys[i] {
			t.Errorf("message %d (%.20q) has the routing key %q, want %q", i+1, d.Body, d.RoutingKey, keys[i])
		}
	}
	if left := v.Inspect(queue).Messages; left != 0 {
		t.Errorf("%d more are in %s", left, queue)
	}
}

func TestAKeptKeyReachesNoOtherQueue(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	v.Declare("audit", nil)
	must(t, v.Channel().ExchangeDeclare("events", amqp.ExchangeTopic, true, false, false, false, nil))
	must(t, v.Channel().QueueBind("audit", "#", "events", false, nil))
	for _, kind := range []string{classic, quorum} {
		home := resolved(t, &address{QueueType: kind})
		c.provision(home)
		c.send(withKey(home, "order.paid"), text(home, "plain"), withKey(home, "audit"), withKey(home, ""),
			withKey(home, directReplyTo+".x"), withKey(home, strings.Repeat("k", maxShort+1)), withKey(home, "\xff"))
		wantKeys(t, v, home.Queue, "order.paid", home.Queue, "audit", "", directReplyTo+".x", home.Queue, home.Queue)
	}

	// Where a key chooses among queues, a header must not be the key.
	c.send(withKey(resolved(t, &address{Exchange: "events", RoutingKey: "fixed"}), "order.paid"))
	wantKeys(t, v, "audit", "fixed")
}

func TestAKeptKeyDoesNotHideAMissingQueue(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	v.Declare("unrouted", nil)
	must(t, v.Channel().QueueBind("unrouted", "", "amq.fanout", false, nil))
	v.API(http.MethodPut, "policies/{vhost}/ae", `{"pattern":".*","apply-to":"exchanges","definition":{"alternate-exchange":"amq.fanout"}}`, nil)
	home, sink := resolved(t, &address{}), c.sink()
	wantError(t, c.try(sink, withKey(home, "unrouted"))[0], connectors.ErrNoQueue, home.Queue)

	c.provision(home)
	must(t, connectors.Probe(c.ctx, sink, home))
	must(t, c.try(sink, withKey(home, "a"))[0])
	v.Delete(home.Queue)
	v.Declare(home.Queue, nil)
	must(t, connectors.Probe(c.ctx, sink, home))
	must(t, c.try(sink, withKey(home, "b"))[0])
	wantKeys(t, v, home.Queue, "b")

	v.Delete(home.Queue)
	if c.try(sink, withKey(home, "c"))[0] == nil {
		t.Error("a message to a deleted queue was confirmed")
	}
	wantError(t, connectors.Probe(c.ctx, c.sink(), home), connectors.ErrNoQueue, home.Queue)
	wantError(t, c.lookUpExchange(c.ctx, c.keyedExchange(home.Queue)), connectors.ErrNoQueue, "no exchange")
	if n := v.Inspect("unrouted").Messages; n != 0 {
		t.Errorf("%d messages went to another queue", n)
	}
}

func TestAFullQueueRefusesAKeptKeyAsItsOwn(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	home := resolved(t, &address{})
	v.Declare(home.Queue, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	c.send(withKey(home, "a"))
	wantError(t, c.try(c.sink(), withKey(home, "b"))[0], connectors.ErrFull, home.Queue)
}

func TestKeepingKeysWithLeastRights(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	const own, plain = `^qbridge\.`, `^amq\.default$`
	for name, rights := range map[string][3]string{
		"all":                   {own, plain + "|" + own + "|QUEUE", own},
		"no configure":          {"^$", plain + "|" + own + "|QUEUE", own},
		"no write on exchange":  {own, plain + "|QUEUE", own},
		"no write on the queue": {own, plain + "|" + own, own},
		"no read":               {own, plain + "|" + own + "|QUEUE", "^$"},
	} {
		home := resolved(t, &address{})
		admin.provision(home)
		write := strings.Replace(rights[1], "QUEUE", "^"+regexp.QuoteMeta(home.Queue)+"$", 1)
		c := open(t, &settings{URL: urls(v.NewUser(rights[0], write, rights[2]))})
		exists := func() bool {
			return !errors.Is(admin.lookUpExchange(c.ctx, c.keyedExchange(home.Queue)), connectors.ErrNoQueue)
		}
		warnings, err := c.Review(c.ctx, home)
		must(t, err)
		if enough := name == "all"; enough != (len(warnings) == 0) || exists() {
			t.Errorf("%s: the review warns %q, and has made an exchange: %v", name, warnings, exists())
		}
		c.send(withKey(home, "order.paid"))
		if name == "all" {
			wantKeys(t, v, home.Queue, "order.paid")
		} else if wantKeys(t, v, home.Queue, home.Queue); exists() {
			t.Errorf("%s: an exchange is left over", name)
		}
	}
}

func TestHeldMessagesReturnWithTheirKeys(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	must(t, v.Channel().QueueBind(queue.Queue, "#", "amq.topic", false, nil))
	v.PublishTo("amq.topic", "order.paid", amqp.Publishing{})
	fetchAndHangUp(t, v, queue.Queue, 1, 1)
	s := c.source(queue)
	c.hold(s, 1, one)
	must(t, s.Close(c.ctx))
	c.awaitReady(queue, 1)

	c.Admit(nil)
	must(t, connectors.Probe(c.ctx, c.sink(), resolved(t, &address{Queue: queue.Queue, use: connectors.UseHome})))
	if d := v.Take(queue.Queue, 1)[0]; d.RoutingKey != "order.paid" || d.Exchange != c.keyedExchange(queue.Queue) {
		t.Errorf("it is back through %q with the key %q", d.Exchange, d.RoutingKey)
	}
}
