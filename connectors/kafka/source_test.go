package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func (b *bench) fromStart() *address { return b.address(address{Start: startAll}) }
func (b *bench) ownGroup() string    { return ownGroup(b.env.Bridge, b.topic) }

func (b *bench) recheck(source connectors.Source) error {
	return source.(connectors.Rechecker).Recheck(b.ctx)
}

// deleteBefore does what retention would.
func (b *bench) deleteBefore(offset int64) {
	b.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(b.topic, 0, offset, -1)
	b.check(must(b.Admin.DeleteRecords(b.ctx, offsets)).Error())
}

func TestOnlyWhatIsSettledIsCommitted(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, numbered(1, 100)...)
	source := b.open(b.fromStart())
	before := b.hold(source, numbered(1, 100)...)
	b.check(source.Settle(b.ctx, 30))
	b.awaitOffset(b.ownGroup(), 0, 30)
	b.check(b.recheck(source))
	b.check(b.system.Close(b.ctx)) // as in a crash

	b = b.restarted()
	if again := b.hold(b.open(b.fromStart()), numbered(31, 100)...); again[0].Identity != before[30].Identity {
		t.Errorf("a record had the identity %q, and then %q", before[30].Identity, again[0].Identity)
	}
}

func TestCommitsTrailByOneWindowAtMost(t *testing.T) {
	const window = 10
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, numbered(1, 200)...)
	source := b.open(b.fromStart())
	for settled := 0; settled < 200; {
		batch := must(source.Receive(b.ctx, connectors.Demand{Messages: 6, Bytes: 1 << 20, Window: window, WindowBytes: 1 << 20}))
		b.check(source.Settle(b.ctx, len(batch)))
		settled += len(batch)
		if offset := b.offset(b.ownGroup(), 0); offset < int64(settled-window) || offset > int64(settled) {
			t.Fatalf("with %d settled, the offset is %d", settled, offset)
		}
	}
}

func TestNoOffsetIsGuessed(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2", "3")
	b.wantNoSource(b.address(address{}), connectors.ErrUnreadable, b.topic, "group", "start: all")

	group := b.Name("workers")
	b.wantNoSource(b.address(address{Group: group}), connectors.ErrUnreadable, group, "no offsets")
	b.setOffset(group, 0, 1)
	source := b.open(b.address(address{Group: group, Start: startNew}))
	b.take(source, "2")
	b.check(source.Close(b.ctx))
	if offset := b.offset(group, 0); offset != 2 {
		t.Errorf("the application would go on from offset %d, want 2", offset)
	}

	b.setOffset(group, 0, 10)
	b.wantNoSource(b.address(address{Group: group}), connectors.ErrUnreadable, "offset 10", "ends at 3")
}

func TestStartNewHoldsForAllPartitionsAtOnceAndNotForLaterOnes(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 2)
	b.produce(0, "old")
	b.produce(1, "old")
	a := b.address(address{Start: startNew})
	first, whole := b.open(a.onePartition(0)), b.open(b.address(address{Group: b.Name("whole"), Start: startNew}))
	b.produce(0, "new")
	b.produce(1, "new")
	b.take(first, "new")
	b.take(b.open(a.onePartition(1)), "new")

	b.check(must(b.Admin.UpdatePartitions(b.ctx, 3, b.topic)).Error())
	testbroker.Eventually(t, func() error {
		if partitions, err := b.system.Partitions(b.ctx, a); len(partitions) != 3 {
			return errors.Join(errors.New("the new partition does not show"), err)
		}
		return nil
	})
	b.check(b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(b.ctx, b.records(2, "added")...).FirstErr())
	b.take(b.open(a.onePartition(2)), "added")
	b.wantError(b.recheck(whole), errMorePartitions)
}

func TestAMemberThatJoinsStopsTheBridge(t *testing.T) { newBench(t).wantStopForMember() }

func (b *bench) wantStopForMember() {
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2", "3")
	a := b.address(address{Group: b.Name("workers"), Start: startAll})
	source := b.open(a)
	b.take(source, "1")
	b.hold(source, "2", "3")
	b.awaitOffset(a.Group, 0, 1)

	application := b.Client(kgo.ConsumerGroup(a.Group), kgo.ConsumeTopics(b.topic), kgo.DisableAutoCommit())
	if got := application.PollRecords(b.ctx, 1).Records(); len(got) != 1 || string(got[0].Value) != "2" {
		b.t.Fatalf("the application began with %v, want the first that the bridge had not settled", got)
	}
	b.wantError(b.recheck(source), connectors.ErrBusy, a.Group, "has members")
	_, err := source.Receive(b.ctx, ample)
	b.wantError(err, connectors.ErrBusy)
	b.wantNoSource(a, connectors.ErrBusy, "has members")
}

