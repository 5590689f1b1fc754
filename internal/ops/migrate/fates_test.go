package migrate

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/state"
)

type plainAddress struct{ connectors.Address }

func (plainAddress) Traits() connectors.Traits { return connectors.Traits{} }

func TestWhatTheJournalAndAStandInProve(t *testing.T) {
	type pages = []*bridge.JournalPage
	since := time.Now()
	whole, cutOff := withIDs(page("a", "b", 1, "xy", "xy", bridge.Delivered)), withIDs(page("a", "b", 1, "xy", "x", bridge.Delivered))
	received := func(n int64) *connectors.Counters {
		return &connectors.Counters{Created: since.Add(-time.Second), Received: n, Acknowledged: connectors.Unknown}
	}
	for name, c := range map[string]struct {
		delivery foreignq.Delivery
		pages    pages
		seen     state.StandIn
		counters *connectors.Counters
		want     Verdict
	}{
		"cut off by a crash":              {pages: pages{cutOff}, want: Unproven},
		"and deleted with the stand-in":   {pages: pages{cutOff}, seen: state.StandIn{Missing: since.Add(time.Second)}, want: Failed},
		"settled, and then cut off":       {delivery: foreignq.AtMostOnce, pages: pages{cutOff}, seen: state.StandIn{Backlogs: []state.Backlog{{Messages: 1}}}, want: Unproven},
		"sent once with no confirmation":  {delivery: foreignq.AtMostOnce, pages: pages{page("a", "b", 1, "x", "x", bridge.Dropped)}, want: Unproven},
		"a copy that is dropped":          {delivery: foreignq.AtMostOnce, pages: pages{whole, page("a", "b", 2, "x", "x", bridge.Dropped)}, want: OK},
		"a dead letter that is dropped":   {delivery: foreignq.AtMostOnce, pages: pages{page("a", "b", 1, "", "x", bridge.Dropped)}, want: OK},
		"counted while awaiting deletion": {pages: pages{whole}, seen: state.StandIn{Vanished: 2}, counters: received(2), want: OK},
		"counted and purged":              {pages: pages{whole}, seen: state.StandIn{Vanished: 2}, counters: received(4), want: Failed},
	} {
		h := newHistory("b", nil)
		c.seen.Since = since
		h.standIns["a"] = watchedStandIn{c.seen, make([]int64, len(c.seen.Backlogs))}
		for _, p := range c.pages {
			h.read(p, 0)
		}
		a := &audit{
			Report: &Report{Routes: h.accounts(nil)}, queue: &foreignq.Queue{Home: "b"}, history: h,
			places: []*place{{name: "a", address: plainAddress{}, early: c.counters}, {name: "b", address: plainAddress{}, isHome: true}},
		}
		a.queue.Delivery = c.delivery
		a.weighUnknownFates()
		a.checkStandIn("a", 0)
		a.addUp()
		a.setVerdict()
		if a.Verdict != c.want {
			t.Errorf("%s: got %+v, want %s", name, a.Report, c.want)
		}
	}
}

func TestARestartUndoesNoProof(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		held, deliveredSince int64
		proved               bool
	}{"all were consumed": {0, 0, true}, "one was left": {1, 0, false}, "one has come since": {0, 1, false}} {
		atProof := &connectors.Counters{Received: 100, Acknowledged: 100 - c.held, Held: c.held}
		h := newHistory("b", []state.Period{{Began: now.Add(time.Minute), Home: "b", Verified: true, Counters: map[string]*connectors.Counters{"b": atProof}}})
		h.traffic[systemPeriod{"b", 0}], h.traffic[systemPeriod{"b", 1}] = traffic{in: 100, first: now}, traffic{in: c.deliveredSince}
		h.arrivals = make([]arrival, 100+c.deliveredSince)
		p := &place{name: "b", isHome: true, info: connectors.QueueInfo{Consumers: 1, Counters: &connectors.Counters{Restarted: now.Add(time.Hour)}}}
		p.compare(t.Context(), h)
		if f := p.weigh(h); f.problem != "" || (f.doubt == "") != c.proved {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}
