package bridge_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

func TestNothingIsSettledBeforeItIsConfirmed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = time.Second
		r.start()
		r.warmUp()
		r.a.put("orders", numbered(1, 3000)...)
		r.pass(900 * time.Millisecond)
		r.wantBodies(r.b, "orders", numbers(1, 1536)...)
		r.wantBodies(r.a, "orders", numbers(1, 3000)...)
		r.settle()
		r.wantBodies(r.b, "orders", numbers(1, 3000)...)
		r.wantBodies(r.a, "orders")
		r.wantCounts(bridge.Counts{Taken: 3000, Delivered: 3000})
	})
}

func TestWindowBoundsWhatIsInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		prepare  func(*rig)
		bodySize int
		peak     int
	}{
		"as set":             {func(r *rig) { r.orders.Window = 7 }, 1, 7},
		"by the destination": {func(r *rig) { r.setTraits("b", connectors.Traits{MaxWindow: 20}) }, 1, 20},
		"by half the bytes":  {func(r *rig) { r.config.MaxInFlight = 1 << 20 }, 128 << 10, 4},
		"to one huge":        {func(r *rig) { r.config.MaxInFlight = 1 << 10 }, 128 << 10, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				c.prepare(r)
				r.b.latency = time.Millisecond
				r.a.put("orders", slices.Repeat([]message.Message{{Body: make([]byte, c.bodySize)}}, 100)...)
				r.start()
				r.settle()
				r.wantCounts(bridge.Counts{Taken: 100, Delivered: 100})
				if peak := r.a.queues["orders"].peak; peak != c.peak {
					t.Errorf("%d were in flight at most, want %d", peak, c.peak)
				}
			})
		})
	}
}

func TestWindowGrowsOnALongLine(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = 100 * time.Millisecond
		r.a.put("orders", numbered(1, 50_000)...)
		r.start()
		r.settle()
		if peak := r.a.queues["orders"].peak; peak != 8192 {
			t.Errorf("%d were in flight at most, want the ceiling of 8192", peak)
		}
	})
}

func TestLingerFillsABatchButNotForEver(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Linger = time.Second
		r.start()
		r.warmUp()
		r.a.put("orders", text("1"))
		r.pass(500 * time.Millisecond)
		r.a.put("orders", text("2"))
		r.pass(400 * time.Millisecond)
		r.wantBodies(r.b, "orders")
		r.pass(200 * time.Millisecond)
		r.wantBodies(r.b, "orders", "1", "2")
	})
}

func TestAnOutageTakesNothingAndLogsOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.down = true
		r.c.queues["other"] = &queue{}
		r.addQueue("other", "c", "a")
		r.a.put("orders", numbered(1, 20)...)
		r.start()
		r.a.put("other", text("meanwhile"))
		r.pass(time.Hour)
		r.wantState(bridge.Waiting, "b: connection refused")
		r.wantBodies(r.c, "other", "meanwhile")
		if opens, lines := r.a.queues["orders"].opens, strings.Count(r.log.String(), "queue=orders"); opens != 0 || lines != 1 {
			t.Errorf("the source was opened %d times and the log has %d lines, want 0 and 1", opens, lines)
		}
		r.b.do(func() { r.b.down = false })
		r.pass(5 * time.Second)
		r.wantBodies(r.b, "orders", numbers(1, 20)...)
		r.wantState(bridge.Running, "")
	})
}

func TestAFullDestinationHoldsMessagesInPlace(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.queues["orders"].limit = 10
		r.start()
		r.warmUp()
		r.a.put("orders", numbered(1, 100)...)
		r.settle()
		r.wantState(bridge.Waiting, "is full")
		r.wantCounts(bridge.Counts{Taken: 100, Delivered: 10})

		// A consumer time-out must not make the pipe take them again and again.
		r.a.disconnect("orders")
		r.pass(time.Hour)
		if opens := r.a.queues["orders"].opens; opens != 1 {
			t.Errorf("the source was opened %d times during the outage", opens)
		}
		var got []string
		for range 12 {
			got = append(got, bodies(r.b.consume("orders"))...)
			r.pass(12 * time.Second)
		}
		if !slices.Equal(firstArrivals(got), numbers(1, 100)) {
			t.Errorf("arrived: %v", got)
		}
		r.wantParked()
		r.wantState(bridge.Running, "")
	})
}