func TestAGroupThatHasMovedOnIsNeverRewound(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, numbered(1, 10)...)
	a := b.address(address{Group: b.Name("workers"), Start: startAll})
	source := b.open(a)
	b.hold(source, "1", "2")
	b.setOffset(a.Group, 0, 8)
	b.check(source.Settle(b.ctx, 2))
	b.wantError(source.Close(b.ctx), connectors.ErrBusy, "someone else")
	b.take(b.restarted().open(a), "9", "10")
}

func TestAFrozenOwnerCommitsNothing(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, numbered(1, 10)...)
	frozen := b.open(b.fromStart())
	b.hold(frozen, "1", "2")

	b.env.Instance = "two"
	successor := b.restarted().open(b.fromStart())
	b.take(successor, numbered(1, 7)...)
	b.check(b.recheck(successor))
	b.check(frozen.Settle(b.ctx, 2))
	b.wantError(frozen.Close(b.ctx), connectors.ErrBusy)
	if offset := b.offset(b.ownGroup(), 0); offset != 7 {
		t.Errorf("the offset is %d, want the successor's 7", offset)
	}
	b.check(b.recheck(successor))
}

func TestBridgesThatShareNoStateDoNotBothRead(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2")
	source := b.open(b.fromStart())
	b.take(source, "1")
	b.awaitOffset(b.ownGroup(), 0, 1) // so the commit that a fence would spoil is that of Close

	b.env.SharedStore = &connectortest.MemoryStore{}
	other := b.restarted()
	other.wantNoSource(b.fromStart(), connectors.ErrBusy, `instance "one"`)
	b.check(source.Close(b.ctx))
	other.take(other.open(b.fromStart()), "2")
}

func TestRetentionThatOvertakesTheBridge(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 2)
	b.produce(0, "1", "2", "3")
	source := b.open(b.fromStart().onePartition(0))
	b.hold(source, "1", "2", "3")
	source.(connectors.Spiller).Spill() // so that it fetches nothing meanwhile
	b.produce(0, numbered(4, 10)...)
	b.deleteBefore(8)
	b.produce(1, "other")
	b.take(b.open(b.fromStart().onePartition(1)), "other") // so the fetch that was under way has ended

	// What is in flight is gone from Kafka, so the source must last until that is settled.
	brief, cancel := context.WithTimeout(b.ctx, 2*longestPoll)
	defer cancel()
	if _, err := source.Receive(brief, ample); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("with messages in flight, Receive returned the error %v", err)
	}
	b.check(source.Settle(b.ctx, 3))
	_, err := source.Receive(b.ctx, ample)
	b.wantError(err, connectors.ErrUnreadable)
	b.check(source.Close(b.ctx))
	b.wantNoSource(b.fromStart().onePartition(0), connectors.ErrUnreadable, "lost 5 records", "offsets 3 to 7", "on_gap: skip")

	var dropped int64
	source, err = b.tryOpen(b.address(address{OnGap: gapSkip}).onePartition(0), connectors.SourceOptions{OnDropped: func(n int64) { dropped += n }})
	b.check(err)
	b.take(source, "9", "10")
	b.check(source.Close(b.ctx))
	at := must(b.system.positions(b.ctx, b.ownGroup(), must(b.system.topic(b.ctx, b.topic, 0)), 0))[0]
	if dropped != 5 || at.mark.Lost != 5 {
		t.Errorf("it told of %d dropped records, and stored %d, want 5", dropped, at.mark.Lost)
	}
}

