package kafka

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// sharingState returns an instance of the bridge that another can replace.
func (b *bench) sharingState(instance string) *bench {
	next := *b
	next.env.Instance, next.env.Replaceable = instance, true
	return next.restarted()
}

// freezeInCommit has an owner settle two records, and holds its commit back at one request.
// thaw lets that go on, and returns when the owner has ended.
func (b *bench) freezeInCommit(a *address, at kmsg.Key) (thaw func()) {
	var armed atomic.Bool
	frozen, thawed, closed := make(chan struct{}), make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(thawed) })
	b.t.Cleanup(release)
	owner, relayed := *b, *b.settings
	relayed.proxy = b.relay(func(key kmsg.Key, _ []byte) bool {
		if (key == at || key == kmsg.OffsetCommit) && armed.Swap(false) {
			close(frozen)
			<-thawed
		}
		return false
	})
	owner.settings = &relayed
	source := must(owner.restarted().tryOpen(a, connectors.SourceOptions{ConfirmSettle: true}))
	b.hold(source, "1", "2")
	armed.Store(true)
	go func() {
		defer close(closed)
		_, _ = source.Settle(b.ctx, 2), source.Close(b.ctx) // only the offset counts
	}()
	select {
	case <-frozen:
	case <-closed:
		b.t.Fatal("the owner committed nothing")
	}
	return func() {
		release()
		<-closed
	}
}

func TestALateCommitRewindsNothing(t *testing.T) {
	t.Parallel()
	overtakers := map[string]func(*bench, *address){
		"a successor": func(b *bench, a *address) {
			source := b.restarted().open(a)
			b.take(source, numbered(1, 7)...)
			b.check(source.Close(b.ctx))
		},
		"the application": func(b *bench, a *address) { b.setOffset(a.Group, 0, 7) },
	}
	for who, overtake := range overtakers {
		for _, at := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
			for state, shared := range map[string]bool{"shared": true, "local": false} {
				t.Run(who+" before "+at.Name()+" with "+state+" state", func(t *testing.T) {
					b := newBench(t)
					b.env.Replaceable = shared
					b.CreateTopic(b.topic, 1)
					b.produce(0, numbered(1, 10)...)
					a := b.address(address{Group: b.Name("workers"), Start: startAll})
					thaw := b.freezeInCommit(a, at)
					topic := must(b.system.topic(b.ctx, b.topic, 0))
					testbroker.Eventually(t, func() error { // an open transaction hides nothing from status
						_, err := b.system.positions(b.ctx, a.Group, topic, 0)
						return err
					})
					overtake(b, a)
					thaw()
					b.take(b.restarted().open(a), "8", "9", "10")
				})
			}
		}
	}
}

// Kafka itself lets a transaction commit in a group that has members.
func TestAMemberThatJoinsStopsABridgeThatSharesItsState(t *testing.T) {
	newBench(t).sharingState("one").wantStopForMember()
}

func TestAFencedOwnerLearnsOfItsSuccessor(t *testing.T) {
	b := newBench(t).sharingState("one")
	b.CreateTopic(b.topic, 1)
	owner := b.open(b.fromStart())
	b.check(b.sharingState("two").open(b.fromStart()).Close(b.ctx))
	b.wantError(owner.Close(b.ctx), connectors.ErrBusy, "someone else")
}

func TestAFencedOwnerThatStillHasItsClaimGoesOn(t *testing.T) {
	b := newBench(t).sharingState("one")
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2")
	owner := must(b.tryOpen(b.fromStart(), connectors.SourceOptions{ConfirmSettle: true}))
	b.take(owner, "1")

	// Another instance gets no further than its fence.
	rival := &source{system: b.sharingState("two").system, address: b.fromStart(), topic: owner.(*source).topic, group: b.ownGroup()}
	b.check(rival.fence(b.ctx))
	b.take(owner, "2")
	b.awaitOffset(b.ownGroup(), 0, 2)
}

func TestAClusterTooSmallForTransactionsIsNamed(t *testing.T) {
	t.Parallel()
	const setting = "transaction.state.log.replication.factor"
	b := newBenchOn(t, testbroker.StartKafka(t, testbroker.KafkaOptions{Config: []string{setting + "=3"}}).Kafka) // Kafka's default
	b.CreateTopic(b.topic, 1)
	b.setOffset(b.ownGroup(), 0, 0)         // so the groups' coordinator is ready
	testbroker.Eventually(t, func() error { // a new node has other passing reasons
		_, err := b.system.OpenSource(b.ctx, b.fromStart(), connectors.SourceOptions{})
		warnings, _ := b.system.Review(b.ctx, b.fromStart())
		if !strings.Contains(fmt.Sprint(err), setting) || !strings.Contains(fmt.Sprint(warnings), setting) {
			return fmt.Errorf("the pipe says %q, and check %q", fmt.Sprint(err), warnings)
		}
		return nil
	})
}
