package kafka

import (
	"context"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
)

// readHalf leaves a topic with 1 to 4, of which the bridge has carried 1 and 2.
func (b *bench) readHalf(a *address) {
	b.t.Helper()
	b.awaitCoordinators()
	b.CreateTopic(b.topic, 1)
	source := b.open(a)
	b.produce(0, "1", "2", "3", "4")
	b.take(source, "1", "2")
	b.check(source.Close(b.ctx))
}

// wantWaiting asks as status, verify and retire do, and as browse does.
func (b *bench) wantWaiting(a *address, want int64) {
	b.t.Helper()
	var shown int64
	b.check(b.system.Scan(b.ctx, a, func(connectors.Delivery) (connectors.Verdict, error) {
		shown++
		return connectors.Keep, nil
	}))
	if info := must(b.system.Inspect(b.ctx, a)); info.Ready != want || shown != want {
		b.t.Errorf("%d are counted as waiting and %d are shown, want %d", info.Ready, shown, want)
	}
}

// A move to Kafka asks the operator to add the group.
func TestAnAddressThatGainsAGroupKeepsItsPlace(t *testing.T) {
	t.Parallel()
	for _, start := range []string{startAll, startNew} {
		t.Run(start, func(t *testing.T) {
			b := newBench(t)
			b.readHalf(b.address(address{Start: start}))
			a := b.address(address{Start: start, Group: b.Name("workers")})
			b.wantWaiting(a, 2)
			b.take(b.open(must(b.system.Partitions(b.ctx, a))[0]), "3", "4")
		})
	}
}

func TestStartNewPassesOverNothingOnceKafkaHasForgottenTheOffsets(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*bench, *address){
		"a move from Kafka": func(b *bench, a *address) { b.check(b.system.Bookmark(b.ctx, a)) },
		"a move to Kafka":   func(b *bench, a *address) { must(b.system.Seed(b.ctx, a, false)) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			a := b.address(address{Start: startNew, Group: b.Name("workers")})
			b.readHalf(a)
			must(b.Admin.DeleteGroup(b.ctx, a.Group))
			b.wantWaiting(a, 2)
			next(b, a)
			if offset := b.offset(a.Group, 0); offset != 2 {
				t.Errorf("the group would go on from offset %d, want 2", offset)
			}
		})
	}
}

// hookedStore runs a function before each Get.
type hookedStore struct {
	connectors.Store
	before func()
}

func (s hookedStore) Get(ctx context.Context, key string) ([]byte, error) {
	s.before()
	return s.Store.Get(ctx, key)
}

func TestTheLastCommitOfAMemberThatLeavesIsKept(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2", "3")
	a := b.address(address{Group: b.Name("workers")})
	b.setOffset(a.Group, 0, 1)
	application := b.Client(kgo.ConsumerGroup(a.Group), kgo.ConsumeTopics(b.topic), kgo.DisableAutoCommit())
	second := application.PollRecords(b.ctx, 1).Records()
	leave := sync.OnceFunc(func() {
		b.check(application.CommitRecords(b.ctx, second...))
		b.check(application.LeaveGroupContext(b.ctx))
	})

	// A source looks at the state after it has read the group's offset, and before it commits.
	b.env.SharedStore = hookedStore{b.env.SharedStore, leave}
	b = b.restarted()
	b.wantNoSource(a, connectors.ErrBusy, "has members")
	leave()
	b.take(b.open(a), "3")
}

func TestACommitThatAFrozenOwnerHadBegunRewindsNobody(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.produce(0, numbered(1, 10)...)
	frozen := b.open(b.fromStart()).(*source)

	b.env.Instance = "two"
	successor := b.restarted().open(b.fromStart())
	b.take(successor, numbered(1, 7)...)
	b.awaitOffset(b.ownGroup(), 0, 7)
	b.check(b.recheck(successor))
	for _, claim := range []bool{true, false} {
		b.wantError(frozen.commitSettled(b.ctx, claim), connectors.ErrBusy, "someone else")
		b.awaitOffset(b.ownGroup(), 0, 7)
	}
	b.check(b.system.commit(b.ctx, b.ownGroup(), frozen.topic, map[int32]position{0: {epoch: noEpoch}})) // as if it froze while seeding
	b.check(b.recheck(successor))
	b.awaitOffset(b.ownGroup(), 0, 7)
	b.take(successor, "8")
}

func TestWhatAKilledReaderMayHaveCarriedOverlapsUntilItIsPassed(t *testing.T) {
	b := newBench(t)
	a := b.address(address{Start: startAll, Group: b.Name("workers")})
	wantOverlap := func(want int64, when string) {
		t.Helper()
		if got := must(b.system.Overlap(b.ctx, a, 0)); got != want {
			t.Fatalf("%s, %d overlap, want %d", when, got, want)
		}
	}
	b.readHalf(a)
	wantOverlap(0, "after a clean stop")

	killed := b.open(a)
	b.hold(killed, "3", "4")
	killed.(*source).fail(errClosed) // it commits no more
	wantOverlap(2, "after a kill")

	b = b.restarted()
	brief := b.open(a)
	b.produce(0, "5")
	b.take(brief, "3")
	b.check(brief.Close(b.ctx))
	wantOverlap(1, "after a clean stop that came too soon")

	last := b.open(a)
	b.take(last, "4")
	b.check(last.Close(b.ctx))
	wantOverlap(0, "once they are passed")
}
