package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// recordStore is the part of a connectors.Store that checkpoints use.
type recordStore struct {
	connectors.Store
	values sync.Map
}

func (s *recordStore) Get(_ context.Context, key string) ([]byte, error) {
	value, _ := s.values.Load(key)
	data, _ := value.([]byte)
	return data, nil
}

func (s *recordStore) Put(_ context.Context, key string, value []byte) error {
	s.values.Store(key, value)
	return nil
}

// restart returns a new system that has the state of the bench's.
func (b *bench) restart() *system {
	if b.system.env.Store == nil {
		b.system.env.Store = new(recordStore)
	}
	sys := b.open(b.settings)
	sys.env.Store = b.system.env.Store
	return sys
}

func (b *bench) awaitConsumer(name string, ok func(*jetstream.ConsumerInfo) bool) {
	b.Helper()
	testbroker.Eventually(b, func() error {
		c, err := must(b.system.link(b.ctx, readConn)).consumer(b.ctx, "S", name)
		if err == nil && !ok(c) {
			return fmt.Errorf("the consumer is %+v", c)
		}
		return err
	})
}

func TestCrashesUseUpNoDeliveries(t *testing.T) {
	for name, retention := range map[string]jetstream.RetentionPolicy{"history": jetstream.LimitsPolicy, "work queue": jetstream.WorkQueuePolicy} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			const wait = 300 * time.Millisecond
			app := b.consumer(b.stream(jetstream.StreamConfig{Retention: retention}), jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: wait})
			b.publish("s", span(1, 5))
			queue := b.standIn(address{Subject: "s", Consumer: "app"})
			for range 3 {
				doomed := b.restart()
				b.wantTaken(b.source(doomed, queue), span(1, 3))
				b.check(doomed.Close(b.ctx))
				time.Sleep(2 * wait) // after which the server would skip them
			}
			source := b.source(b.system, queue)
			b.wantTaken(source, span(1, 5))
			b.check(errors.Join(source.Settle(b.ctx, 3), source.Close(b.ctx)))
			if config := must(app.Info(b.ctx)).Config; config.MaxDeliver != 1 || config.Metadata[metadataMaxDeliver] != "" {
				t.Errorf("the application's consumer is left as %+v", config)
			}
			if back := b.fetch(app, 2); len(back) != 2 || string(back[0].Data()) != "4" {
				t.Errorf("the application got %d messages back", len(back))
			}
		})
	}
}

func TestALimitThatStaysIsReported(t *testing.T) {
	b := newBench(t)
	b.consumer(b.stream(jetstream.StreamConfig{}), jetstream.ConsumerConfig{MaxDeliver: 4})
	b.publish("s", span(1, 10))
	queue := b.standIn(address{Subject: "s", Consumer: "app", Shared: true})
	for life, want := range []string{"", "", "3 of the 4 deliveries"} {
		source := b.source(b.system, queue)
		d := b.take(source, 1, 1)[0]
		if string(d.Message.Body) != "1" || !strings.Contains(d.NearLimit, want) || want == "" && d.NearLimit != "" {
			t.Errorf("life %d took %s, near its limit: %q", life, d.Message.Body, d.NearLimit)
		}
		b.check(source.Close(b.ctx))
	}
	b.awaitConsumer("app", func(c *jetstream.ConsumerInfo) bool { return c.Delivered.Stream == 1 }) // a window of 1 took no other
}

func TestAnExpiredConsumerResumes(t *testing.T) {
	const threshold = 4 * time.Second // the consumer must last until the source opens
	for name, c := range map[string]struct {
		stream jetstream.StreamConfig
		keys   address
	}{
		"the stream's limit": {jetstream.StreamConfig{ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: threshold}}, address{Start: startNew}},
		"an application's":   {keys: address{Consumer: "app"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(c.stream)
			c.keys.Subject = "s"
			queue, sys := b.standIn(c.keys), b.restart()
			b.publish("s", span(-2, 0))
			if c.keys.Consumer != "" {
				b.consumer(stream, jetstream.ConsumerConfig{InactiveThreshold: threshold, DeliverPolicy: jetstream.DeliverNewPolicy})
			}
			source := b.source(sys, queue)
			var publishing sync.WaitGroup
			publishing.Go(func() { b.publish("s", span(1, 3)) })
			b.wantTaken(source, span(1, 3))
			publishing.Wait()
			b.check(errors.Join(source.Settle(b.ctx, 3), source.Close(b.ctx)))
			b.awaitConsumer(cmp.Or(queue.Consumer, sys.ownConsumer(queue, false)), func(c *jetstream.ConsumerInfo) bool { return c == nil })

			b.publish("s", span(4, 6))
			b.provision(queue)
			b.wantTaken(b.source(b.restart(), queue), span(4, 6))
		})
	}
}

