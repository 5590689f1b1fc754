package bridge_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const kib = 1 << 10

// addQueues adds queues that are foreign in a, whose sources keep to a budget of 1 MiB.
func (r *rig) addQueues(home string, n int) (names []string) {
	r.a.reserves, r.a.noDeliveryLimits, r.config.MaxInFlight = true, true, 1024*kib
	for range n {
		name := fmt.Sprint("q", len(r.queues))
		r.a.queues[name], r.broker(home).queues[name] = &queue{}, &queue{}
		r.addQueue(name, home, "a")
		names = append(names, name)
	}
	return names
}

func (r *rig) broker(name string) *broker { return map[string]*broker{"b": r.b, "c": r.c}[name] }

func sized(n, size int) (all []message.Message) {
	for i := range n {
		all = append(all, message.Message{Body: bytes.Repeat([]byte{byte('a' + i%26)}, size)})
	}
	return all
}

// mostInFlight lets time pass, and returns the most messages that the pipes had in flight together.
func (r *rig) mostInFlight(d time.Duration) (most int64) {
	for end := time.Now().Add(d); time.Now().Before(end); r.pass(50 * time.Millisecond) {
		var sum int64
		for _, s := range r.Status() {
			sum += s.InFlight
		}
		most = max(most, sum)
	}
	return most
}

func (r *rig) wantAll(on *broker, queues []string, want []message.Message) {
	r.Helper()
	for _, name := range queues {
		if got := on.messages(name); !slices.Equal(bodies(got), bodies(want)) {
			r.Fatalf("%s holds %d messages, or other bodies than the %d that were sent", name, len(got), len(want))
		}
		if returns := r.a.queues[name].returns; len(returns) > 0 {
			r.Errorf("%d messages of %s have spent a delivery", len(returns), name)
		}
	}
}

func TestPipesTogetherKeepToTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		queues, each, size int
		least, most        int64
	}{
		"many pipes": {40, 5, 100 * kib, 8, 11},
		"oversize":   {4, 3, 2000 * kib, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				queues, sent := r.addQueues("b", c.queues), sized(c.each, c.size)
				r.b.latency = time.Second
				r.start()
				for _, name := range queues {
					r.a.put(name, sent...)
				}
				if most := r.mostInFlight(40 * time.Second); most < c.least || most > c.most {
					t.Errorf("%d were in flight at most, want %d to %d", most, c.least, c.most)
				}
				r.wantAll(r.b, queues, sent)
			})
		})
	}
}

func TestTinyMessagesCountForWhatTheyTake(t *testing.T) {
	withRig(t, func(r *rig) {
		name := r.addQueues("b", 1)[0]
		r.b.latency = time.Second
		r.a.put(name, sized(1500, 1)...)
		r.start()
		if most := r.mostInFlight(10 * time.Second); most != 512 {
			t.Errorf("%d were in flight at most, want 512 of a KiB each", most)
		}
	})
}

func TestOversizeMessagesTakeTurnsHoweverLongTheyWait(t *testing.T) {
	withRig(t, func(r *rig) {
		queues := r.addQueues("b", 6)
		r.b.latency = 7 * time.Second
		r.start()
		for _, name := range queues {
			r.a.put(name, sized(3, 2000*kib)...)
		}
		r.pass(6*r.b.latency - time.Second)
		r.wantAll(r.b, queues, sized(1, 2000*kib))
	})
}

func TestFullHomesLeaveTheBudgetToOthers(t *testing.T) {
	for _, size := range []int{20 * kib, 2000 * kib} {
		withRig(t, func(r *rig) {
			full, well := r.addQueues("b", 8), r.addQueues("b", 1)
			sent, isFull := sized(max(1000*kib/size, 2), size), true
			r.b.onSend = func(out connectors.Outgoing) error {
				if isFull && slices.Contains(full, out.To.String()) {
					return connectors.Mark(connectors.ErrFull, "it is full")
				}
				return nil
			}
			r.b.latency = 10 * time.Millisecond
			r.start()
			for _, name := range full {
				r.a.put(name, sent...)
			}
			r.pass(time.Minute)
			r.a.put(well[0], sent...)
			r.pass(100 * time.Millisecond)
			r.wantAll(r.b, well, sent)

			r.b.do(func() { isFull = false })
			r.pass(time.Minute)
			r.wantAll(r.b, full, sent)
		})
	}
}

func TestASilentHomeHoldsUpOversizeMessagesToOthersOnlyBriefly(t *testing.T) {
	withRig(t, func(r *rig) {
		silent, well, sent := r.addQueues("b", 3), r.addQueues("c", 1), sized(5, 2000*kib)
		r.config.ConfirmTimeout, r.b.latency = time.Hour, time.Hour
		r.start()
		for _, name := range silent {
			r.a.put(name, sent...)
		}
		r.pass(time.Millisecond)
		r.a.put(well[0], sent...)
		r.pass(7 * time.Second)
		r.wantAll(r.c, well, sent)
		if most := r.mostInFlight(time.Minute); most != 1 {
			t.Errorf("%d are in flight to the silent home, want 1", most)
		}
	})
}

