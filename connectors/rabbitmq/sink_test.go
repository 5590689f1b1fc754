package rabbitmq

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestReturnsAreAttributedExactly(t *testing.T) {
	t.Parallel()
	// The bodies are all alike, so only the key or a header tells the messages apart.
	for exchange, mark := range map[string]func(*message.Message, string){
		"amq.direct":  func(m *message.Message, fate string) { m.Route = fate },
		"amq.headers": func(m *message.Message, fate string) { m.Headers.Add("fate", message.String(fate)) },
	} {
		t.Run(exchange, func(t *testing.T) {
			t.Parallel()
			v, c := connect(t)
			queue := c.queue(quorum)
			must(t, v.Channel().QueueBind(queue.Queue, "bound", exchange, false, amqp.Table{"fate": "bound"}))
			to := resolved(t, &address{Exchange: exchange})
			batch := make([]connectors.Outgoing, 100)
			for i := range batch {
				batch[i] = text(to, "same")
				mark(batch[i].Message, map[bool]string{true: "astray", false: "bound"}[i%10 == 9])
			}
			for i, err := range c.try(c.sink(), batch...) {
				if i%10 == 9 {
					wantError(t, err, connectors.ErrNoQueue, "no queue is bound")
				} else {
					must(t, err)
				}
			}
			v.Take(queue.Queue, 90)
		})
	}
}

func TestMissingExchange(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	to, s := resolved(t, &address{Queue: "orders", Exchange: "shop", RoutingKey: "new"}), c.sink()
	wantError(t, connectors.Probe(c.ctx, s, to), connectors.ErrNoQueue, "shop")
	wantError(t, c.try(s, text(to, "astray"))[0], connectors.ErrNoQueue, "shop")

	if got, want := c.provision(to), "topic exchange shop, queue orders, binding of orders to shop for new"; got != want {
		t.Errorf("provisioned %q, want %q", got, want)
	}
	must(t, connectors.Probe(c.ctx, s, to))
	must(t, c.try(s, text(to, "1"))[0])
	if got := string(v.Take("orders", 1)[0].Body); got != "1" {
		t.Errorf("the first message is %q: the probe left something", got)
	}
}

// Another queue that is bound to the exchange would have the messages confirmed.
func TestAHomeBehindAnExchangeMustExist(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	to := resolved(t, &address{Queue: "orders", Exchange: "shop", RoutingKey: "new", use: connectors.UseHome})
	c.provision(to)
	v.Delete("orders")
	wantError(t, connectors.Probe(c.ctx, c.sink(), to), connectors.ErrNoQueue, "orders")
	must(t, connectors.Probe(c.ctx, c.sink(), resolved(t, &address{Exchange: "shop", use: connectors.UseHome})))
}

// A busy pipe does not probe, and nor does the connector queue's.
func TestAHomeBehindAnExchangeMustExistWithNoProbe(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	audit := c.queue(classic)
	must(t, v.Channel().QueueBind(audit.Queue, "#", "amq.topic", false, nil))
	to, s := resolved(t, &address{Queue: "orders", Exchange: "amq.topic", RoutingKey: "new", use: connectors.UseHome}), c.sink()
	results := c.try(s, text(to, "astray"), text(to, "behind"))
	wantError(t, results[0], connectors.ErrNoQueue, "orders")
	wantError(t, results[1], connectors.ErrBehind, "orders")

	c.provision(to)
	must(t, connectors.Probe(c.ctx, s, to))
	must(t, c.try(s, text(to, "1"))[0])
	if got := string(v.Take(audit.Queue, 1)[0].Body); got != "1" {
		t.Errorf("the other queue got %q", got)
	}
}

func TestAHomeBehindAnExchangeMustBeBound(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	ch := v.Channel()
	must(t, ch.QueueBind(c.queue(classic).Queue, "#", "amq.topic", false, nil))
	v.Declare("orders", nil)
	must(t, ch.QueueBind("orders", "old", "amq.topic", false, nil))
	to, s := resolved(t, &address{Queue: "orders", Exchange: "amq.topic", RoutingKey: "new", use: connectors.UseHome}), c.sink()
	wantError(t, c.try(s, text(to, "astray"))[0], connectors.ErrNoQueue, "no binding")
	wantError(t, connectors.Probe(c.ctx, s, to), connectors.ErrNoQueue, "no binding")

	working, down := c.settings.ManagementURL, testbroker.NewProxy(t, v.Addr)
	down.Down()
	c.settings.ManagementURL = connectors.URL("http://" + down.Addr)
	testbroker.Eventually(t, func() error {
		wantError(t, connectors.Probe(c.ctx, s, to), connectors.ErrNoQueue, "no binding")
		if !c.bindings.last(to.Exchange).value.stale {
			return errors.New("the API has not been asked again")
		}
		return nil
	})
	c.settings.ManagementURL = working

	must(t, ch.ExchangeBind("amq.fanout", "new", "amq.topic", false, nil))
	must(t, ch.QueueBind("orders", "", "amq.fanout", false, nil))
	c.awaitProbe(s, to)
	must(t, c.try(s, text(to, "1"))[0])
	if got := string(v.Take("orders", 1)[0].Body); got != "1" {
		t.Errorf("the home got %q", got)
	}
}

