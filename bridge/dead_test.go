package bridge_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func TestAParkedMessageIsWholeAndCanBeReplayed(t *testing.T) {
	withRig(t, func(r *rig) {
		original := text("bad", "tenant", "x")
		original.ID, original.Persistent, original.ExpiresAt = "7", false, time.Now().Add(time.Hour).UTC()
		original.Arrival.Add("fake.key", message.Int32(5))
		r.orders.Rules = ruleFunc(func(m *message.Message) error {
			if m.Headers.Delete("tenant"); m.ID == "7" {
				return errors.New("line 3:\nno")
			}
			return nil
		})
		r.a.put("orders", text("1"), original, text("2"))
		r.start()
		r.wantBodies(r.b, "orders", "1", "2")
		if parked := r.a.messages("qbridge.dead")[0]; !parked.Persistent || !parked.ExpiresAt.IsZero() {
			t.Errorf("a dead letter must last: %+v", parked.Properties)
		}
		if l := r.deadLetters()[0]; !reflect.DeepEqual(*l.Message, original) || l.Queue != "orders" || l.System != "a" || l.Reason != "line 3: no" {
			t.Errorf("parked %+v as %+v", l, l.Message)
		}

		if failures := r.replayAll(); len(failures) != 1 {
			t.Errorf("a replay against the same rule gave %v", failures)
		}
		r.wantParked("line 3")
		r.orders.Rules = nil
		r.start()
		if failures := r.replayAll(); failures != nil {
			t.Error(failures)
		}
		r.wantBodies(r.b, "orders", "1", "2", "bad")
		r.wantParked()
	})
}

func TestAMessageStaysIfItCannotBeParked(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.onSend = rejectBody("2")
		r.a.onSend = func(connectors.Outgoing) error { return connectors.Mark(connectors.ErrDenied, "no right") }
		r.a.put("orders", numbered(1, 3)...)
		r.start()
		r.settle()
		r.wantState(bridge.Waiting, "cannot park a message (too large): a: no right")
		r.wantBodies(r.a, "orders", "2", "3")
		r.a.do(func() { r.a.onSend = nil })
		r.settle()
		r.wantParked("too large")
		r.wantBodies(r.b, "orders", "1", "3")
	})
}

func TestAMessageAtItsSourcesLimitIsParkedInParts(t *testing.T) {
	withRig(t, func(r *rig) {
		big := strings.Repeat("ab", 2000) + "end"
		r.a.onSend, r.b.onSend = rejectBody(big), rejectBody(big)
		r.a.put("orders", text(big), text(big), text("small"))
		r.start()
		r.settle()
		r.wantParked("too large", "too large")
		r.b.do(func() { r.b.onSend = nil })
		if failures := r.replayAll(); failures != nil {
			t.Error(failures)
		}
		r.wantBodies(r.b, "orders", "small", big, big)
		r.wantBodies(r.a, "qbridge.dead")
	})
}

func TestOnlyThisBridgesDeadLettersAreTouched(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.onSend = rejectBody("ours")
		r.a.put("orders", text("ours"))
		r.start()
		theirs := r.a.messages("qbridge.dead")[0]
		theirs = theirs.Clone()
		theirs.Body = []byte("theirs")
		theirs.Headers.Set("Qbridge-Dead-Bridge", message.String("another"))
		r.a.put("qbridge.dead", theirs, text("a stranger"))
		r.must(r.DeadLetters(r.Context(), func(bridge.DeadLetter) bridge.DeadAction { return bridge.DeadDrop }))
		r.wantBodies(r.a, "qbridge.dead", "theirs", "a stranger")
	})
}

func TestALetterWhoseHeadersDoNotFitIsParkedInParts(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Rules = ruleFunc(func(*message.Message) error { return errors.New("no") })
		r.a.onSend = rejectLarger(1000)
		original := text("stubborn", "padding", strings.Repeat("much", 1000))
		original.ID, original.ReplyTo = "7", "me"
		original.Headers.Add("n", message.Int16(3))
		r.a.put("orders", original, text("plain"))
		r.start()
		r.settle()
		r.wantParked("no", "no")
		r.wantBodies(r.a, "orders")
		got := r.deadLetters()[0].Message
		got.Headers, original.Headers = got.Headers.Sorted(), original.Headers.Sorted()
		if !reflect.DeepEqual(*got, original) {
			t.Errorf("parked %+v", got)
		}
		r.must(r.DeadLetters(r.Context(), func(bridge.DeadLetter) bridge.DeadAction { return bridge.DeadDrop }))
		r.wantBodies(r.a, "qbridge.dead")
	})
}

func rejectLarger(size int) func(connectors.Outgoing) error {
	return func(out connectors.Outgoing) error {
		if out.Message.Size() > size {
			return connectors.Mark(connectors.ErrRejected, "too large")
		}
		return nil
	}
}

// failFirstPart lets a letter be split, and then refuses the part that would complete it.
func failFirstPart(out connectors.Outgoing) error {
	if strings.HasPrefix(out.Message.Headers.Text("Qbridge-Dead-Part"), "1/") {
		return connectors.Mark(connectors.ErrFull, "no room")
	}
	return rejectLarger(4000)(out)
}