func TestATopicThatIsMadeAnew(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "same")
	source := b.open(b.fromStart())
	old := b.take(source, "same")[0]
	b.awaitOffset(b.ownGroup(), 0, 1)
	must(b.Admin.DeleteTopic(b.ctx, b.topic))
	_, err := source.Receive(b.ctx, ample)
	b.wantError(err, connectors.ErrNoQueue, b.topic)
	_ = source.Close(b.ctx) // there is nowhere to commit

	b.Kafka = b.For(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "same", "other")
	b.wantNoSource(b.fromStart(), connectors.ErrUnreadable, "made anew", "on_gap: skip")
	if fresh := b.take(b.open(b.address(address{OnGap: gapSkip})), "same", "other")[0]; fresh.Identity == old.Identity {
		t.Errorf("two records have the identity %q", old.Identity)
	}
}

func TestOffsetsThatKafkaHasForgotten(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	own, theirs := b.address(address{Start: startNew}), b.address(address{Group: b.Name("workers"), Start: startNew})
	subscription := addressOf(b.settings.Subscription(own, b.Name("subscription")))
	for i, a := range []*address{own, theirs, subscription} {
		source := b.open(a)
		b.produce(0, fmt.Sprint("read ", i))
		b.take(source, fmt.Sprint("read ", i))
		b.check(source.Close(b.ctx))
		must(b.Admin.DeleteGroup(b.ctx, a.group(b.env.Bridge)))
	}
	b.produce(0, "unread")
	b.take(b.open(own), "read 1", "read 2", "unread")
	b.wantNoSource(theirs, connectors.ErrUnreadable, theirs.Group, "last stood at 2")
	must(b.system.Provision(b.ctx, subscription, connectors.ProvisionOptions{}))
	b.take(b.open(subscription), "unread")
}

func TestWhatWasSettledDuringAnOutageDoesNotComeAgain(t *testing.T) {
	b, proxy := newBench(t).proxied()
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2", "3")
	source := b.open(b.fromStart())
	b.hold(source, "1", "2", "3")
	proxy.Down()
	b.check(source.Settle(b.ctx, 3))
	_, err := source.Receive(b.ctx, ample)
	b.wantError(err, nil, "cannot reach Kafka")
	if source.Close(b.ctx) == nil {
		t.Fatal("Close succeeded with no broker")
	}
	proxy.Up()
	b.produce(0, "4")
	b.take(b.restarted().open(b.fromStart()), "4")
}

func TestOnlyCommittedRecordsAreReadAndMarkersLeaveNoLag(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	producer := b.Client(kgo.TransactionalID(b.Name("application")))
	begin := func(bodies ...string) {
		b.check(producer.BeginTransaction())
		b.check(producer.ProduceSync(b.ctx, b.records(0, bodies...)...).FirstErr())
	}
	for i, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		begin(fmt.Sprint(i, "a"), fmt.Sprint(i, "b"))
		b.check(producer.EndTransaction(b.ctx, commit))
	}
	begin("open")
	source := b.open(b.fromStart())
	b.take(source, "1a", "1b", "3a", "3b")
	b.check(producer.EndTransaction(b.ctx, kgo.TryAbort))

	idle, cancel := context.WithCancel(b.ctx)
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer cancel()
	receiving.Go(func() {
		if got, err := source.Receive(idle, ample); !errors.Is(err, context.Canceled) {
			t.Errorf("Receive returned %d messages and the error %v", len(got), err)
		}
	})
	b.awaitOffset(b.ownGroup(), 0, 14)
}

// smallBudget has room for one batch of the test's, besides one that has to wait.
type smallBudget struct {
	mu   sync.Mutex
	held int64
}

func (b *smallBudget) change(bytes, limit int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held+bytes > limit {
		return false
	}
	b.held += bytes
	return true
}

func (b *smallBudget) TryReserve(bytes int64) bool { return b.change(bytes, 150<<10) }
func (b *smallBudget) Release(bytes int64)         { b.change(-bytes, 1<<40) }
func (*smallBudget) Standing() int64               { return 4 << 10 }

func (b *smallBudget) Reserve(_ context.Context, bytes int64) error {
	b.change(bytes, 1<<40)
	return nil
}

