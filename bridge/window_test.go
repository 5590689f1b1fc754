package bridge_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

func TestAFloodIsSettledInLongRunsAndToItsEnd(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = 10 * time.Millisecond
		r.start()
		for n := 0; n < 5000; n += 10 {
			r.a.put("orders", numbered(n+1, n+10)...)
			r.pass(time.Millisecond)
		}
		r.pass(r.b.latency)
		r.wantCounts(bridge.Counts{Taken: 5000, Delivered: 5000})
		if settles := r.a.queues["orders"].settles; settles > 5000/200 {
			t.Errorf("5000 messages took %d settlements", settles)
		}
	})
}

func TestAMessageThatWasNeverSentDoesNotShortenTheRoundTrip(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency, r.orders.OnExpiry = 100*time.Millisecond, foreignq.Drop
		r.orders.Rules = ruleFunc(func(m *message.Message) error {
			if !m.ExpiresAt.IsZero() {
				time.Sleep(time.Microsecond) // or the fake clock would see no time pass at all
			}
			return nil
		})
		r.start()
		stale := text("stale")
		stale.ExpiresAt = time.Now()
		r.a.put("orders", stale)
		r.settle()
		r.a.put("orders", numbered(1, 20_000)...)
		r.settle()
		if peak := r.a.queues["orders"].peak; peak <= 1536 {
			t.Errorf("the window stayed at %d", peak)
		}
	})
}

func TestTransactionsGetTheWindowThatTheyNeed(t *testing.T) {
	for delivery, want := range map[foreignq.Delivery]int{foreignq.AtLeastOnce: 1536, foreignq.ExactlyOnce: 3000} {
		withRig(t, func(r *rig) {
			r.b.latency, r.orders.Delivery = time.Microsecond, delivery
			r.setTraits("b", connectors.Traits{Deduplication: connectors.DeduplicatesOnRequest, OnceWindow: 3000})
			r.a.put("orders", numbered(1, 20_000)...)
			r.start()
			r.settle()
			if peak := r.a.queues["orders"].peak; peak != want {
				t.Errorf("%s: %d were in flight at most, want %d", delivery, peak, want)
			}
		})
	}
}

// boundedJournal refuses what a NATS server would.
type boundedJournal struct{ memoryJournal }

func (j *boundedJournal) Append(ctx context.Context, page *bridge.JournalPage) error {
	bytes := 8 * len(page.Taken)
	for _, e := range page.Entries {
		bytes += len(e.ID) + len(e.CorrelationID)
	}
	if bytes > 1_000_000 {
		return errors.New("maximum payload exceeded")
	}
	return j.memoryJournal.Append(ctx, page)
}

func TestALongRunWithLongIDsIsJournaledInPagesThatFit(t *testing.T) {
	withRig(t, func(r *rig) {
		journal := &boundedJournal{}
		r.services.Journal, r.orders.Journal, r.b.latency = journal, true, time.Millisecond
		flood := numbered(1, 3000)
		for i := range flood {
			flood[i].ID, flood[i].CorrelationID = strings.Repeat("i", 1024), strings.Repeat("c", 1024)
		}
		r.a.put("orders", flood...)
		r.start()
		r.settle()
		r.wantCounts(bridge.Counts{Taken: 3000, Delivered: 3000})
		journal.mu.Lock()
		defer journal.mu.Unlock()
		if len(journal.fates) != 3000 || len(journal.taken) != 3000 {
			t.Errorf("the journal has %d fates of %d taken, want 3000", len(journal.fates), len(journal.taken))
		}
	})
}

func TestAHugeWindowIsJournaledInPagesThatFit(t *testing.T) {
	withRig(t, func(r *rig) {
		const total = 140_000
		r.services.Journal, r.orders.Journal, r.orders.Window, r.b.latency = &boundedJournal{}, true, total, time.Second
		r.config.MaxInFlight = 1 << 30
		r.setTraits("a", connectors.Traits{Spooled: true}) // which has no slow start
		r.a.put("orders", make([]message.Message, total)...)
		r.start()
		r.settle()
		r.wantCounts(bridge.Counts{Taken: total, Delivered: total})
	})
}