func TestFailedAttemptsToParkLeaveNoParts(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.onSend, r.b.onSend = failFirstPart, rejectLarger(4000)
		r.a.put("orders", text(strings.Repeat("x", 4000)))
		r.start()
		r.pass(time.Minute)
		r.wantState(bridge.Waiting, "no room")
		if parts := len(r.a.messages("qbridge.dead")); parts != 1 {
			t.Errorf("a minute of attempts left %d parts", parts)
		}
		r.a.do(func() { r.a.onSend = rejectLarger(4000) })
		r.pass(time.Minute)
		r.wantParked("too large")
	})
}

func TestPartsThatAStopLeftBehindCanBeSeenAndDropped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.onSend, r.b.onSend = failFirstPart, rejectLarger(4000)
		r.a.put("orders", text(strings.Repeat("x", 4000)))
		r.start()
		r.settle()
		r.SetPaused(r.Context(), []string{"orders"})
		r.pass(time.Minute)
		r.wantParked("safe to drop")
		if failures := r.replayAll(); len(failures) != 1 {
			t.Errorf("the replay of a part gave %v", failures)
		}
		r.must(r.DeadLetters(r.Context(), func(bridge.DeadLetter) bridge.DeadAction { return bridge.DeadDrop }))
		r.wantBodies(r.a, "qbridge.dead")
	})
}

func TestAReplayFromAConnectorQueueBringsNoRoutingKey(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTraits("b", connectors.Traits{RoutesPerMessage: true, Patterns: []string{"#"}})
		r.b.onSend = rejectBody("1")
		r.start()
		m := text("1", message.HeaderQueue, "orders")
		m.Route = "qbridge.connector"
		r.a.put("qbridge.connector", m)
		r.settle()
		r.b.do(func() { r.b.onSend = nil })
		r.replayAll()
		if got := r.only(r.b, "orders"); got.Route != "" {
			t.Errorf("the key is %q", got.Route)
		}
	})
}

func TestALetterSaysThatItsMessageMayHaveArrived(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.onStored = func() error { return errSilent }
		m := text("1")
		m.ExpiresAt = time.Now().Add(10 * time.Second)
		r.a.put("orders", m)
		r.start()
		r.pass(time.Minute)
		r.wantParked("it may have arrived")
	})
}

func TestLettersAreRemovedFromAQueueThatIsAppendOnly(t *testing.T) {
	withRig(t, func(r *rig) {
		big := strings.Repeat("x", 4000)
		r.a.appendOnly, r.a.onSend = true, rejectLarger(4000)
		r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrRejected }
		r.a.put("orders", text("1"), text(big), text("kept"))
		r.start()
		r.settle()
		r.b.do(func() { r.b.onSend = rejectBody("kept") })
		for range 2 {
			r.replayAll()
			r.pass(time.Minute)
			r.wantBodies(r.b, "orders", "1", big)
			r.wantParked("never accept")
		}
	})
}

func TestAnInterruptedReplayFromAQueueThatIsAppendOnlyRepeatsNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.appendOnly = true
		r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrRejected }
		r.a.put("orders", text("1"), text("2"))
		r.start()
		r.settle()
		r.b.do(func() { r.b.onSend = nil })
		ctx, interrupt := context.WithCancel(r.Context())
		defer interrupt()
		_ = r.Replay(ctx, func(bridge.DeadLetter) bool { return ctx.Err() == nil }, func(bridge.DeadLetter, error) { interrupt() })
		r.replayAll()
		r.wantBodies(r.b, "orders", "1", "2")
	})
}

func TestTheReleasesHalvesStillOpen(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for _, half := range [][2]string{{"second", "lf"}, {"first", "ha"}} {
			r.a.put("qbridge.dead", text(half[1], "Qbridge-Dead-Version", "1", "Qbridge-Dead-Id", "0123", "Qbridge-Dead-Bridge", "qbridge",
				"Qbridge-Dead-Queue", "orders", "Qbridge-Dead-Reason", "too large", "Qbridge-Dead-Via", "stand-in", "Qbridge-Dead-Half", half[0]))
		}
		r.wantParked("too large")
		r.replayAll()
		r.wantBodies(r.b, "orders", "half")
		r.wantBodies(r.a, "qbridge.dead")
	})
}

func TestALettersPartsMayComeInAnyOrder(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for _, half := range [][2]string{{"first", "ha"}, {"second", "lf"}} {
			r.a.put("qbridge.dead", text(half[1], "Qbridge-Dead-Version", "1", "Qbridge-Dead-Id", "0123", "Qbridge-Dead-Bridge", "qbridge",
				"Qbridge-Dead-Queue", "orders", "Qbridge-Dead-Via", "stand-in", "Qbridge-Dead-Half", half[0]))
		}
		r.replayAll()
		r.wantBodies(r.b, "orders", "half")
		r.wantBodies(r.a, "qbridge.dead")
	})
}
