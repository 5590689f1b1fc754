package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

// exchange is named events. Each binding is a queue's subject and its keys, with spaces between.
func (b *bench) exchange(t connectors.ExchangeType, bindings ...string) connectors.Exchange {
	e := connectors.Exchange{Name: "shop-events", Type: t, Address: b.settings.NewExchangeAddress(t)}
	e.InCatalog = func(string) bool { return true }
	if found := e.Address.Resolve("events"); len(found) > 0 {
		b.Fatal(found)
	}
	for _, binding := range bindings {
		words := strings.Split(binding, " ")
		e.Bindings = append(e.Bindings, connectors.Binding{Queue: words[0], Address: b.home(address{Subject: words[0]}), Keys: words[1:]})
	}
	return e
}

// route creates the queues that are missing, and the exchange.
func (b *bench) route(e connectors.Exchange) string {
	for _, binding := range e.Bindings {
		b.provision(binding.Address)
	}
	return must(b.system.ProvisionExchange(b.ctx, e, connectors.ProvisionOptions{ByOperator: true})).Description
}

func (b *bench) awaitStored(queue string, want []int) {
	b.Helper()
	a := b.home(address{Subject: queue})
	testbroker.Eventually(b, func() error {
		info, err := b.system.Inspect(b.ctx, a)
		if err == nil && info.Ready < int64(len(want)) {
			err = fmt.Errorf("%s has %d of %d", queue, info.Ready, len(want))
		}
		return err
	})
	b.wantStored(a, want)
}

func (b *bench) wantDrift(e connectors.Exchange, want ...string) {
	b.Helper()
	found := must(b.system.ReviewExchange(b.ctx, e))
	if !slices.EqualFunc(found, want, func(d connectors.Drift, text string) bool { return strings.Contains(d.Description, text) }) {
		b.Fatalf("found %+v, want %q", found, want)
	}
}

func TestBindingsMatchAsOnRabbitMQ(t *testing.T) {
	b := newBench(t)
	e := b.exchange(connectors.ExchangeTopic,
		"overlap order.* *.paid order.paid", "hash order.# order.a.#", "all # order.*", "stars order.#.* ", "none x")
	b.route(e)
	for i, key := range []string{"order", "order.paid", "order.a.b", "bill.paid", "_", "other"} {
		b.publish("events."+key, []int{i})
	}
	b.wantDrift(e)
	for queue, want := range map[string][]int{"overlap": {1, 3}, "hash": {0, 1, 2}, "all": span(0, 5), "stars": {1, 2, 4}, "none": nil} {
		b.awaitStored(queue, want)
	}
	if state := must(b.js.Stream(b.ctx, "exchange_events")).CachedInfo().State; state.LastSeq != 6 {
		t.Errorf("the exchange's stream is at %+v", state)
	}
	if again := b.route(e); again != "" {
		t.Errorf("a second time it made %s", again)
	}
	for _, d := range must(b.system.Discover(b.ctx, nil)) {
		if (d.Skipped == "") != slices.ContainsFunc(e.Bindings, func(b connectors.Binding) bool { return b.Queue == d.Name }) {
			t.Errorf("discovered %+v", d)
		}
	}
}

func TestAStandInThatIsBoundWhileItIsRead(t *testing.T) {
	b := newBench(t)
	standIn := b.standIn(address{Subject: "billing"})
	b.provision(standIn)
	source := b.source(b.system, standIn)
	b.route(b.exchange(connectors.ExchangeDirect, "billing paid.# "))
	b.check(source.(connectors.Rechecker).Recheck(b.ctx))
	b.publish("events.paid.#", []int{1})
	b.publish("events._", []int{2})
	for i, d := range b.take(source, 2, 10) {
		want := message.Fields{
			{Name: message.HeaderExchange, Value: message.String("shop-events")},
			{Name: message.HeaderRoutingKey, Value: message.String([]string{"paid.#", ""}[i])},
		}
		if fmt.Sprint(d.Message.Headers) != fmt.Sprint(want) || d.Route != "billing" {
			t.Errorf("got %v on %s", d.Message.Headers, d.Route)
		}
	}
	b.check(source.Close(b.ctx))

	narrow := jetstream.ConsumerConfig{Durable: "app", FilterSubject: "billing"}
	must(b.js.CreateConsumer(b.ctx, "billing", narrow))
	_, err := b.system.OpenSource(b.ctx, standIn, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrUnreadable)
	if info := must(b.system.Inspect(b.ctx, b.home(address{Subject: "billing"}))); info.Ready != 2 || !strings.Contains(fmt.Sprint(info.Warnings), "no filter") {
		t.Errorf("with a consumer that leaves the events: %+v", info)
	}
	b.check(b.js.DeleteConsumer(b.ctx, "billing", "app"))
	narrow.Durable = b.system.ownConsumer(standIn, false) // as if it had been made at the moment of the binding
	must(b.js.CreateConsumer(b.ctx, "billing", narrow))
	b.wantTaken(b.source(b.system, standIn), span(1, 2))
}