func TestOversizedHeadersAreRejected(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	queue := c.queue(classic)
	batch := append(numbered(queue, 1, 1, 0), text(queue, "big"), numbered(queue, 2, 2, 0)[0])
	batch[1].Message.Headers.Add("h", message.String(strings.Repeat("x", 200<<10)))
	results := c.try(c.sink(), batch...)
	wantError(t, results[1], connectors.ErrRejected, "frame_max")
	_, err := c.settings.Preview(batch[1])
	wantError(t, err, connectors.ErrRejected, "frame_max")
	must(t, errors.Join(results[0], results[2]))
	c.expect(c.source(queue), 1, 2, ample)
}

func TestUser(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	login, _ := url.Parse(v.NewUser(".*", ".*", ".*"))
	c := open(t, &settings{URL: urls(login.String())})
	queue, s := c.queue(classic), c.sink()
	out := text(queue, "1")
	out.Message.User = "alice"
	must(t, c.try(s, out)[0])
	if d := v.Take(queue.Queue, 1)[0]; d.UserId != "" || d.Headers[headerUser] != "alice" || len(d.Headers) != 1 {
		t.Errorf("an untrusted user gave the user_id %q and the headers %v", d.UserId, d.Headers)
	}

	out.TrustUser = true
	wantError(t, c.try(s, out)[0], connectors.ErrDenied, "impersonator")
	password, _ := login.User.Password()
	v.API(http.MethodPut, "users/"+login.User.Username(), fmt.Sprintf(`{"password": %q, "tags": "impersonator"}`, password), nil)
	c = open(t, &settings{URL: urls(login.String())})
	forged := text(queue, "2")
	forged.TrustUser = true
	forged.Message.SetCarriedUser("root")
	c.send(out, forged)
	if got := v.Take(queue.Queue, 2); got[0].UserId != "alice" || got[1].UserId != "" {
		t.Errorf("the user_ids are %q and %q, want alice and none", got[0].UserId, got[1].UserId)
	}
}

func TestDirectReply(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	requests, caller := c.queue(classic), v.Channel()
	answers, err := caller.Consume(directReplyTo, "", true, false, false, false, nil)
	must(t, err)
	must(t, caller.Publish("", requests.Queue, false, false, amqp.Publishing{ReplyTo: directReplyTo}))

	to, err := connectors.ReplyAddress(c.settings, c.hold(c.source(requests), 1, ample)[0].Message.ReplyTo)
	must(t, err)
	if !to.Traits().Temporary {
		t.Errorf("%s is not temporary", to)
	}
	// RabbitMQ 3.13 takes connections before it counts itself as running, and until then finds no caller.
	testbroker.Eventually(t, func() error {
		_, err := c.lookUp(c.ctx, to.String())
		return err
	})
	must(t, connectors.Probe(c.ctx, c.sink(), to))
	c.send(text(to, "answer"))
	select {
	case d := <-answers:
		if string(d.Body) != "answer" {
			t.Errorf("the answer is %q", d.Body)
		}
	case <-c.ctx.Done():
		t.Fatal("no answer")
	}

	must(t, caller.Close())
	forged, err := connectors.ReplyAddress(c.settings, directReplyTo+".forged")
	must(t, err)
	testbroker.Eventually(t, func() error {
		if _, err := c.lookUp(c.ctx, to.String()); err == nil {
			return errors.New("the caller is still there")
		}
		return nil
	})
	results := c.try(c.sink(), text(to, "late"), text(forged, "astray"), text(requests, "another caller's"))
	wantError(t, results[0], connectors.ErrNoQueue, "caller has gone")
	wantError(t, results[1], connectors.ErrNoQueue, "caller has gone")
	must(t, results[2])
}