func TestAnInterestStreamKeepsItsConsumerUntilTheQueueIsHomeAgain(t *testing.T) {
	b := newBench(t)
	app := b.consumer(b.stream(jetstream.StreamConfig{Retention: jetstream.InterestPolicy}), jetstream.ConsumerConfig{InactiveThreshold: time.Hour})
	b.check(b.source(b.system, b.standIn(address{Subject: "s", Consumer: "app"})).Close(b.ctx))
	if threshold := must(app.Info(b.ctx)).Config.InactiveThreshold; threshold != 0 {
		t.Errorf("while the bridge is stopped, the consumer and its messages expire after %s", threshold)
	}
	b.provision(b.home(address{Subject: "s", Consumer: "app"}))
	if threshold := must(app.Info(b.ctx)).Config.InactiveThreshold; threshold != time.Hour {
		t.Errorf("the application's threshold is %s", threshold)
	}
}

func TestAWorkQueueMayLimitItsConsumers(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{
		Retention: jetstream.WorkQueuePolicy, ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: 20 * time.Second, MaxAckPending: 10},
	})
	b.publish("s", span(1, 3))
	b.wantTaken(b.source(b.system, b.standIn(address{Subject: "s"})), span(1, 3))
}

func TestAConfirmedSettlementSurvivesACrash(t *testing.T) {
	for name, stream := range map[string]jetstream.StreamConfig{"history": {}, "work queue": {Retention: jetstream.WorkQueuePolicy}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.stream(stream)
			b.publish("s", span(1, 50))
			queue, line := b.standIn(address{Subject: "s", Start: startAll}), testbroker.NewProxy(t, b.server.Addr)
			source := must(b.open(valid(t, at(line.URL(b.server.URL)))).OpenSource(b.ctx, queue, connectors.SourceOptions{ConfirmSettle: true}))
			b.wantTaken(source, span(1, 30))
			b.check(source.Settle(b.ctx, 20))
			line.BlackHole()
			brief, cancel := context.WithTimeout(b.ctx, 100*time.Millisecond)
			defer cancel()
			if source.Settle(brief, 5) == nil {
				t.Error("a settlement that never arrived was confirmed")
			}
			line.Down()
			b.wantTaken(b.source(b.system, queue), span(21, 50))
		})
	}
}

func TestAWildcardSubscriberHidesNoApplication(t *testing.T) {
	b := newBench(t)
	app := b.consumer(b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}), jetstream.ConsumerConfig{})
	must(b.conn.Subscribe(">", func(*nats.Msg) {}))
	defer must(app.Consume(func(jetstream.Msg) {})).Stop()
	b.awaitConsumer("app", hasActiveReader)
	queue := b.standIn(address{Subject: "s"})
	_, err := b.system.OpenSource(b.ctx, queue, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrBusy)
	b.awaitInfo(queue, 0, 0, 1)
}

func TestDomainsHaveTheirOwnReaders(t *testing.T) {
	t.Parallel()
	servers := testbroker.StartNATSLeaf(t, "", nil)
	b := &bench{T: t, ctx: t.Context()}
	for i, server := range []*testbroker.NATS{servers.Hub, servers.Leaf} {
		b.settings = valid(t, at(server.URL))
		b.system = b.open(b.settings)
		b.conn, b.js = server.Connect()
		b.consumer(b.stream(jetstream.StreamConfig{Subjects: []string{fmt.Sprint("s", i)}}), jetstream.ConsumerConfig{})
		_, err := b.system.OpenSource(b.ctx, b.standIn(address{Subject: fmt.Sprint("s", i), Stream: "S", Consumer: "app"}), connectors.SourceOptions{})
		b.check(err)
	}
}

// The text is what a release has stored, and never changes.
func TestCheckpointVersion1(t *testing.T) {
	const key, stored = "checkpoint s app", `{"version":1,"stream_created":"2026-01-02T03:04:05Z","next":7,` +
		`"consumer":{"durable_name":"app","deliver_policy":"all","ack_policy":"explicit","replay_policy":"instant","inactive_threshold":1000000000,"num_replicas":0}}`
	settings := valid(t, at("nats://host"))
	queue := resolved(t, settings, connectors.UseStandIn, address{Subject: "s", Consumer: "app"})
	sys := &system{settings: settings, env: connectors.Env{Store: new(recordStore)}}
	stream := &jetstream.StreamInfo{Created: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}
	_ = sys.env.Store.Put(t.Context(), key, []byte(stored))
	config, err := sys.resumingConfig(t.Context(), stream, queue, false)
	if err != nil || config.OptStartSeq != 7 || config.InactiveThreshold != time.Second {
		t.Errorf("read %+v, %v", config, err)
	}
}

