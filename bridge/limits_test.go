package bridge_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

func TestTheWindowOpensAsTheDestinationConfirms(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = time.Second
		r.a.put("orders", numbered(1, 3000)...)
		r.start()
		for _, want := range []int{1, 8, 64, 512} {
			var fetched int
			r.a.do(func() { fetched = r.a.queues["orders"].fetched })
			if fetched != want {
				t.Errorf("the pipe has fetched %d, want %d", fetched, want)
			}
			r.pass(time.Second)
		}
	})
}

func TestTheBridgesOwnActsSpendNoMessage(t *testing.T) {
	for name, act := range map[string]func(*rig){
		"restarts": (*rig).start,
		"pauses": func(r *rig) {
			r.SetPaused(r.Context(), []string{"orders"})
			r.SetPaused(r.Context(), nil)
		},
		"reloads": func(r *rig) {
			r.orders.Revision += "'"
			r.must(r.Update(r.Context(), r.configure()))
		},
		"consumer time-outs with a slow home": func(r *rig) {
			r.a.disconnect("orders")
			r.b.do(func() { r.b.queues["orders"].limit++ })
			r.settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.a.queues["orders"].deliveryLimit, r.b.queues["orders"].limit = 20, 10
				r.a.put("orders", numbered(1, 2000)...)
				r.start()
				for range 40 {
					r.pass(time.Second)
					act(r)
				}
				r.b.do(func() { r.b.queues["orders"].limit = 0 })
				r.pass(time.Minute)
				if parked := r.deadLetters(); len(parked) > 3 || len(parked) > 0 && !strings.Contains(parked[0].Reason, "of its 20 deliveries") {
					t.Errorf("parked: %+v", parked)
				}
				r.replayAll()
				got, want := firstArrivals(bodies(r.b.messages("orders"))), numbers(1, 2000)
				if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
					t.Errorf("%d of 2000 arrived", len(got))
				}
			})
		})
	}
}

func TestAMessageNearItsLimitIsParkedIfTheDestinationIsSilent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.put("orders", text("worn"))
		q := r.a.queues["orders"]
		q.deliveryLimit, q.returns = 20, map[string]int{q.held[0].Identity: 19}
		r.b.onStored = func() error { return errSilent }
		r.start()
		r.pass(3 * time.Second)
		r.wantParked("it may have arrived")
		r.wantBodies(r.a, "orders")
	})
}

// The source may have fetched the messages behind the settled one, and a stop would spend their last deliveries.
func TestAtMostOnceParksMessagesNearTheirLimitAtAFullHome(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.AtMostOnce
		r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrFull }
		r.a.put("orders", numbered(1, 10)...)
		q := r.a.queues["orders"]
		q.deliveryLimit, q.returns = 20, map[string]int{}
		for _, d := range q.held[:5] {
			q.returns[d.Identity] = 19
		}
		r.start()
		r.pass(time.Minute)
		r.wantBodies(r.a, "qbridge.dead", numbers(1, 5)...)
	})
}

func TestAtMostOnceSettlesBeforeItSends(t *testing.T) {
	for _, source := range []string{"orders", "qbridge.connector"} {
		withRig(t, func(r *rig) {
			r.orders.Delivery, r.b.latency = foreignq.AtMostOnce, 10*time.Millisecond
			r.start()
			for _, body := range numbers(1, 2000) {
				r.a.put(source, text(body, "Qbridge-Queue", "orders"))
			}
			for len(r.a.messages(source)) > 0 {
				r.pass(95 * time.Millisecond)
				r.a.disconnect(source)
			}
			r.settle()
			r.wantBodies(r.b, "orders", numbers(1, 2000)...)
		})
	}
}

func TestAtMostOnceParksWhatAStopFindsUnsent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery, r.b.queues["orders"].limit = foreignq.AtMostOnce, 1
		r.a.put("orders", numbered(1, 20)...)
		r.start()
		r.settle()
		r.Stop()
		r.wantBodies(r.a, "qbridge.dead", numbers(2, 9)...)
		r.wantBodies(r.a, "orders", numbers(10, 20)...)
	})
}

func TestAtMostOnceDropsNothingThatWasRefused(t *testing.T) {
	for _, refusal := range []error{connectors.ErrBusy, connectors.ErrUnreadable, connectors.ErrUnavailable, connectors.ErrDenied} {
		withRig(t, func(r *rig) {
			r.orders.Delivery = foreignq.AtMostOnce
			r.b.onSend = func(connectors.Outgoing) error { return refusal }
			r.a.put("orders", numbered(1, 5)...)
			r.start()
			r.wantState(bridge.Waiting, refusal.Error())
			r.b.do(func() { r.b.onSend = nil })
			r.settle()
			r.wantCounts(bridge.Counts{Taken: 5, Delivered: 5})
		})
	}
}
