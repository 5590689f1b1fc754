package bridge_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// failBody gives each message with the body a result, and does not store it.
func failBody(body string, result error) func(connectors.Outgoing) error {
	return func(out connectors.Outgoing) error {
		if string(out.Message.Body) == body {
			return result
		}
		return nil
	}
}

func TestAStopWhileASubscriberIsFullRepeatsNothingThatWasConfirmed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.onSend = failBody("5", connectors.ErrPartial)
		r.a.put("orders", numbered(1, 5)...)
		r.start()
		r.Stop()
		r.wantBodies(r.a, "orders", "5")
	})
}

// promptJournal stores nothing, and fails once its context has ended.
type promptJournal struct{}

func (promptJournal) Append(ctx context.Context, _ *bridge.JournalPage) error { return ctx.Err() }

func TestAStopThatTimesOutStillJournalsAndSettlesWhatWasConfirmed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.services.Journal, r.orders.Journal, r.config.ConfirmTimeout = promptJournal{}, true, time.Hour
		r.start()
		r.warmUp()
		r.b.do(func() { r.b.onSend = failBody("257", errSilent) }) // the first of the second batch
		r.a.put("orders", numbered(1, 257)...)
		r.pass(time.Second)
		r.Stop()
		r.wantBodies(r.a, "orders", "257")
	})
}

func TestAStopThatTimesOutSendsNothingMore(t *testing.T) {
	for range 30 { // a call whose context has ended may still go ahead, by chance
		withRig(t, func(r *rig) {
			r.config.ConfirmTimeout, r.b.onStored = time.Hour, func() error { return errSilent }
			r.a.put("orders", text("1"))
			r.start()
			r.Stop()
			r.wantBodies(r.b, "orders", "1")
		})
	}
}

func TestAVolatileSourceWithNothingInFlightStopsAtOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("a", connectors.Traits{Volatile: true})
		r.b.down = true
		r.start()
		r.pass(time.Minute)
		r.wantState(bridge.Waiting, "connection refused")
		began := time.Now()
		r.Stop()
		if took := time.Since(began); took > 0 {
			t.Errorf("it took %v", took)
		}
	})
}

func TestASourceThatFailedToSettleIsOnlyClosed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Delivery = foreignq.AtMostOnce
		r.start()
		r.warmUp()
		r.b.do(func() { r.b.latency, r.b.onSend = time.Second, failBody("1", connectors.ErrFull) })
		r.a.put("orders", text("1"))
		r.pass(time.Millisecond)
		r.b.do(func() { r.b.onSend = nil })
		r.a.do(func() {
			r.a.onSettle = func() error {
				r.a.onSettle = nil
				return errors.New("no answer")
			}
		})
		r.a.put("orders", text("in doubt"))
		r.pass(time.Millisecond)
		r.a.put("orders", text("never taken"))
		r.pass(time.Minute)
		r.wantBodies(r.b, "orders", "never taken")
		r.wantBodies(r.a, "qbridge.dead", "1")
	})
}

func TestAMessageNearItsLimitIsNotParkedBeforeItIsTried(t *testing.T) {
	withRig(t, func(r *rig) {
		q := &queue{deliveryLimit: 20}
		r.orders.Delivery, r.a.queues["qbridge.connector"] = foreignq.AtMostOnce, q
		r.a.put("qbridge.connector", text("worn", message.HeaderQueue, "orders"))
		q.returns = map[string]int{q.held[0].Identity: 19}
		r.start()
		r.settle()
		r.wantBodies(r.b, "orders", "worn")
	})
}

func TestAReplyOutlastsTheElectionThatFollowsAnOutage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"] = &queue{}
		r.start()
		asked := r.ask(request("", "1", "me"))
		r.a.do(func() { r.a.down = true })
		r.b.put(asked.ReplyTo, request("", asked.CorrelationID, ""))
		r.pass(time.Minute)
		r.a.do(func() { r.a.down, r.a.onSend = false, failBody(string(asked.Body), connectors.ErrUnavailable) })
		r.pass(5 * time.Second)
		r.a.do(func() { r.a.onSend = nil })
		r.settle()
		r.wantParked()
		r.only(r.a, "me")
	})
}

func TestAReportWaitsAWhileForALeader(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"] = &queue{}
		r.start()
		reportAfter := func(election time.Duration) {
			r.a.do(func() {
				r.a.onSend = func(out connectors.Outgoing) error {
					if out.To.String() == "me" {
						return connectors.ErrUnavailable
					}
					return nil
				}
			})
			r.a.put("orders", text("1", message.HeaderReport, "arrival", message.HeaderReportTo, "me"))
			r.pass(election)
			r.a.do(func() { r.a.onSend = nil })
			r.settle()
			r.only(r.b, "orders")
		}
		reportAfter(3 * time.Second)
		r.only(r.a, "me")
		reportAfter(20 * time.Second)
		r.wantParked("unavailable")
	})
}

func TestAStopWaitsForTheAnswerToAResend(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.warmUp()
		r.b.do(func() { r.b.latency, r.b.onSend = 300*time.Millisecond, failBody("1", connectors.ErrFull) })
		r.a.put("orders", numbered(1, 100)...)
		r.settle()
		r.b.do(func() { r.b.onSend = nil })
		for len(r.b.messages("orders")) == 0 {
			r.pass(10 * time.Millisecond)
		}
		r.start()
		r.settle()
		r.wantBodies(r.b, "orders", numbers(1, 100)...)
	})
}

func TestAVolatileSourceIsCalledAtMostOnceOnlyIfItRepeatsNothing(t *testing.T) {
	for _, c := range []struct {
		asked, shown foreignq.Delivery
		want         []string
	}{
		{"", foreignq.BestEffort, []string{"1", "1"}},
		{foreignq.AtMostOnce, foreignq.AtMostOnce, []string{"1"}},
	} {
		withRig(t, func(r *rig) {
			r.orders.Delivery = c.asked
			r.setTraits("a", connectors.Traits{Volatile: true})
			r.loseConfirmation(1)
			r.start()
			r.a.put("orders", text("1"))
			r.settle()
			r.wantBodies(r.b, "orders", c.want...)
			if shown := r.pipe("orders", "a").Guarantee; shown != c.shown {
				t.Errorf("%d arrived, and the pipe is called %s", len(c.want), shown)
			}
		})
	}
}
