package bridge_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// failingStore refuses writes on cue.
type failingStore struct {
	connectortest.MemoryStore
	full atomic.Bool
}

func (s *failingStore) Put(ctx context.Context, key string, value []byte) error {
	if s.full.Load() {
		return errors.New("the disk is full")
	}
	return s.MemoryStore.Put(ctx, key, value)
}

// atMostOnce makes orders so, and gives the bridge a state that outlasts a restart.
func (r *rig) atMostOnce() *failingStore {
	store := &failingStore{}
	r.orders.Delivery = foreignq.AtMostOnce
	r.services.SharedStore = func(string) connectors.Store { return store }
	return store
}

// putAndUndo has messages forwarded, and returns what makes a forget their settlements.
func (r *rig) putAndUndo(messages ...message.Message) (undo func()) {
	var stored []connectors.Delivery
	q := r.a.queues["orders"]
	r.a.do(func() {
		for _, m := range messages {
			r.a.store("orders", m)
		}
		stored = slices.Clone(q.held)
	})
	r.settle()
	r.wantBodies(r.a, "orders")
	return func() {
		r.a.do(func() {
			q.held, q.fetched = append(slices.Clone(stored), q.held...), q.fetched+len(stored)
			q.takeBack()
		})
	}
}

func TestAtMostOnceRepeatsNothingWhoseSettlementIsUndone(t *testing.T) {
	for _, identifies := range []bool{false, true} {
		for _, restarts := range []bool{false, true} {
			withRig(t, func(r *rig) {
				r.atMostOnce()
				r.setTraits("a", connectors.Traits{Identifies: identifies})
				r.start()
				undo := r.putAndUndo(numbered(1, 2000)...) // which have no ids
				for range 2 {
					if restarts {
						r.Stop()
					}
					undo()
					if restarts {
						r.start()
					}
					r.settle()
				}
				r.a.put("orders", text("1"))
				r.settle()
				r.wantBodies(r.b, "orders", append(numbers(1, 2000), "1")...)
			})
		}
	}
}

func TestAtMostOnceRepeatsNoneOfManyThatAreAlike(t *testing.T) {
	withRig(t, func(r *rig) {
		r.atMostOnce()
		r.start()
		r.putAndUndo(slices.Repeat([]message.Message{text("tick")}, 50)...)()
		r.a.put("orders", text("tick"))
		r.settle()
		r.wantCounts(bridge.Counts{Taken: 101, Delivered: 51, Dropped: 50})
	})
}

func TestAtMostOnceLosesNothingPrefetchedAtARestart(t *testing.T) {
	for _, messages := range [][]message.Message{numbered(1, 5000), slices.Repeat(numbered(1, 5), 1000)} {
		withRig(t, func(r *rig) {
			r.atMostOnce()
			r.b.latency = 10 * time.Millisecond
			r.a.put("orders", messages...)
			for len(r.a.messages("orders")) > 0 {
				r.start()
				r.pass(35 * time.Millisecond)
			}
			r.settle()
			r.wantBodies(r.b, "orders", bodies(messages)...)
			if len(r.a.queues["orders"].returns) == 0 {
				t.Error("no message was prefetched at a stop")
			}
		})
	}
}

func TestAtMostOnceSendsNothingThatItCannotRecord(t *testing.T) {
	withRig(t, func(r *rig) {
		store := r.atMostOnce()
		store.full.Store(true)
		r.a.put("orders", numbered(1, 5)...)
		r.start()
		r.settle()
		r.wantState(bridge.Waiting, "the disk is full")
		r.wantBodies(r.b, "orders")
		store.full.Store(false)
		r.settle()
		r.wantBodies(r.b, "orders", numbers(1, 5)...)
	})
}
