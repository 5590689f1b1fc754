package bridge_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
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

// killAReplay replays all letters, and leaves them parked, as a kill does that comes before their removal.
func (r *rig) killAReplay() {
	r.Helper()
	dead := r.a.queues["qbridge.dead"]
	var letters []connectors.Delivery
	r.a.do(func() { letters = slices.Clone(dead.held) })
	if failures := r.replayAll(); len(failures) > 0 {
		r.Fatal(failures)
	}
	r.a.do(func() { dead.held = letters })
	r.start()
}

// loseConfirmation has the home store its nth message from now, and not say so.
func (r *rig) loseConfirmation(n int) {
	r.b.do(func() {
		r.b.onStored = func() error {
			if n--; n == 0 {
				return errDown
			}
			return nil
		}
	})
}

func TestAReplayRepeatsNothingWhereTheHomeDeduplicates(t *testing.T) {
	for delivery, home := range map[foreignq.Delivery]connectors.Deduplication{
		foreignq.AtLeastOnce: connectors.DeduplicatesByDefault, foreignq.ExactlyOnce: connectors.DeduplicatesOnRequest,
	} {
		withRig(t, func(r *rig) {
			r.orders.Delivery = delivery
			r.setTraits("b", connectors.Traits{Deduplication: home})
			r.parkMany(20)
			r.loseConfirmation(10)
			r.killAReplay()
			if failures := r.replayAll(); len(failures) > 0 {
				t.Error(failures)
			}
			r.wantBodies(r.b, "orders", numbers(1, 20)...)
			r.wantParked()
		})
	}
}

func TestAReplayIsNoCopyOfItsMessageOrOfAnotherLetter(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.ExactlyOnce
		r.setTraits("b", connectors.Traits{Deduplication: connectors.DeduplicatesOnRequest})
		r.start()
		m := text("1")
		m.ID = "the same"
		movedBack := m.Clone()
		movedBack.Headers.Add(message.HeaderHops, message.String("1; since=1700000000"))
		r.a.put("orders", m)
		for _, again := range []message.Message{m, movedBack} {
			r.settle()
			r.b.do(func() { r.b.onSend = rejectBody("1") })
			r.a.put("orders", again)
			r.settle()
			r.b.do(func() { r.b.onSend = nil })
			r.replayAll()
		}
		r.wantBodies(r.b, "orders", "1", "1", "1")
	})
}

func TestAReplayRepeatsNothingOnAnAtMostOnceQueue(t *testing.T) {
	for _, killed := range []bool{true, false} {
		withRig(t, func(r *rig) {
			r.atMostOnce()
			r.parkMany(5)
			for _, refusal := range []error{connectors.ErrFull, connectors.ErrRejected} { // which leave no doubt
				r.b.do(func() { r.b.onSend = func(connectors.Outgoing) error { return refusal } })
				r.replayAll()
			}
			r.b.do(func() { r.b.onSend = nil })
			want := 1
			if killed {
				r.killAReplay()
				want = 5
			} else {
				r.loseConfirmation(2)
			}
			failures := append(r.replayAll(), r.replayAll()...)
			r.wantBodies(r.b, "orders", numbers(1, 5)...)
			r.wantParked()
			if len(failures) != want || !errors.Is(failures[0], bridge.ErrMayHaveArrived) {
				t.Errorf("want %d that may have arrived, got %v", want, failures)
			}
		})
	}
}

func TestALetterThatIsStoredTwiceIsReplayedOnce(t *testing.T) {
	for _, together := range []bool{true, false} {
		withRig(t, func(r *rig) {
			r.parkMany(3)
			r.a.put("qbridge.dead", r.a.messages("qbridge.dead")...)
			r.a.scansBatches = together
			r.replayAll()
			r.wantBodies(r.b, "orders", numbers(1, 3)...)
			r.wantParked()
		})
	}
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