// fillAndDrain publishes more than one queue holds, calls interrupt, and then reads that queue.
func (b *bench) fillAndDrain(replicas int, interrupt func()) {
	const events, room = 60, 25
	testbroker.Eventually(b, func() error {
		_, err := b.js.CreateStream(b.ctx, jetstream.StreamConfig{
			Name: "small", Subjects: []string{"small"}, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: room, Replicas: replicas,
		})
		return err
	})
	e := b.exchange(connectors.ExchangeFanout, "small", "large")
	b.route(e)
	for _, n := range span(1, events) {
		must(b.js.Publish(b.ctx, "events", []byte(strconv.Itoa(n)), jetstream.WithMsgID(strconv.Itoa(n))))
	}
	b.awaitStored("large", span(1, events))
	b.awaitStored("small", span(1, room))
	interrupt()
	b.awaitStored("large", span(1, events))

	source := b.source(b.system, b.standIn(address{Subject: "small"}))
	for batch := range slices.Chunk(span(1, events), room) {
		b.wantTaken(source, batch)
		b.check(source.Settle(b.ctx, len(batch)))
	}
	b.publish("events", []int{events + 1})
	b.wantTaken(source, []int{events + 1})
	b.awaitStored("large", span(1, events+1))
	testbroker.Eventually(b, func() error {
		if left := must(b.js.Stream(b.ctx, "exchange_events")).CachedInfo().State.Msgs; left > 0 {
			return fmt.Errorf("the exchange still holds %d", left)
		}
		return nil
	})
}

func (b *bench) fillAndCrash() {
	b.fillAndDrain(1, func() {
		b.server.Kill()
		b.server.Start()
		b.conn, b.js = b.server.Connect()
	})
}

func benchOn(t *testing.T, server *testbroker.NATS) *bench {
	b := &bench{T: t, ctx: t.Context(), server: server, settings: valid(t, at(server.URL))}
	b.conn, b.js = server.Connect()
	b.system = b.open(b.settings)
	return b
}

func TestAFullQueueLosesNoEventThroughACrash(t *testing.T) {
	t.Parallel()
	benchOn(t, testbroker.StartNATSProcess(t)).fillAndCrash()
}

func TestACrashRepeatsAtMostOneConsumedEvent(t *testing.T) {
	t.Parallel()
	b := benchOn(t, testbroker.StartNATSProcess(t))
	b.route(b.exchange(connectors.ExchangeFanout, "q"))
	b.publish("events", span(1, 200))
	source := must(b.system.OpenSource(b.ctx, b.standIn(address{Subject: "q"}), connectors.SourceOptions{ConfirmSettle: true}))
	b.wantTaken(source, span(1, 200))
	b.check(source.Settle(b.ctx, 200))
	b.server.Kill()
	b.server.Start()
	b.conn, b.js = b.server.Connect()
	b.publish("events", []int{201})
	queue := must(b.js.Stream(b.ctx, "q"))
	testbroker.Eventually(t, func() error {
		m, err := queue.GetLastMsgForSubject(b.ctx, "events")
		if err == nil && string(m.Data) != "201" {
			err = fmt.Errorf("the last is %s", m.Data)
		} else if err == nil && m.Sequence > 202 {
			t.Fatalf("%d were stored twice", m.Sequence-201)
		}
		return err
	})
}

