package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

const testPipe = "0badcafe"

var ample = connectors.Demand{Messages: 1000, Bytes: 16 << 20, Window: 1000, WindowBytes: 16 << 20}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func valid(t *testing.T, s *settings) *settings {
	t.Helper()
	if problems := s.Validate(); len(problems) > 0 {
		t.Fatal(problems)
	}
	return s
}

func resolved(keys address, name string) *address {
	keys.use, keys.partition = connectors.UseStandIn, everyPartition
	if problems := keys.Resolve(name); len(problems) > 0 {
		panic(problems)
	}
	return &keys
}

// bench is a bridge of its own on the shared broker, and one topic that is not created yet.
type bench struct {
	*testbroker.Kafka
	t        *testing.T
	ctx      context.Context
	settings *settings
	env      connectors.Env
	system   *system
	topic    string
}

func newBench(t *testing.T) *bench {
	t.Helper()
	t.Parallel()
	return newBenchOn(t, testbroker.SharedKafka(t))
}

func newBenchOn(t *testing.T, cluster *testbroker.Kafka) *bench {
	t.Helper()
	b := &bench{Kafka: cluster, t: t}
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(cancel)
	b.ctx, b.settings = ctx, valid(t, &settings{Brokers: slices.Clone(b.Brokers)})
	b.env = connectors.Env{Bridge: b.Name("bridge"), Instance: "one", System: "log", Log: slog.New(slog.DiscardHandler), SharedStore: &connectortest.MemoryStore{}}
	b.topic = "orders-" + b.env.Bridge
	return b.restarted()
}

// restarted returns another process of the same bridge, with the same state.
func (b *bench) restarted() *bench {
	next := *b
	next.system = b.settings.Open(b.env).(*system)
	b.t.Cleanup(func() { _ = next.system.Close(b.ctx) })
	return &next
}

// proxied returns the same bridge behind a proxy.
func (b *bench) proxied() (*bench, *testbroker.Proxy) {
	proxy, next, s := testbroker.NewProxy(b.t, b.Brokers[0]), *b, *b.settings
	s.proxy, next.settings = proxy.Addr, &s
	return next.restarted(), proxy
}

func (b *bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// wantError checks an error's class, where nil is none, and some of its words.
func (b *bench) wantError(err, class error, words ...string) {
	b.t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) || class == nil && !connectors.InDoubt(err) {
		b.t.Fatalf("got the error %v, want one of the class %v", err, class)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			b.t.Fatalf("the error %q does not say %q", err, word)
		}
	}
}

func (b *bench) address(keys address) *address { return resolved(keys, b.topic) }

func numbered(first, last int) (bodies []string) {
	for n := first; n <= last; n++ {
		bodies = append(bodies, strconv.Itoa(n))
	}
	return bodies
}

func (b *bench) records(partition int32, bodies ...string) (records []*kgo.Record) {
	for _, body := range bodies {
		records = append(records, &kgo.Record{Topic: b.topic, Partition: partition, Value: []byte(body)})
	}
	return records
}

func (b *bench) produce(partition int32, bodies ...string) {
	b.t.Helper()
	b.Produce(b.records(partition, bodies...)...)
}

// wantStored compares all that a consumer of committed records sees. A transaction shows a moment after its commit.
func (b *bench) wantStored(want ...string) {
	b.t.Helper()
	b.Read(b.topic, len(want))
	var got []string
	for _, r := range b.Records(b.topic) {
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, want) {
		b.t.Fatalf("the topic holds %d records %.20q, want %d: %.20q", len(got), got, len(want), want)
	}
}

// setOffset commits as an application or an operator would.
func (b *bench) setOffset(group string, partition int32, offset int64) {
	b.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(b.topic, partition, offset, -1)
	testbroker.Eventually(b.t, func() error { return b.Admin.CommitAllOffsets(b.ctx, group, offsets) })
}