func TestAPartitionThatWaitsHoldsLittleAndStopsNoOther(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 2)
	var bodies []string
	for n := range 30 {
		bodies = append(bodies, fmt.Sprint(n, strings.Repeat(".", 100<<10)))
		b.Produce(append(b.records(0, bodies[n]), b.records(1, bodies[n])...)...)
	}
	budgets, sources := [2]*smallBudget{{}, {}}, [2]connectors.Source{}
	for i := range sources {
		sources[i] = must(b.tryOpen(b.fromStart().onePartition(int32(i)), connectors.SourceOptions{Budget: budgets[i]}))
	}
	b.hold(sources[0], bodies[0])
	b.take(sources[1], bodies...)

	waiting := sources[0].(*source)
	waiting.mu.Lock()
	ahead := waiting.queued
	waiting.mu.Unlock()
	if ahead > 150<<10 {
		t.Errorf("the partition that waits has fetched %d bytes ahead", ahead)
	}
	waiting.Spill()
	if !budgets[0].change(0, 0) {
		t.Error("Spill left room reserved")
	}
	b.hold(waiting, bodies[1:]...)
	for i, source := range sources {
		b.check(source.Close(b.ctx))
		if budgets[i].held != 0 {
			t.Errorf("partition %d left %d bytes reserved", i, budgets[i].held)
		}
	}
}

func TestACompressedBatchCountsAtItsFullSize(t *testing.T) {
	b := newBench(t)
	b.settings.Compression = "zstd"
	b.CreateTopic(b.topic, 1)
	bodies := slices.Repeat([]string{strings.Repeat(".", 10_000)}, 90)
	sink, budget := b.sink(connectors.SinkOptions{}), &smallBudget{}
	b.store(sink, b.outgoing(bodies...))
	b.store(sink, b.outgoing(bodies...))
	source := must(b.tryOpen(b.fromStart(), connectors.SourceOptions{Budget: budget}))
	for range 2 {
		b.take(source, bodies[0])
		if budget.change(0, 800_000) || !budget.change(0, 1_200_000) {
			t.Fatal("the source has not reserved about the size of one batch")
		}
		b.take(source, bodies[1:]...)
	}
	b.check(source.Close(b.ctx))
	if budget.held != 0 {
		t.Errorf("it left %d bytes reserved", budget.held)
	}
}

func TestStartNewCountsFromBeforeTheDestinationIsReady(t *testing.T) {
	b := newBench(t)
	b.awaitCoordinators()
	b.CreateTopic(b.topic, 1)
	b.produce(0, "old")
	partitions := must(b.system.Partitions(b.ctx, b.address(address{Start: startNew})))
	b.produce(0, "meanwhile", "new")
	b.take(b.open(partitions[0]), "meanwhile", "new")
}

func TestSubscriptionsToOneTopicGoAtTheirOwnPace(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "before")
	subscribe := func(start string) connectors.Source {
		return b.open(b.settings.Subscription(b.address(address{Start: start}), b.Name("subscription")))
	}
	late, early := subscribe(""), subscribe(startAll)
	b.produce(0, "after")
	b.take(late, "after")
	b.take(early, "before", "after")
}

func TestABacklogDoesNotHaveAQuietTopicPolledMoreOften(t *testing.T) {
	b := newBench(t)
	quietAddress := resolved(address{Start: startAll}, b.topic+"-quiet")
	b.CreateTopic(b.topic, 1)
	b.CreateTopic(quietAddress.Topic, 1)
	var bodies []string
	for n := range 30 {
		bodies = append(bodies, fmt.Sprint(n, strings.Repeat(".", 10<<10)))
		b.produce(0, bodies[n])
	}
	var polls atomic.Int64 // that wait for the quiet topic alone
	id, relayed := must(b.system.topic(b.ctx, b.topic, 0)).id, *b.settings
	relayed.proxy = b.relay(func(key kmsg.Key, request []byte) bool {
		if key == kmsg.Fetch && !bytes.Contains(request, id[:]) {
			polls.Add(1)
		}
		return false
	})
	b.settings = &relayed
	b = b.restarted()
	quiet, began := b.open(quietAddress), time.Now()
	b.Produce(&kgo.Record{Topic: quietAddress.Topic, Value: []byte("first")})
	b.take(quiet, "first")

	busy := b.open(b.fromStart())
	for _, want := range bodies { // so small a window leaves the backlog out of a fetch after each record
		got := must(busy.Receive(b.ctx, connectors.Demand{Messages: 1, Bytes: 1, Window: 100, WindowBytes: 1}))
		if string(got[0].Message.Body) != want {
			t.Fatalf("got %.5q, want %.5q", got[0].Message.Body, want)
		}
	}
	if got, most := polls.Load(), 5+int64(time.Since(began)/longestPoll); got > most {
		t.Errorf("the quiet topic was polled %d times, want at most %d", got, most)
	}
	b.Produce(&kgo.Record{Topic: quietAddress.Topic, Value: []byte("second")})
	b.take(quiet, "second")
}