func TestAFullQueueLosesNoEventThroughAnElection(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartNATSCluster(t)
	b := benchOn(t, cluster.Nodes[0])
	b.fillAndDrain(3, func() {
		for _, stream := range []string{"small", "large", "exchange_events"} {
			must(b.conn.RequestWithContext(b.ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+stream, nil))
			cluster.Leader(stream)
		}
	})

	// A trickle keeps the acknowledgments from coming, and is no backlog.
	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	b.publish("events", []int{0})
	go func() {
		for wait.Sleep(ctx, 200*time.Millisecond) {
			_, _ = b.js.Publish(ctx, "events", nil)
		}
	}()
	b.wantDrift(b.exchange(connectors.ExchangeFanout, "large"), "also routes to small")
}

func TestEventsWaitForAQueueThatIsMissingOrFull(t *testing.T) {
	b := newBench(t)
	e := b.exchange(connectors.ExchangeFanout, "late")
	_, err := b.system.ProvisionExchange(b.ctx, e, connectors.ProvisionOptions{})
	b.wantClass(err, connectors.ErrNoQueue)
	b.wantDrift(e, "late is not bound")
	b.publish("events", span(1, 5))
	b.stream(jetstream.StreamConfig{Subjects: []string{"late"}, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: 2})

	// A new binding gets nothing of what waits for another, and the old one stays until it has all.
	b.route(e)
	b.route(b.exchange(connectors.ExchangeFanout, "new"))
	b.publish("events", []int{6})
	b.awaitStored("new", []int{6})
	b.awaitStored("late", span(1, 2))
	b.wantDrift(e, "also routes to new", "events for late")
}

func TestChangedBindings(t *testing.T) {
	b := newBench(t)
	before, after := b.exchange(connectors.ExchangeTopic, "a one", "b one"), b.exchange(connectors.ExchangeTopic, "a two")
	_, err := b.system.ReviewExchange(b.ctx, before)
	b.wantClass(err, connectors.ErrNoQueue)
	b.route(before)
	b.publish("events.one", []int{1})
	b.wantDrift(after, "a is not bound for events.two", "also routes to b")

	must(b.system.ProvisionExchange(b.ctx, after, connectors.ProvisionOptions{})) // a running bridge only adds
	b.publish("events.one", []int{2})
	b.publish("events.two", []int{3})
	b.wantDrift(after, "a is also bound for events.one", "also routes to b")
	b.wantDrift(before, "a is also bound for events.two") // and by now both queues have all
	b.route(after)
	b.wantDrift(after)
	b.publish("events.one", []int{4})
	b.publish("events.two", []int{5})
	b.awaitStored("a", []int{1, 2, 3, 5})
	b.awaitStored("b", span(1, 2))

	b.check(b.js.DeleteStream(b.ctx, "exchange_events"))
	b.route(after)
	b.publish("events.two", []int{6})
	b.awaitStored("a", []int{1, 2, 3, 5, 6})
}

func TestStreamsThatCannotServeAnExchange(t *testing.T) {
	for want, config := range map[string]jetstream.StreamConfig{
		"is a work queue":           {Subjects: []string{"events.>"}, Retention: jetstream.WorkQueuePolicy},
		"a stream for just":         {Subjects: []string{"events.order.>"}},
		"needs a stream of its own": {Subjects: []string{"q", "other"}},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			b.stream(config)
			_, err := b.system.ProvisionExchange(b.ctx, b.exchange(connectors.ExchangeTopic, "q #"), connectors.ProvisionOptions{})
			if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
				t.Error(err)
			}
		})
	}
}

func TestReleasesThatSourceSafely(t *testing.T) {
	for release, safe := range map[string]bool{
		"": false, "2.12.15": false, "2.14.9": false, "2.15.2": false, "2.14.10": true, "2.15.3": true, "2.16.0-RC.1": true, "3.0.0": true,
	} {
		if err := checkSourcing(release); (err == nil) != safe {
			t.Errorf("%q: %v", release, err)
		}
	}
}

func TestOlderServersAndExchanges(t *testing.T) {
	needOlderServers(t)
	b := benchOn(t, testbroker.StartNATSRelease(t, testbroker.NATS212))
	_, err := b.system.ProvisionExchange(b.ctx, b.exchange(connectors.ExchangeFanout), connectors.ProvisionOptions{})
	b.wantClass(err, errors.ErrUnsupported)
	benchOn(t, testbroker.StartNATSRelease(t, testbroker.NATS214)).fillAndCrash()
}