func TestSilenceLeadsToAResend(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.onStored = func() error { return errSilent }
		r.a.put("orders", text("1"))
		r.start()
		r.pass(19 * time.Second)
		r.wantBodies(r.b, "orders", "1")
		r.b.do(func() { r.b.onStored = nil })
		r.settle()
		r.wantBodies(r.b, "orders", "1", "1")
		r.wantBodies(r.a, "orders")
		if n := r.pipe("orders", "a").Reconnects; n != 1 {
			t.Errorf("%d reconnects, want 1", n)
		}
	})
}

func TestABlockedDestinationIsNotTimedOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = time.Hour
		r.a.put("orders", text("1"))
		r.start()
		announce := r.b.sinks[0].options.OnBlocked
		announce("low on memory")
		r.pass(59 * time.Minute)
		r.wantState(bridge.Waiting, "blocked by b: low on memory")
		r.pass(time.Minute)
		announce("")
		r.wantState(bridge.Running, "")
		r.wantBodies(r.b, "orders", "1")
		r.wantBodies(r.a, "orders")
	})
}

func TestStop(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*rig)
		takes   time.Duration
		left    int
		warm    bool
	}{
		"finishes what is in flight": {func(r *rig) { r.b.latency = 3 * time.Second }, 3 * time.Second, 0, true},
		"gives up at the time-out":   {func(r *rig) { r.b.latency, r.config.DrainTimeout = time.Hour, 7*time.Second }, 7 * time.Second, 5, true},
		"does not wait for a stall":  {func(r *rig) { r.b.queues["orders"].limit = 2 }, 0, 3, true},
		"empties a spool": {func(r *rig) {
			r.b.latency, r.orders.Window = time.Second, 1
			r.setTraits("a", connectors.Traits{Spooled: true})
		}, 5 * time.Second, 0, false},
		"leaves in a spool what cannot go": {func(r *rig) {
			r.b.down = true
			r.setTraits("a", connectors.Traits{Spooled: true})
		}, 25 * time.Second, 5, false},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				c.prepare(r)
				r.start()
				if c.warm {
					r.warmUp()
				}
				r.a.put("orders", numbered(1, 5)...)
				r.pass(time.Millisecond)
				began := time.Now()
				r.Stop()
				if took, left := time.Since(began).Round(time.Second), len(r.a.messages("orders")); took != c.takes || left != c.left {
					t.Errorf("it took %v and left %d, want %v and %d", took, left, c.takes, c.left)
				}
			})
		})
	}
}

func TestADeletedStandInComesBackAfterAGrace(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.pass(time.Minute)
		r.a.do(func() { delete(r.a.queues, "orders") })
		r.pass(4 * time.Second)
		r.wantState(bridge.Waiting, "no queue orders")
		r.pass(8 * time.Second)
		r.a.put("orders", text("1"))
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}

func TestAPipeDoesNotSteal(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["orders"].reader = &source{}
		r.a.put("orders", text("1"))
		r.start()
		r.settle()
		r.wantState(bridge.Waiting, "has a consumer")
		r.a.disconnect("orders")
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}

func TestAMissingOptionalSourceStandsBy(t *testing.T) {
	withRig(t, func(r *rig) {
		delete(r.a.queues, "orders")
		r.setTraits("a", connectors.Traits{Optional: true})
		r.start()
		r.wantState(bridge.Standby, "no queue")
	})
}

