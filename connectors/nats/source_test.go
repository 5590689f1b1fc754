package nats

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func (b *bench) consumer(stream jetstream.Stream, config jetstream.ConsumerConfig) jetstream.Consumer {
	config.Durable = "app"
	return must(stream.CreateConsumer(b.ctx, config))
}

func (b *bench) fetch(c jetstream.Consumer, n int) (all []jetstream.Msg) {
	for m := range must(c.Fetch(n, jetstream.FetchMaxWait(testbroker.Patience))).Messages() {
		all = append(all, m)
	}
	return all
}

func (b *bench) awaitInfo(a connectors.Address, ready, unsettled int64, consumers int) {
	b.Helper()
	testbroker.Eventually(b, func() error {
		info, err := connectors.Inspect(b.ctx, b.system, a)
		if err == nil && (info.Ready != ready || info.Unsettled != unsettled || info.Consumers != consumers) {
			return fmt.Errorf("got %+v, want %d ready, %d unsettled, %d consumers", info, ready, unsettled, consumers)
		}
		return err
	})
}

func TestOrderAfterCrash(t *testing.T) {
	for name, c := range map[string]struct {
		retention jetstream.RetentionPolicy
		keys      address
		ackWait   time.Duration // of an application's consumer
		settled   int
	}{
		"work queue":                        {retention: jetstream.WorkQueuePolicy, settled: 5},
		"history":                           {keys: address{Start: startAll}, settled: 5},
		"from new, nothing settled":         {keys: address{Start: startNew}},
		"an application's, before the wait": {keys: address{Consumer: "app"}, ackWait: time.Hour, settled: 5},
		"an application's, after the wait":  {keys: address{Consumer: "app"}, ackWait: 200 * time.Millisecond, settled: 5},
		"left on a work queue":              {retention: jetstream.WorkQueuePolicy, ackWait: time.Hour, settled: 5},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(jetstream.StreamConfig{Retention: c.retention})
			if c.keys.Subject = "s"; c.keys.Start == startNew {
				b.publish("s", span(-3, -1))
			}
			if c.ackWait > 0 {
				b.consumer(stream, jetstream.ConsumerConfig{AckWait: c.ackWait})
			}
			queue := b.standIn(c.keys)
			b.provision(queue)
			b.publish("s", span(1, 100))
			for crashes := range 2 {
				doomed := b.open(b.settings)
				source := b.source(doomed, queue)
				first := 1 + crashes*c.settled
				b.wantTaken(source, span(first, first+14))
				b.check(source.Settle(b.ctx, c.settled))
				b.awaitInfo(queue, int64(100-first-14-c.settled), 15, 0)
				b.check(doomed.Close(b.ctx))
				if c.ackWait < time.Second {
					time.Sleep(2 * c.ackWait)
				}
			}
			b.wantTaken(b.source(b.system, queue), span(1+2*c.settled, 100))
		})
	}
}

func TestOnlyUnacknowledgedHistoryMoves(t *testing.T) {
	b := newBench(t)
	app := b.consumer(b.stream(jetstream.StreamConfig{}), jetstream.ConsumerConfig{AckWait: time.Hour})
	b.publish("s", span(1, 10))
	taken := b.fetch(app, 6)
	for _, i := range []int{0, 1, 3, 5} {
		b.check(taken[i].DoubleAck(b.ctx))
	}
	b.check(taken[4].Nak()) // it returns before 3

	_, err := b.system.OpenSource(b.ctx, b.standIn(address{Subject: "s"}), connectors.SourceOptions{})
	if !errors.Is(err, connectors.ErrUnreadable) || !strings.Contains(err.Error(), "keeps its history") {
		t.Errorf("with no consumer or start: %v", err)
	}
	source := b.source(b.system, b.standIn(address{Subject: "s", Consumer: "app"}))
	b.wantTaken(source, []int{3, 5, 7, 8, 9, 10})
	b.check(errors.Join(source.Settle(b.ctx, 4), source.Close(b.ctx)))
	if back := b.fetch(app, 2); len(back) != 2 || string(back[0].Data()) != "9" {
		t.Errorf("the application got %d messages back", len(back))
	}
}

func TestWorkQueueChangesHands(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{Subject: "orders.new"})
	b.provision(queue)
	b.publish(queue.Subject, span(1, 6))
	source := b.source(b.system, queue)
	b.wantTaken(source, span(1, 2))
	_, err := b.open(b.settings).OpenSource(b.ctx, queue, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrBusy) // though its window is full, and it asks for nothing
	b.check(errors.Join(source.Settle(b.ctx, 1), source.Close(b.ctx)))

	app := b.consumer(must(b.js.Stream(b.ctx, "orders_new")), jetstream.ConsumerConfig{})
	seen := make(chan string, 10)
	consuming := must(app.Consume(func(m jetstream.Msg) {
		if string(m.Data()) <= "3" {
			_ = m.DoubleAck(b.ctx)
		}
		seen <- string(m.Data())
	}))
	for _, want := range []string{"2", "3", "4", "5", "6"} {
		if got := <-seen; got != want {
			t.Fatalf("the application got %s, want %s", got, want)
		}
	}
	b.awaitInfo(queue, 0, 3, 1)
	_, err = b.system.OpenSource(b.ctx, queue, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrBusy)

	consuming.Stop()
	source = b.source(b.system, queue)
	b.wantTaken(source, span(4, 6))
	b.awaitInfo(queue, 0, 3, 0)
	b.check(source.Close(b.ctx))
	must(app.Info(b.ctx)) // the bridge deletes only its own
}