// offset returns -1 if the group has none. Like a consumer, it waits for a transaction's offsets to show.
func (b *bench) offset(group string, partition int32) int64 {
	b.t.Helper()
	var all kadm.OffsetResponses
	testbroker.Eventually(b.t, func() (err error) {
		all, err = b.Admin.FetchOffsets(kadm.RequireStable(b.ctx), group)
		return cmp.Or(err, all.Error())
	})
	if found, ok := all.Lookup(b.topic, partition); ok {
		return found.At
	}
	return -1
}

func (b *bench) awaitOffset(group string, partition int32, want int64) {
	b.t.Helper()
	testbroker.Eventually(b.t, func() error {
		if got := b.offset(group, partition); got != want {
			return fmt.Errorf("the offset is %d, want %d", got, want)
		}
		return nil
	})
}

// tryOpen waits out a coordinator that is still loading, as a pipe does.
func (b *bench) tryOpen(a connectors.Address, options connectors.SourceOptions) (source connectors.Source, err error) {
	b.t.Helper()
	testbroker.Eventually(b.t, func() error {
		if source, err = b.system.OpenSource(b.ctx, a, options); errors.Is(err, connectors.ErrUnavailable) || connectors.InDoubt(err) {
			return err
		}
		return nil
	})
	return source, err
}

func (b *bench) open(a connectors.Address) connectors.Source {
	b.t.Helper()
	source, err := b.tryOpen(a, connectors.SourceOptions{})
	b.check(err)
	return source
}

func (b *bench) wantNoSource(a connectors.Address, class error, words ...string) {
	b.t.Helper()
	_, err := b.tryOpen(a, connectors.SourceOptions{})
	b.wantError(err, class, words...)
}

// hold receives messages, which must have these bodies, and settles none.
func (b *bench) hold(source connectors.Source, want ...string) (held []connectors.Delivery) {
	b.t.Helper()
	for len(held) < len(want) {
		demand := ample
		demand.Messages = min(demand.Messages, len(want)-len(held))
		batch, err := source.Receive(b.ctx, demand)
		b.check(err)
		for _, d := range batch {
			if got := string(d.Message.Body); got != want[len(held)] {
				b.t.Fatalf("message %d is %.20q, want %.20q", len(held)+1, got, want[len(held)])
			}
			held = append(held, d)
		}
	}
	return held
}

func (b *bench) take(source connectors.Source, want ...string) []connectors.Delivery {
	b.t.Helper()
	held := b.hold(source, want...)
	b.check(source.Settle(b.ctx, len(held)))
	return held
}

func (b *bench) sink(options connectors.SinkOptions) connectors.Sink {
	options.Pipe, options.Window = cmp.Or(options.Pipe, testPipe), cmp.Or(options.Window, 256)
	return must(b.system.OpenSink(b.ctx, options))
}

func (b *bench) outgoing(bodies ...string) (batch []connectors.Outgoing) {
	to := b.address(address{})
	for _, body := range bodies {
		batch = append(batch, connectors.Outgoing{To: to, Message: &message.Message{Properties: message.Properties{Persistent: true}, Body: []byte(body)}})
	}
	return batch
}

// send returns a result for each message.
func (b *bench) send(sink connectors.Sink, batch []connectors.Outgoing) []error {
	if results := sink.Send(b.ctx, batch).Wait(b.ctx); results != nil {
		return results
	}
	return make([]error, len(batch))
}

func (b *bench) store(sink connectors.Sink, batch []connectors.Outgoing) {
	b.t.Helper()
	b.check(errors.Join(b.send(sink, batch)...))
}

// awaitCoordinators is for tests that make a single attempt. A new broker starts its coordinators only when it is first asked for one.
func (b *bench) awaitCoordinators() {
	b.t.Helper()
	name := b.env.Bridge + ".log." + testPipe
	testbroker.Eventually(b.t, func() error {
		_, err := b.Admin.FetchOffsets(b.ctx, name)
		tx := transactor{producer: producer{transaction: name}, client: must(b.system.control())}
		return cmp.Or(err, tx.fence(b.ctx))
	})
}
