package bridge_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/message"
)

func discardBody(body string) ruleFunc {
	return func(m *message.Message) error {
		if string(m.Body) == body {
			return fmt.Errorf("%w: a ping", message.ErrDiscarded)
		}
		return nil
	}
}

func (j *memoryJournal) fail(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.err = err
}

func TestADiscardIsJournaledBeforeItIsSettled(t *testing.T) {
	withRig(t, func(r *rig) {
		journal := &memoryJournal{err: errors.New("the disk is full")}
		r.services.Journal, r.orders.Journal, r.orders.Rules = journal, true, discardBody("1")
		r.a.put("orders", numbered(1, 2)...)
		r.start()
		r.settle()
		r.wantBodies(r.a, "orders", "1", "2")

		journal.fail(nil)
		r.settle()
		r.wantBodies(r.a, "orders")
		r.wantBodies(r.b, "orders", "2")
		r.wantParked()
		r.wantCounts(bridge.Counts{Taken: 2, Delivered: 1, Discarded: 1})
		if e := journal.fates[0]; e.Fate != bridge.Discarded || e.Reason != "discarded: a ping" {
			t.Errorf("the journal has %+v", e)
		}
	})
}

func TestADiscardIsReportedAsAFailure(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.orders.Rules = &queue{}, discardBody("ping")
		r.a.put("orders", text("ping", message.HeaderReport, "arrival,failure", message.HeaderReportTo, "me"))
		r.start()
		r.settle()
		if got := r.only(r.a, "me"); got.Headers.Text(message.HeaderFeedback) != message.FeedbackFailure {
			t.Errorf("the sender was told %+v", got.Headers)
		}
	})
}

func TestAReplayDiscardsOnlyWhatTheJournalHas(t *testing.T) {
	withRig(t, func(r *rig) {
		journal := &memoryJournal{}
		r.services.Journal, r.orders.Journal, r.b.onSend = journal, true, rejectBody("ping")
		r.a.put("orders", text("ping"))
		r.start()
		r.settle()
		r.orders.Rules = discardBody("ping")
		r.start()

		journal.fail(errors.New("the disk is full"))
		if told := r.replayAll(); len(told) != 1 || errors.Is(told[0], message.ErrDiscarded) {
			t.Errorf("with no journal, a replay gave %v", told)
		}
		r.wantParked("too large")

		journal.fail(nil)
		if told := r.replayAll(); len(told) != 1 || !errors.Is(told[0], message.ErrDiscarded) {
			t.Errorf("a replay gave %v", told)
		}
		r.wantParked()
		r.wantBodies(r.b, "orders")
		if last := journal.fates[len(journal.fates)-1]; last.Fate != bridge.Discarded {
			t.Errorf("the journal ends with %+v", last)
		}
	})
}
