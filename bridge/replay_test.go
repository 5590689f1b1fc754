package bridge_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// parkMany leaves so many letters on a system that shows them together, and a home that takes a second to confirm.
func (r *rig) parkMany(n int) {
	r.a.scansBatches = true
	r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrRejected }
	r.start()
	r.a.put("orders", numbered(1, n)...)
	r.settle()
	r.b.do(func() { r.b.onSend, r.b.latency = nil, time.Second })
}

func TestAReplaySendsLettersTogetherAndInOrder(t *testing.T) {
	withRig(t, func(r *rig) {
		r.parkMany(500)
		began := time.Now()
		if failures := r.replayAll(); len(failures) > 0 || time.Since(began) != 3*time.Second {
			t.Errorf("it took %v, want three round trips: %v", time.Since(began), failures)
		}
		r.wantBodies(r.b, "orders", numbers(1, 500)...)
		r.wantParked()
	})
}

func TestALetterThatFailsAmongOthersStaysAlone(t *testing.T) {
	for _, class := range []error{connectors.ErrRejected, connectors.ErrFull} {
		withRig(t, func(r *rig) {
			r.parkMany(20)
			r.b.do(func() {
				r.b.onSend = func(out connectors.Outgoing) error {
					if string(out.Message.Body) == "10" {
						return class
					}
					return nil
				}
			})
			if failures, left := r.replayAll(), r.deadLetters(); len(failures) != 1 || len(left) != 1 || string(left[0].Message.Body) != "10" {
				t.Errorf("%v: %d are left: %v", class, len(left), failures)
			}
			r.wantBodies(r.b, "orders", slices.Concat(numbers(1, 9), numbers(11, 20))...)
		})
	}
}

func TestAnInterruptedReplayRemovesAllThatItHasSent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.parkMany(500)
		ctx, cancel := context.WithTimeout(r.Context(), 1900*time.Millisecond)
		defer cancel()
		r.must(r.ReplayOn(ctx, "a", func(bridge.DeadLetter) bool { return true }, func(bridge.DeadLetter, error) {}))
		r.wantBodies(r.b, "orders", numbers(1, 257)...)
		if left := len(r.deadLetters()); left != 500-257 {
			t.Errorf("%d are still parked", left)
		}
	})
}

// A replay has no deduplication keys, so whatever it sends again after a lost confirmation arrives twice.
func TestAReplayRepeatsNothingOnAnExactlyOnceQueue(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.ExactlyOnce
		r.parkMany(20)
		stored := 0
		r.b.do(func() {
			r.b.onStored = func() error {
				if stored++; stored == 10 {
					return errDown
				}
				return nil
			}
		})
		if failures := r.replayAll(); len(failures) != 1 {
			t.Errorf("want one letter in doubt, got %v", failures)
		}
		r.wantBodies(r.b, "orders", numbers(1, 20)...)
	})
}

// Each event that a full subscriber refuses stays parked, although the other subscribers have it.
func TestAReplayHasOneEventAtATimeInFlight(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addTopic()
		r.a.scansBatches = true
		r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrRejected }
		r.start()
		for _, body := range numbers(1, 5) {
			r.a.put("topic", event(body))
		}
		r.settle()
		r.b.do(func() { r.b.onSend, r.b.latency = nil, time.Second })
		began := time.Now()
		if failures := r.replayAll(); len(failures) > 0 || time.Since(began) != 5*time.Second {
			t.Errorf("it took %v, want five round trips: %v", time.Since(began), failures)
		}
	})
}