func TestATopicThatComesAfterItsPipeIsReadFromItsStart(t *testing.T) {
	b := newBench(t)
	b.awaitCoordinators()
	subscription := b.settings.Subscription(b.address(address{}), b.Name("subscription"))
	_, err := b.system.Provision(b.ctx, subscription, connectors.ProvisionOptions{})
	b.wantError(err, connectors.ErrNoQueue)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "first")
	b = b.restarted()
	source := b.open(subscription)
	b.produce(0, "second")
	b.take(source, "first", "second")
}

func TestABacklogOutlastsAChangeOfGroup(t *testing.T) {
	for _, start := range []string{startNew, startAll} {
		for _, next := range []string{"", "others"} {
			t.Run(start+" "+next, func(t *testing.T) {
				b := newBench(t)
				b.CreateTopic(b.topic, 1)
				source := b.open(b.address(address{Group: b.Name("workers"), Start: start}))
				b.produce(0, "carried", "backlog")
				b.take(source, "carried")
				b.check(source.Close(b.ctx))
				edited := b.address(address{Start: start})
				if next != "" {
					edited.Group = b.Name(next)
				}
				source = b.open(edited)
				b.produce(0, "later")
				b.take(source, "backlog", "later")
			})
		}
	}
}

func TestAnUndoneChangeOfGroupRepeatsNothing(t *testing.T) {
	for _, groups := range [][2]string{{"", "workers"}, {"workers", ""}, {"workers", "others"}} {
		t.Run(groups[0]+" "+groups[1], func(t *testing.T) {
			b := newBench(t)
			b.CreateTopic(b.topic, 1)
			var addresses []*address
			for _, group := range groups {
				if group != "" {
					group = b.Name(group)
				}
				addresses = append(addresses, b.address(address{Group: group, Start: startAll}))
			}
			for n, body := range []string{"before", "edited", "undone", "edited again"} {
				source := b.open(addresses[n%2])
				b.produce(0, body)
				b.take(source, body)
				b.check(source.Close(b.ctx))
			}
		})
	}
}

func TestAnUndoneChangeOfGroupSkipsNothing(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	own, theirs := b.address(address{Start: startAll}), b.address(address{Group: b.Name("workers")})
	b.check(b.open(own).Close(b.ctx))
	b.produce(0, "not carried", "carried")
	b.setOffset(theirs.Group, 0, 1)
	source := b.open(theirs)
	b.take(source, "carried")
	b.check(source.Close(b.ctx))
	b.take(b.open(own), "not carried")
}

// The text is what a release has stored, and never changes.
func TestTheFormatOfAMemo(t *testing.T) {
	const key, stored = "memo/qbridge.reader.orders/orders", `{"qbridge":1,"awaited":true,"group":"workers"}`
	store, a := &connectortest.MemoryStore{}, resolved(address{}, "orders")
	s, want := &system{env: connectors.Env{Bridge: "qbridge", SharedStore: store}}, memo{Version: markVersion, Awaited: true, Group: "workers"}
	s.saveMemo(t.Context(), a, want)
	if text, read := string(must(store.Get(t.Context(), key))), must(s.loadMemo(t.Context(), a)); text != stored || read != want {
		t.Errorf("wrote %s, and read %+v", text, read)
	}
}

// The texts are what a release has stored, and never change.
func TestTheFormatsAfterAChangeOfGroup(t *testing.T) {
	store, a := &connectortest.MemoryStore{}, resolved(address{}, "orders")
	s := &system{env: connectors.Env{Bridge: "qbridge", SharedStore: store}}
	s.saveMemo(t.Context(), a, memo{Group: "workers"})
	s.saveMemo(t.Context(), a, memo{Group: "others"})
	if text := string(must(store.Get(t.Context(), s.memoKey(a)))); text != `{"qbridge":1,"group":"others","former":"workers"}` {
		t.Errorf("the memo is %s", text)
	}
	if m := decodeMark(`{"qbridge":1,"topic":"t","took_over":6}`); m.TookOver != 6 {
		t.Errorf("the mark is read as %+v", m)
	}
}