func TestTopic(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	events := resolved(t, &topic{Exchange: "events", Keys: []string{"order.#", "refund.*"}})
	event := func(key string) connectors.Outgoing {
		out := text(events, key)
		out.Message.Route = key
		return out
	}
	subscription := c.settings.Subscription(events, "qbridge.topic.events")
	_, err := connectors.Provision(c.ctx, c, subscription, connectors.ProvisionOptions{})
	wantError(t, err, connectors.ErrNoQueue, "events")
	c.provision(events)
	c.send(event("order.unheard"))

	if c.provision(subscription) == "" || c.provision(subscription) != "" {
		t.Error("the subscription was not created exactly once")
	}
	c.send(event("order.eu.new"), event("refund.eu"))
	if got := c.hold(c.source(subscription), 2, ample); got[0].Route != "order.eu.new" || got[1].Route != "refund.eu" {
		t.Errorf("the routes are %q and %q", got[0].Route, got[1].Route)
	}

	v.Declare("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	must(t, v.Channel().QueueBind("full", "#", "events", false, nil))
	results := c.try(c.sink(), event("refund.eu.late"), event("order.1"))
	wantError(t, results[0], connectors.ErrRejected, "outside")
	wantError(t, results[1], connectors.ErrPartial, "subscriber")

	must(t, connectors.Probe(c.ctx, c.sink(), events))
	must(t, v.Channel().ExchangeDelete("events", false, false))
	wantError(t, connectors.Probe(c.ctx, c.sink(), events), connectors.ErrNoQueue, "events")
}

func TestAQueueThatIsDownIsNotMissing(t *testing.T) {
	for text, missing := range map[string]bool{
		"no queue 'home node ' in vhost '/'": true,
		"no exchange 'events' in vhost '/'":  true,
		"Queue 'q' doesn't exists":           true,
		"home node 'rabbit@b' of durable queue 'q' in vhost '/' is down or inaccessible": false,
		"queue 'q' in vhost '/' process is stopped by supervisor":                        false,
		"failed to perform operation on queue 'q' in vhost '/' due to timeout":           false,
	} {
		err := classify(&wire.ChannelError{Code: amqp.NotFound, Text: "NOT_FOUND - " + text})
		if errors.Is(err, connectors.ErrNoQueue) != missing || errors.Is(err, connectors.ErrUnavailable) == missing {
			t.Errorf("%s: taken for missing is %v", text, !missing)
		}
	}
}

func TestAFloodMovesToAnotherConnectionInOrder(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	queue := c.queue(classic)
	flood, _ := c.sink().(*sink)
	quiet, _ := c.sink().(*sink)
	receipts := []connectors.Receipt{flood.Send(c.ctx, numbered(queue, 1, 10, 0)), flood.Send(c.ctx, numbered(queue, 11, 500, 0))}
	for _, r := range receipts {
		must(t, errors.Join(r.Wait(c.ctx)...))
	}
	must(t, c.try(quiet, numbered(queue, 501, 501, 0)...)[0])
	if flood.publisher.channel.Conn() == quiet.publisher.channel.Conn() {
		t.Error("a flood shares the quiet sink's connection")
	}
	c.expect(c.source(queue), 1, 501, ample)
}

func TestAlarmAndSizeLimit(t *testing.T) {
	t.Parallel()
	n := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{Release: testbroker.Release(*release), Config: []string{"max_message_size = 1048576"}})
	c := open(t, &settings{URL: urls(n.URL)})
	queue := c.queue(classic)
	blocked := make(chan string, 8)
	s, err := c.OpenSink(c.ctx, connectors.SinkOptions{OnBlocked: func(reason string) { blocked <- reason }})
	must(t, err)
	source := c.source(queue)

	batch := numbered(queue, 1, 3, 0)
	big := text(queue, strings.Repeat("x", 2<<20))
	results := c.try(s, batch[0], big, batch[1], big, batch[2])
	must(t, errors.Join(results[0], results[2], results[4]))
	wantError(t, results[1], connectors.ErrRejected, strconv.Itoa(1<<20))
	wantError(t, results[3], connectors.ErrRejected, strconv.Itoa(1<<20))

	n.RaiseAlarm()
	wantError(t, connectors.Probe(c.ctx, s, queue), connectors.ErrFull, "blocked")
	outcome := make(chan error, 1)
	go func() { outcome <- errors.Join(c.try(s, numbered(queue, 4, 6, 0)...)...) }()
	select {
	case reason := <-blocked:
		wantError(t, errors.New(reason), nil, "memory")
	case <-c.ctx.Done():
		t.Fatal("the sink never said that it was blocked")
	}
	c.expect(source, 1, 3, ample) // reading goes on

	n.ClearAlarm()
	must(t, <-outcome)
	if reason := <-blocked; reason != "" {
		t.Errorf("still blocked: %s", reason)
	}
	c.expect(source, 4, 6, ample)

	setLimit := func(bytes string) { // releases differ in where they keep it
		n.Eval("persistent_term:put(max_message_size, " + bytes + "), application:set_env(rabbit, max_message_size, " + bytes + ")")
	}
	setLimit("5000")
	s, batch = c.sink(), slices.Concat(numbered(queue, 7, 30, 10), numbered(queue, 31, 31, 9000), numbered(queue, 32, 32, 10))
	batch[24].WaitIfTooLarge = true
	results = c.try(s, batch...)
	must(t, errors.Join(results[:24]...))
	wantError(t, results[24], connectors.ErrAwaitsLimit, "5000")
	wantError(t, results[25], connectors.ErrBehind, "5000")
	setLimit("10000")
	must(t, connectors.Probe(c.ctx, s, queue))
	must(t, errors.Join(c.try(s, batch[24:]...)...))
	c.expect(source, 7, 32, ample)
}
