package rabbitmq

import (
	"errors"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// newExchange takes, for each binding, a queue and its keys with spaces between.
func newExchange(t *testing.T, name string, kind connectors.ExchangeType, bindings ...string) connectors.Exchange {
	e := connectors.Exchange{Name: name, Type: kind, Address: resolved(t, &exchangeAddress{Exchange: name})}
	for _, binding := range bindings {
		words := strings.Split(binding, " ")
		e.Bindings = append(e.Bindings, connectors.Binding{Queue: words[0], Address: resolved(t, &address{Queue: words[0]}), Keys: words[1:]})
	}
	return e
}

func (c *client) wantDrift(e connectors.Exchange, want ...string) {
	c.t.Helper()
	c.topology.forget("")
	found, err := c.ReviewExchange(c.ctx, e)
	must(c.t, err)
	if !slices.EqualFunc(found, want, func(d connectors.Drift, text string) bool { return strings.Contains(d.Description, text) }) {
		c.t.Fatalf("found %+v, want %q", found, want)
	}
}

func (c *client) wantRouted(e connectors.Exchange, options connectors.ProvisionOptions, want string) {
	c.t.Helper()
	change, err := c.ProvisionExchange(c.ctx, e, options)
	if err != nil || change.Description != want {
		c.t.Fatalf("it made %q and failed with %v, want %q", change.Description, err, want)
	}
}

func TestExchangesAreCreatedAndCompared(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	ch := v.Channel()
	for _, queue := range []string{"a", "b", "unlisted"} {
		v.Declare(queue, nil)
	}
	e := newExchange(t, "events", connectors.ExchangeTopic, "a order.* pay.#", "b #")
	const all = "topic exchange events, binding of a to events for order.*, binding of a to events for pay.#, binding of b to events for #"
	c.wantRouted(e, connectors.ProvisionOptions{DryRun: true}, all)
	_, err := c.ReviewExchange(c.ctx, e)
	wantError(t, err, connectors.ErrNoQueue, "events")
	c.wantRouted(e, connectors.ProvisionOptions{}, all)
	c.wantRouted(e, connectors.ProvisionOptions{}, "")
	c.wantDrift(e)
	v.PublishTo("events", "pay", amqp.Publishing{})
	v.Take("a", 1)

	must(t, ch.QueueUnbind("a", "pay.#", "events", nil))
	must(t, ch.QueueBind("a", "pay.*", "events", false, nil)) // within the file's keys, and not all of them
	must(t, ch.QueueBind("a", "refund", "events", false, nil))
	must(t, ch.QueueBind("unlisted", "#", "events", false, nil))
	c.wantDrift(e, `a is not bound for ["pay.#"]`, `also routes to a for ["refund"]`, `also routes to unlisted for ["#"]`)
	c.wantRouted(e, connectors.ProvisionOptions{}, "binding of a to events for pay.#")

	change, err := c.ProvisionExchange(c.ctx, newExchange(t, "news", connectors.ExchangeFanout, "absent", "b"), connectors.ProvisionOptions{})
	wantError(t, err, connectors.ErrNoQueue, "queue absent")
	if want := "fanout exchange news, binding of b to news"; change.Description != want {
		t.Errorf("it made %q, want %q", change.Description, want)
	}

	blind := open(t, &settings{URL: urls(v.URL)})
	blind.wantDrift(e, "set management_url")
	for _, c := range []*client{c, blind} {
		_, err = c.ProvisionExchange(c.ctx, newExchange(t, "events", connectors.ExchangeDirect, "b x"), connectors.ProvisionOptions{})
		wantError(t, err, errors.ErrUnsupported, "it is a topic exchange there, and the file says direct")
	}
	blind.wantRouted(newExchange(t, "amq.direct", connectors.ExchangeDirect, "unlisted x"), connectors.ProvisionOptions{}, "")
	v.PublishTo("amq.direct", "x", amqp.Publishing{})
	v.Take("unlisted", 1)
}

func TestRoutingThroughOtherExchangesCounts(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	ch := v.Channel()
	v.Declare("a", nil)
	v.Declare("b", nil)
	must(t, ch.ExchangeDeclare("outer", "topic", true, false, false, false, amqp.Table{"alternate-exchange": "rest"}))
	must(t, ch.ExchangeDeclare("inner", "fanout", true, false, false, false, nil))
	must(t, ch.ExchangeBind("inner", "order.#", "outer", false, nil))
	must(t, ch.QueueBind("a", "", "inner", false, nil))
	e := newExchange(t, "outer", connectors.ExchangeTopic, "a order.#")
	c.wantDrift(e, "alternate exchange rest")
	c.wantRouted(e, connectors.ProvisionOptions{}, "")
	must(t, ch.QueueBind("b", "", "inner", false, nil))
	c.wantDrift(e, "also routes to b", "alternate exchange rest")
}
