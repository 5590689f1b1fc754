package bridge_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// refuseAll has b reject every message, until the test says otherwise.
func (r *rig) refuseAll(reason string) {
	r.b.do(func() {
		r.b.onSend = func(connectors.Outgoing) error { return connectors.Mark(connectors.ErrRejected, "%s", reason) }
	})
}

func (r *rig) refuseNone() { r.b.do(func() { r.b.onSend = nil }) }

// redeliver starts the bridge as after a crash that came before a settlement.
func (r *rig) redeliver(undo func()) {
	r.Stop()
	undo()
	r.start()
	r.settle()
}

// wantLetters counts ids, as dead list and verify do.
func (r *rig) wantLetters(want int) {
	r.Helper()
	ids := map[string]bool{}
	for _, l := range r.deadLetters() {
		ids[l.ID] = true
	}
	if len(ids) != want {
		r.Fatalf("the dead letters have the ids %v, want %d", ids, want)
	}
}

func withID(id, body string) message.Message {
	m := text(body)
	m.ID = id
	return m
}

func TestAMessageThatACrashParksTwiceIsReplayedOnce(t *testing.T) {
	for name, identify := range map[string]func(*rig){
		"by its position": func(r *rig) { r.setTraits("a", connectors.Traits{Identifies: true}) },
		"by its id":       func(r *rig) { r.orders.Delivery = foreignq.ExactlyOnce },
	} {
		for _, appendOnly := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				withRig(t, func(r *rig) {
					big := strings.Repeat("0123456789", 400)
					identify(r)
					r.a.appendOnly, r.a.scansBatches, r.a.onSend = appendOnly, true, rejectLarger(4000)
					r.refuseAll("no")
					r.start()
					undo := r.putAndUndo(withID("1", "small"), withID("2", "small"), withID("3", big))
					r.refuseAll("a longer reason, with which the parts are cut elsewhere")
					r.redeliver(undo)
					r.wantLetters(3)

					r.refuseNone()
					if failures := r.replayAll(); failures != nil {
						t.Error(failures)
					}
					r.wantBodies(r.b, "orders", "small", "small", big)
					r.pass(time.Minute)
					r.wantParked()
				})
			})
		}
	}
}

func TestALetterThatIsParkedAgainAfterItsReplayIsStoredOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("a", connectors.Traits{Identifies: true})
		r.setTraits("b", connectors.Traits{Deduplication: connectors.DeduplicatesByDefault})
		r.refuseAll("no")
		r.start()
		undo := r.putAndUndo(text("1"))
		r.refuseNone()
		r.replayAll()
		r.refuseAll("no")
		r.redeliver(undo)
		r.refuseNone()
		r.replayAll()
		r.wantBodies(r.b, "orders", "1")
		r.wantParked()
	})
}

// So it is when an operator drops a letter, and has its source deliver the message again.
func TestATombstoneHidesNoLaterLetter(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("a", connectors.Traits{Identifies: true})
		r.a.appendOnly = true
		r.refuseAll("no")
		r.start()
		undo := r.putAndUndo(text("1"))
		r.must(r.DeadLetters(r.Context(), func(bridge.DeadLetter) bridge.DeadAction { return bridge.DeadDrop }))
		r.redeliver(undo)
		r.wantParked("no")
	})
}

func TestLeftoverPartsDoNotHaveTheIDOfTheWholeLetter(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("a", connectors.Traits{Identifies: true})
		r.a.onSend, r.b.onSend = failFirstPart, rejectLarger(4000)
		r.a.put("orders", text(strings.Repeat("x", 4000)))
		r.start()
		r.settle()
		r.Stop()
		r.a.onSend = rejectLarger(4000)
		r.start()
		r.pass(time.Minute)
		r.wantParked("too large", "safe to drop")
		r.wantLetters(2)
	})
}

func TestMessagesThatOnlyLookAlikeAreSeparateLetters(t *testing.T) {
	same := withID("same", "1")
	same.Route = "key"
	twice := func(r *rig) { r.a.put("orders", same, same) }
	for name, c := range map[string]struct {
		delivery   foreignq.Delivery
		identifies bool
		put        func(*rig)
	}{
		"ids are not declared unique": {put: twice},
		"they have two positions":     {delivery: foreignq.ExactlyOnce, identifies: true, put: twice},
		"they have no id":             {delivery: foreignq.ExactlyOnce, put: func(r *rig) { r.a.put("orders", text("1"), text("1")) }},
		"they are on two queues": {delivery: foreignq.ExactlyOnce, put: func(r *rig) {
			r.a.put("orders", same)
			r.a.put("invoices", same)
		}},
		"the connector queue has them for two queues": {delivery: foreignq.ExactlyOnce, put: func(r *rig) {
			for _, queue := range []string{"orders", "invoices"} {
				m := same.Clone()
				m.Headers.Add(message.HeaderQueue, message.String(queue))
				r.a.put("qbridge.connector", m)
			}
		}},
		"one event is for two systems": {delivery: foreignq.ExactlyOnce, put: func(r *rig) { r.a.put("topic", same) }},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.setTraits("a", connectors.Traits{Identifies: c.identifies})
				r.addTopic()
				r.topics[0].Addresses["c"] = r.topics[0].Addresses["b"]
				r.b.queues["invoices"] = &queue{}
				for _, p := range []*foreignq.Policy{&r.orders.Policy, &r.addQueue("invoices", "b", "a").Policy, &r.topics[0].Policy} {
					p.Delivery, p.Rules = c.delivery, ruleFunc(func(*message.Message) error { return errors.New("no") })
				}
				r.start()
				c.put(r)
				r.settle()
				r.wantParked("no", "no")
				r.wantLetters(2)
			})
		})
	}
}