func TestUnroutable(t *testing.T) {
	everyTenth := func(out connectors.Outgoing) error {
		if strings.HasSuffix(string(out.Message.Body), "0") {
			return connectors.Mark(connectors.ErrNoQueue, "no binding")
		}
		return nil
	}
	for name, c := range map[string]struct {
		varies, missing bool
		action          foreignq.Action
		want            bridge.Counts
	}{
		"a varying key parks":      {varies: true, want: bridge.Counts{Taken: 100, Delivered: 90, Parked: 10}},
		"a missing exchange waits": {varies: true, missing: true, want: bridge.Counts{Taken: 100}},
		"a fixed queue waits":      {want: bridge.Counts{Taken: 100, Delivered: 9}},
		"unless told to drop":      {action: foreignq.Drop, want: bridge.Counts{Taken: 100, Delivered: 90, Dropped: 10}},
		"or to park":               {action: foreignq.Park, missing: true, want: bridge.Counts{Taken: 100, Parked: 100}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.b.onSend, r.orders.OnUnroutable = everyTenth, c.action
				r.setTraits("b", connectors.Traits{RoutesPerMessage: c.varies})
				r.start()
				r.warmUp()
				if c.missing {
					r.b.do(func() { delete(r.b.queues, "orders") })
				}
				r.a.put("orders", numbered(1, 100)...)
				r.settle()
				r.wantCounts(c.want)
			})
		})
	}
}

func TestExpiry(t *testing.T) {
	for action, parked := range map[foreignq.Action]int{"": 1, foreignq.Drop: 0} {
		withRig(t, func(r *rig) {
			r.orders.OnExpiry = action
			r.b.queues["orders"].limit = 1
			short, long := text("short"), text("long")
			short.ExpiresAt, long.ExpiresAt = time.Now().Add(5*time.Second), time.Now().Add(time.Hour)
			r.a.put("orders", text("first"), short, long)
			r.start()
			r.pass(time.Minute)
			r.b.consume("orders")
			r.settle()
			if got := r.only(r.b, "orders"); !got.ExpiresAt.Equal(long.ExpiresAt) {
				t.Errorf("arrived: %+v", got)
			}
			r.wantCounts(bridge.Counts{Taken: 3, Delivered: 2, Expired: 1})
			if letters := r.deadLetters(); len(letters) != parked || parked > 0 && !letters[0].Expired {
				t.Errorf("on_expiry %q parked %+v", action, letters)
			}
		})
	}
}

func TestALoopIsThrottledAndASlowCircleIsNot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		circle := func(m message.Message, pause time.Duration, laps int) (done int) {
			for ; done < laps; done++ {
				r.a.put("orders", m)
				r.pass(pause)
				arrived := r.b.consume("orders")
				if len(arrived) == 0 {
					break
				}
				m = arrived[0]
			}
			return done
		}
		if laps := circle(text("slow", message.HeaderHops, "not a count"), 10*time.Second, 100); laps != 100 {
			t.Errorf("a slow message made %d laps of 100", laps)
		}
		if laps := circle(text("fast"), time.Millisecond, 100); laps != 16 {
			t.Errorf("a fast message made %d laps, want 16", laps)
		}
		r.wantState(bridge.Waiting, "loop")
		r.pass(66 * time.Second)
		r.wantBodies(r.b, "orders", "fast")
	})
}

func TestAtMostOnceNeverResendsInDoubt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.AtMostOnce
		r.b.onStored = func() error { r.b.onStored = nil; return errDown }
		r.a.put("orders", numbered(1, 3)...)
		r.start()
		r.settle()
		r.wantBodies(r.b, "orders", "1", "2", "3")
		r.wantCounts(bridge.Counts{Taken: 3, Delivered: 2, Dropped: 1})
	})
}

func TestAtMostOnceDropsNothingForAnOutageThatBeganWhileIdle(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.AtMostOnce
		r.a.put("orders", numbered(1, 1)...)
		r.start()
		r.settle()
		r.b.do(func() { r.b.down = true })
		r.a.put("orders", numbered(2, 3)...)
		r.settle()
		r.b.do(func() { r.b.down = false })
		r.settle()
		r.wantBodies(r.b, "orders", "1", "2", "3")
	})
}

func TestAtMostOnceLosesNothingToAnOutageBeforeItsFirstMessage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.AtMostOnce
		r.start()
		r.pass(time.Minute)
		r.b.do(func() { r.b.down = true })
		r.a.put("orders", numbered(1, 3)...)
		r.settle()
		r.b.do(func() { r.b.down = false })
		r.settle()
		r.wantBodies(r.b, "orders", "1", "2", "3")
	})
}