func TestWiderConsumerIsNotTakenOver(t *testing.T) {
	b := newBench(t)
	b.consumer(b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, Subjects: []string{"s.*"}}), jetstream.ConsumerConfig{})
	_, err := b.system.OpenSource(b.ctx, b.standIn(address{Subject: "s.a"}), connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrBusy)
}

func TestSharedReadersSplitTheQueue(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{Shared: true})
	b.provision(queue)
	b.publish(queue.Subject, span(1, 4))
	first, second := b.source(b.system, queue), b.source(b.open(b.settings), queue)
	b.wantTaken(first, span(1, 2))
	b.wantTaken(second, span(3, 4))
	b.check(errors.Join(first.Close(b.ctx), second.Settle(b.ctx, 2)))
	b.wantTaken(second, span(1, 2))
}

func TestClaimOutlivesAckWait(t *testing.T) {
	b := newBench(t)
	const wait = 4 * time.Second
	app := b.consumer(b.stream(jetstream.StreamConfig{}), jetstream.ConsumerConfig{AckWait: wait, InactiveThreshold: wait})
	b.publish("s", span(1, 3))
	source := b.source(b.system, b.standIn(address{Subject: "s", Consumer: "app"}))
	b.wantTaken(source, span(1, 3))
	time.Sleep(wait * 5 / 2)
	for m := range must(app.FetchNoWait(3)).Messages() {
		t.Errorf("message %s went back", m.Data())
	}
	b.check(source.Settle(b.ctx, 3))
}

func TestRecreatedStreamEndsSourceAndChangesIdentities(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{Subject: "s"})
	identities := map[string]bool{}
	for range 2 {
		b.provision(queue)
		b.publish("s", []int{1})
		source := b.source(b.system, queue)
		identities[b.take(source, 1, 10)[0].Identity] = true
		b.check(b.js.DeleteStream(b.ctx, "s"))
		if _, err := source.Receive(b.ctx, connectors.Demand{Messages: 1, Window: 10, WindowBytes: 1 << 20}); err == nil || b.ctx.Err() != nil {
			t.Fatalf("after its stream was deleted, Receive = %v", err)
		}
		_ = source.Close(b.ctx)
	}
	if len(identities) != 2 {
		t.Errorf("both messages are %v", identities)
	}
}

func TestFetchesAreBoundedInBytes(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{})
	b.provision(queue)
	for _, size := range []int{30_000, 30_000, 30_000, 500_000, 1} {
		must(b.js.Publish(b.ctx, queue.Subject, make([]byte, size)))
	}
	source := b.source(b.system, queue)
	receive := func(n int) {
		for range n {
			must(source.Receive(b.ctx, connectors.Demand{Messages: 1, Bytes: 1, Window: 100, WindowBytes: 100_000}))
		}
	}
	receive(3)
	b.awaitInfo(queue, 2, 3, 0)
	b.check(source.Settle(b.ctx, 3))
	receive(1)
	b.awaitInfo(queue, 1, 1, 0)
}

func TestEmptyMessageWithStatusIsData(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{})
	b.provision(queue)
	must(b.js.PublishMsg(b.ctx, &nats.Msg{Subject: queue.Subject, Header: nats.Header{"Status": {"408"}}}))
	if got := b.take(b.source(b.system, queue), 1, 1)[0].Message.Headers.Text("Status"); got != "408" {
		t.Errorf("Status is %q", got)
	}
}

func TestSubscriptionTakesNothing(t *testing.T) {
	for name, stream := range map[string]*jetstream.StreamConfig{
		"history": {}, "work queue": {Retention: jetstream.WorkQueuePolicy}, "no stream": nil,
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			topic := resolved(t, b.settings, connectors.UseTopic, address{Subject: "events.>"})
			if stream != nil {
				stream.Subjects = []string{"events.>"}
				b.stream(*stream)
				b.publish("events.old", []int{0})
			}
			subscription := b.settings.Subscription(topic, "qbridge.events.legacy")
			b.provision(subscription)
			var source connectors.Source
			if name != "history" { // which alone keeps what is published before the source opens
				source = b.source(b.system, subscription)
			}
			batch := numbered(topic, []int{1}, false)
			batch[0].Message.Route = "events.new"
			b.check(b.send(b.sink(b.system), batch)[0])
			if source == nil {
				source = b.source(b.system, subscription)
			}
			if d := b.take(source, 1, 1)[0]; d.Route != "events.new" || d.Message.ReplyTo != "" {
				t.Errorf("got %+v with ReplyTo %q", d, d.Message.ReplyTo)
			}
			b.check(errors.Join(source.Settle(b.ctx, 1), source.Close(b.ctx)))
			if stream != nil {
				b.wantStored(topic, []int{0, 1})
			}
		})
	}
}

func TestIdleQueuesShareConnections(t *testing.T) {
	b := newBench(t, "max_connections: 3") // one is the test's
	var sources []connectors.Source
	for i := range 20 {
		queue := b.standIn(address{Subject: fmt.Sprint("q", i)})
		b.provision(queue)
		sources = append(sources, b.source(b.system, queue))
		// A backlog would like a connection of its own, and has to do without.
		b.check(errors.Join(b.send(b.sink(b.system), numbered(queue, span(1, 200), false))...))
	}
	b.wantTaken(sources[7], span(1, 200))
}