func TestWhatAnApplicationGaveUpOnStillCrosses(t *testing.T) {
	b := newBench(t)
	app := b.consumer(b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}), jetstream.ConsumerConfig{MaxDeliver: 1})
	b.publish("s", span(1, 6))
	for i, m := range b.fetch(app, 4) {
		if i%2 == 0 {
			b.check(m.Nak())
		} else {
			b.check(m.DoubleAck(b.ctx))
		}
	}
	b.check(b.fetch(app, 1)[0].DoubleAck(b.ctx))
	b.awaitConsumer("app", func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending == 0 })
	b.wantTaken(b.source(b.system, b.standIn(address{Subject: "s"})), []int{1, 3, 6})
}

func TestATopicKeepsItsPositionWhenItsSubjectChanges(t *testing.T) {
	for name, retention := range map[string]jetstream.RetentionPolicy{"history": jetstream.LimitsPolicy, "interest": jetstream.InterestPolicy} {
		for _, crossed := range []int{0, 2} {
			t.Run(fmt.Sprint(name, crossed), func(t *testing.T) {
				b := newBench(t)
				stream := b.stream(jetstream.StreamConfig{Subjects: []string{"events.>"}, Retention: retention})
				subscription := func(subject string) connectors.Address {
					a := b.settings.Subscription(resolved(t, b.settings, connectors.UseTopic, address{Subject: subject}), "qbridge.topic.orders.legacy")
					b.provision(a)
					return a
				}
				b.publish("events.order.paid", span(-2, 0))
				narrow := subscription("events.order.*")
				b.publish("events.order.paid", span(1, 5))
				if crossed > 0 {
					source := b.source(b.system, narrow)
					b.wantTaken(source, span(1, crossed))
					b.check(errors.Join(source.Settle(b.ctx, crossed), source.Close(b.ctx)))
				}
				b.wantTaken(b.source(b.system, subscription("events.order.>")), span(crossed+1, 5))
				if n := must(stream.Info(b.ctx)).State.Consumers; n != 1 {
					t.Errorf("the stream has %d consumers", n)
				}
			})
		}
	}
}

func TestAConsumerThatWasDeletedWithItsBacklogIsReported(t *testing.T) {
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{})
	queue, sys := b.standIn(address{Subject: "s", Start: startNew}), b.restart()
	provision := func() connectors.Change { return must(sys.Provision(b.ctx, queue, connectors.ProvisionOptions{})) }
	if change := provision(); change.Created {
		t.Errorf("the first start gives %+v", change)
	}
	b.check(b.source(sys, queue).Close(b.ctx))
	b.check(stream.DeleteConsumer(b.ctx, sys.ownConsumer(queue, false)))
	if change := provision(); !change.Created {
		t.Errorf("without its consumer, the queue gives %+v", change)
	}
}

// provisionedOrders returns the queue "orders" at an address, as a pipe has it before it opens.
func (b *bench) provisionedOrders(sys *system, keys address) *address {
	b.Helper()
	keys.settings, keys.use = b.settings, connectors.UseStandIn
	if problems := keys.Resolve("orders"); len(problems) > 0 {
		b.Fatal(problems)
	}
	must(sys.Provision(b.ctx, &keys, connectors.ProvisionOptions{}))
	return &keys
}

func TestAQueueKeepsItsPositionWhenItsAddressChanges(t *testing.T) {
	own, named := address{Subject: "s.a", Start: startNew}, address{Subject: "s.a", Start: startNew, Consumer: "app"}
	for name, c := range map[string]struct {
		before, after address
		first         int
	}{
		"a wider subject":          {own, address{Subject: "s.>", Start: startNew}, 3},
		"a consumer":               {own, named, 3},
		"no consumer":              {named, own, 3},
		"no consumer, start all":   {named, address{Subject: "s.a", Start: startAll}, 3},
		"a wider subject, its all": {own, address{Subject: "s.>", Start: startAll}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.stream(jetstream.StreamConfig{Subjects: []string{"s.>"}})
			sys := b.restart()
			b.publish("s.b", span(0, 0))
			source := b.source(sys, b.provisionedOrders(sys, c.before))
			b.publish("s.a", span(1, 5))
			b.wantTaken(source, span(1, 2))
			b.check(errors.Join(source.Settle(b.ctx, 2), source.Close(b.ctx)))
			source = b.source(sys, b.provisionedOrders(sys, c.after))
			b.publish("s.a", span(6, 12))
			b.wantTaken(source, span(c.first, 6))
		})
	}
}