func TestAStopParksWholeWhatAVolatileSourceHadOnDisk(t *testing.T) {
	withRig(t, func(r *rig) {
		r.config.MaxInFlight = 64 * kib
		r.setTraits("a", connectors.Traits{Volatile: true})
		r.b.onSend = func(connectors.Outgoing) error { return connectors.Mark(connectors.ErrFull, "it is full") }
		r.start()
		sent := sized(1, 100*kib)
		r.a.put("orders", sent...)
		r.pass(time.Minute)
		r.wantState(bridge.Waiting, "full")
		r.Stop()
		if parked := r.only(r.a, "qbridge.dead"); !bytes.Equal(parked.Body, sent[0].Body) {
			t.Errorf("the dead letter has %d bytes", len(parked.Body))
		}
	})
}

func TestASourceWithNoDeliveryLimitNeedsNoSlowStart(t *testing.T) {
	for free, want := range map[bool]int{true: 1000, false: 1} {
		withRig(t, func(r *rig) {
			r.a.noDeliveryLimits, r.b.latency = free, time.Second
			r.a.put("orders", numbered(1, 1000)...)
			r.start()
			r.wantBodies(r.b, "orders", numbers(1, want)...)
		})
	}
}

func TestIdlePipesTakeTurnsToRecheckWhereThereAreVeryMany(t *testing.T) {
	withRig(t, func(r *rig) {
		queues := r.addQueues("b", 4000)
		var err error
		r.Bridge, err = bridge.New(r.configure(), r.services)
		r.must(err)
		r.SetPaused(r.Context(), queues[5:])
		r.must(r.Start(r.Context()))
		for range 4 {
			r.a.put("orders", text("busy"))
			r.pass(10 * time.Second)
		}
		r.a.do(func() {
			for _, name := range queues[:5] {
				if busy, idle := r.a.queues["orders"].rechecks, r.a.queues[name].rechecks; busy != 4 || idle != 2 {
					t.Errorf("in 40 s a busy pipe looked %d times and an idle one %d, want 4 and 2", busy, idle)
				}
			}
		})
	})
}

func TestAPipeSaysThatItsNextMessageAwaitsMemory(t *testing.T) {
	withRig(t, func(r *rig) {
		queues, sent := r.addQueues("b", 3), sized(1, 2000*kib)
		r.config.ConfirmTimeout, r.b.latency = time.Hour, time.Minute
		r.start()
		for _, name := range queues {
			r.a.put(name, sent...)
			r.pass(time.Millisecond)
		}
		want := func(name string, inFlight int64, awaits bool) {
			r.Helper()
			if s := r.pipe(name, "a"); s.InFlight != inFlight || s.AwaitsMemory != awaits {
				r.Fatalf("%s has %d in flight and awaits memory: %v; want %d and %v", name, s.InFlight, s.AwaitsMemory, inFlight, awaits)
			}
		}
		for range 25 {
			want(queues[0], 1, false)
			want(queues[1], 0, true)
			want(queues[2], 0, true)
			r.pass(time.Second)
		}
		r.a.do(func() { *r.a.queues[queues[2]] = queue{reader: r.a.queues[queues[2]].reader} }) // it has expired
		r.pass(40 * time.Second)
		want(queues[1], 1, false)
		want(queues[2], 0, false)
	})
}

// A broker that is short of memory blocks its publishers until its queues have been drained.
func TestABlockAtTheSourceHoldsUpNoOversizeMessage(t *testing.T) {
	withRig(t, func(r *rig) {
		queues, sent := r.addQueues("b", 1), sized(2, 2000*kib)
		r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrRejected }
		r.start()
		r.a.put(queues[0], text("parked"))
		r.settle()
		r.only(r.a, "qbridge.dead")
		r.b.do(func() { r.b.onSend = nil })
		for _, s := range r.a.sinks {
			s.options.OnBlocked("low on memory")
		}
		r.a.put(queues[0], sent...)
		r.settle()
		r.wantAll(r.b, queues, sent)
	})
}

// Kafka's source fetches a message only once it has the room, and may lose its broker in between.
func TestRoomThatASourceCannotFillHoldsUpOthersOnlyForAWhile(t *testing.T) {
	withRig(t, func(r *rig) {
		queues, sent := r.addQueues("b", 2), sized(2, 2000*kib)
		r.start()
		r.must(r.a.queues[queues[0]].reader.budget.Reserve(r.Context(), 2000*kib))
		r.a.put(queues[1], sent...)
		r.pass(time.Minute)
		r.wantAll(r.b, queues[1:], sent)
	})
}