func TestExactlyOnceByTheProducersID(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.ExactlyOnce
		r.setTraits("b", connectors.Traits{Deduplication: connectors.DeduplicatesOnRequest})
		r.b.onStored = func() error { r.b.onStored = nil; return errDown }
		first, sameIDOtherBody := text("1"), text("2")
		first.ID, sameIDOtherBody.ID = "x", "x"
		r.a.put("orders", first, sameIDOtherBody, text("no id"), text("no id"))
		r.start()
		r.settle()
		r.wantBodies(r.b, "orders", "1", "2", "no id", "no id")
		if s := r.pipe("orders", "a"); s.Duplicates != 1 || s.Unidentified != 2 || s.Guarantee != foreignq.ExactlyOnce {
			t.Errorf("status: %+v", s)
		}

		// A message that has been there before, and has come round, is no duplicate.
		r.a.put("orders", r.b.consume("orders")[0])
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}

func TestCopiesShareAnIDThatNoSenderCanChoose(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("a", connectors.Traits{Identifies: true})
		r.b.onStored = func() error { r.b.onStored = nil; return errDown }
		r.a.put("orders", text("1", message.HeaderID, "forged"), text("2", message.HeaderID, "forged"))
		r.start()
		r.settle()
		var ids []string
		for _, m := range r.b.messages("orders") {
			ids = append(ids, m.Headers.Text(message.HeaderID))
		}
		if len(ids) != 3 || ids[0] != ids[1] || ids[1] == ids[2] || slices.Contains(ids, "forged") {
			t.Errorf("ids: %q", ids)
		}
	})
}

func TestRandomFaultsLoseNothingAndKeepOrder(t *testing.T) {
	for seed := range uint64(30) {
		withRig(t, func(r *rig) {
			const total = 3000
			exactlyOnce := seed%2 == 0
			if exactlyOnce {
				r.setTraits("a", connectors.Traits{Identifies: true})
				r.setTraits("b", connectors.Traits{Deduplication: connectors.DeduplicatesByDefault})
			}
			sends, moves := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			sometimes := func(faults ...error) error {
				if n := sends.IntN(400); n < len(faults) {
					return faults[n]
				}
				return nil
			}
			r.b.latency = 5 * time.Millisecond
			r.b.onStored = func() error { return sometimes(errDown, errSilent) }
			r.b.onSend = func(out connectors.Outgoing) error {
				return errors.Join(rejectBody("1500")(out), sometimes(errDown, connectors.ErrFull, connectors.ErrDenied, connectors.ErrBusy))
			}
			r.a.put("orders", numbered(1, total)...)
			r.start()
			for len(r.a.messages("orders")) > 0 {
				r.pass(time.Duration(moves.IntN(20_000)) * time.Millisecond)
				if moves.IntN(2) == 0 {
					r.a.disconnect("orders")
				} else {
					r.start()
				}
			}
			got := bodies(r.b.messages("orders"))
			if !exactlyOnce {
				got = firstArrivals(got)
			}
			if !slices.Equal(got, append(numbers(1, 1499), numbers(1501, total)...)) {
				t.Errorf("seed %d: %d arrived, or out of order", seed, len(got))
			}
			if parked := firstArrivals(bodies(r.a.messages("qbridge.dead"))); !slices.Equal(parked, []string{strconv.Itoa(1500)}) {
				t.Errorf("seed %d: parked %q", seed, parked)
			}
		})
	}
}

func TestABlockEndsWithItsSink(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency, r.b.onStored = time.Second, func() error { r.b.onStored = nil; return errDown }
		r.a.put("orders", text("1"))
		r.start()
		r.b.sinks[0].options.OnBlocked("low on memory")
		r.settle()
		r.wantBodies(r.a, "orders")
		r.wantState(bridge.Running, "")
	})
}

func TestAQueueThatIsOfflineIsNoReasonToDrop(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.OnUnroutable = foreignq.Drop
		r.b.onSend = func(connectors.Outgoing) error {
			r.b.down, r.b.onSend = true, nil
			return connectors.Mark(connectors.ErrNoQueue, "deleted, or offline")
		}
		r.a.put("orders", text("1"))
		r.start()
		r.settle()
		r.b.do(func() { r.b.down = false })
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}