func TestAnUndoneEditRepeatsNothing(t *testing.T) {
	own := address{Subject: "s.a", Start: startNew}
	for name, edited := range map[string]address{
		"a wider subject": {Subject: "s.>", Start: startNew},
		"a consumer":      {Subject: "s.a", Start: startNew, Consumer: "app"},
		"shared":          {Subject: "s.a", Start: startNew, Shared: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(jetstream.StreamConfig{Subjects: []string{"s.>"}})
			sys := b.restart()
			for n, keys := range []address{own, edited, own} {
				source := b.source(sys, b.provisionedOrders(sys, keys))
				b.publish("s.a", span(3*n+1, 3*n+3))
				b.wantTaken(source, span(2*n+1, 2*n+2))
				b.check(errors.Join(source.Settle(b.ctx, 2), source.Close(b.ctx)))
				if got := must(stream.Info(b.ctx)).State.Consumers; n == 1 && got != 1 {
					t.Errorf("%d consumers would each keep the messages of an interest stream", got)
				}
			}
		})
	}
}

func TestAnUndoneEditSkipsNothing(t *testing.T) {
	own := address{Subject: "s.>", Start: startNew}
	for name, edited := range map[string]address{
		"a narrower subject":       {Subject: "s.a", Start: startNew},
		"a consumer that is ahead": {Subject: "s.>", Consumer: "app"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(jetstream.StreamConfig{Subjects: []string{"s.>"}})
			sys := b.restart()
			b.provisionedOrders(sys, own)
			b.publish("s.b", span(1, 2))
			b.consumer(stream, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy})
			b.check(b.source(sys, b.provisionedOrders(sys, edited)).Close(b.ctx))
			source := b.source(sys, b.provisionedOrders(sys, own))
			b.publish("s.b", span(3, 4))
			b.wantTaken(source, span(1, 2))
		})
	}
}

func TestAnEditThatIsUndoneBeforeItsPipeOpensChangesNothing(t *testing.T) {
	own := address{Subject: "s.a", Start: startNew}
	for name, edited := range map[string]address{
		"an application's consumer": {Subject: "s.a", Start: startNew, Consumer: "app"},
		"all of a wider subject":    {Subject: "s.>", Start: startAll},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(jetstream.StreamConfig{Subjects: []string{"s.>"}})
			sys := b.restart()
			b.publish("s.a", span(0, 0))
			b.provisionedOrders(sys, own)
			app := b.consumer(stream, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy})
			b.provisionedOrders(sys, edited)
			b.publish("s.a", span(1, 2))
			b.check(b.fetch(app, 1)[0].DoubleAck(b.ctx))
			b.wantTaken(b.source(sys, b.provisionedOrders(sys, own)), span(1, 2))
		})
	}
}

func TestAStandInThatComesAfterItsPipeIsReadFromItsStart(t *testing.T) {
	b := newBench(t)
	queue, sys := b.standIn(address{Subject: "s", Start: startNew, Replicas: 3}), b.restart()
	if _, err := sys.Provision(b.ctx, queue, connectors.ProvisionOptions{}); err == nil {
		t.Fatal("one server has created three replicas")
	}
	b.stream(jetstream.StreamConfig{})
	b.publish("s", span(1, 2))
	source := b.source(sys, queue)
	b.publish("s", span(3, 4))
	b.wantTaken(source, span(1, 2))
}

// The text is what a release has stored, and never changes.
func TestLastReaderVersion1(t *testing.T) {
	sys := &system{env: connectors.Env{Store: new(recordStore)}}
	_ = sys.env.Store.Put(t.Context(), "reader orders", []byte(`{"version":1,"stream_created":"2026-01-02T03:04:05Z","consumer":"app"}`))
	stream := &jetstream.StreamInfo{Created: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}
	if name, err := sys.loadLastReader(t.Context(), stream, &address{queue: "orders", use: connectors.UseStandIn}); name != "app" {
		t.Errorf("read %q, %v", name, err)
	}
}
