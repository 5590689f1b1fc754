package migrate

import (
	"slices"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// page takes each letter of taken, and gives each of ended the fate.
func page(from, to string, run uint64, taken, ended string, fate bridge.Fate) *bridge.JournalPage {
	p := &bridge.JournalPage{From: from, To: to, Run: run}
	for _, letter := range taken {
		p.Taken = append(p.Taken, uint64(letter))
	}
	for _, letter := range ended {
		p.Entries = append(p.Entries, bridge.JournalEntry{Fingerprint: uint64(letter), Fate: fate})
	}
	return p
}

func TestLedger(t *testing.T) {
	const ok, again = bridge.Delivered, bridge.Duplicate
	for name, c := range map[string]struct {
		pages   []*bridge.JournalPage
		waiting int64
		want    Account
	}{
		"messages that look alike": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xxx", "x", ok), page("a", "b", 1, "x", "xxx", ok)},
			want:  Account{Taken: 4, Delivered: 4},
		},
		"a crash before the fate": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xyz", "x", ok), page("a", "b", 2, "yz", "yz", again)},
			want:  Account{Taken: 3, Delivered: 3},
		},
		"a crash before settling": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "xy", ok), page("a", "b", 2, "y", "y", again)},
			want:  Account{Taken: 2, Delivered: 2},
		},
		"back at the source": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xyz", "x", ok)}, waiting: 1,
			want: Account{Taken: 3, Delivered: 1, Returned: 1, Unaccounted: 1},
		},
		"back at a source that became the home": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "x", ok), page("b", "a", 2, "x", "x", ok), page("a", "b", 3, "x", "x", ok)},
			want:  Account{Taken: 3, Delivered: 3},
		},
		"taken again for another home": {
			pages: []*bridge.JournalPage{page("a", "c", 1, "x", "", ok), page("a", "b", 2, "x", "x", bridge.Expired)},
			want:  Account{Taken: 1, Expired: 1},
		},
		"a fate whose taking was trimmed": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "", "x", bridge.Parked)},
			want:  Account{Taken: 1, Parked: 1},
		},
	} {
		l := &ledger{home: "b"}
		for _, p := range c.pages {
			l.read(p)
		}
		var got Account
		for _, account := range l.accounts(map[string]int64{"a": c.waiting}) {
			got.add(account)
		}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestCompareHome(t *testing.T) {
	for _, c := range []struct {
		delivered, held string
		history         bool
		want            HomeCheck
	}{
		{"abcd", "cd", false, HomeCheck{Found: 2, Consumed: 2}},
		{"abcd", "cd", true, HomeCheck{Found: 2, Missing: 2}},
		{"abcd", "bd", false, HomeCheck{Found: 2, Consumed: 1, Missing: 1}},
		{"abab", "abz", false, HomeCheck{Found: 2, Consumed: 2}},
	} {
		var arrivals []arrival
		present := map[[32]byte]int{}
		for _, letter := range []byte(c.delivered) {
			arrivals = append(arrivals, arrival{hash: [32]byte{letter}})
		}
		for _, letter := range []byte(c.held) {
			present[[32]byte{letter}]++
		}
		var r Report
		if r.compareHome(arrivals, present, c.history); *r.Home != c.want || (len(r.Problems) > 0) != (c.want.Missing > 0) {
			t.Errorf("%+v: got %+v and %q", c, r.Home, r.Problems)
		}
	}
}

func TestADrainIsDoneOnlyWhenNothingOfItsBacklogIsReadyOrUnsettled(t *testing.T) {
	const unknown = connectors.Unknown
	type poll struct{ ready, unsettled, delivered, inFlight int64 }
	for name, c := range map[string]struct {
		backlog int64
		polls   []poll // only the last finds it done
	}{
		"a window is still in flight":  {2000, []poll{{1000, unknown, 0, 1000}, {0, unknown, 1000, 1000}, {0, unknown, 1999, 1}, {0, unknown, 2000, 0}}},
		"producers go on":              {2000, []poll{{5000, unknown, 1000, 1000}, {9000, unknown, 2000, 1000}, {9000, unknown, 7000, 1000}}},
		"more came before the switch":  {100, []poll{{300, unknown, 100, 100}, {100, unknown, 400, 100}, {50, unknown, 500, 100}}},
		"some are on their way to it":  {unknown, []poll{{0, unknown, 0, 0}, {0, unknown, 0, 5}, {0, unknown, 5, 0}, {0, unknown, 5, 0}}},
		"the broker counts for itself": {unknown, []poll{{0, 3, 0, 0}, {0, 3, 0, 0}, {0, 0, 0, 0}}},
		"fetched, but not yet taken":   {200, []poll{{0, unknown, 0, 0}, {0, unknown, 0, 0}, {0, unknown, 0, 0}, {0, unknown, 200, 0}}},
		"the bridge restarts":          {100, []poll{{40, unknown, 60, 0}, {30, unknown, 10, 0}, {7, unknown, 40, 0}}},
	} {
		f, now := &flow{goal: c.backlog, counted: c.backlog, window: mostHeld}, time.Now()
		var done []bool
		for _, p := range c.polls {
			pipe := bridge.PipeStatus{State: bridge.Running, InFlight: p.inFlight, Counts: bridge.Counts{Taken: p.delivered + p.inFlight, Delivered: p.delivered}}
			now = now.Add(200 * time.Millisecond)
			f.count(&pipe)
			f.judge(connectors.QueueInfo{Ready: p.ready, Unsettled: p.unsettled}, nil, &pipe, now)
			done = append(done, f.done)
		}
		if slices.Index(done, true) != len(done)-1 {
			t.Errorf("%s: done after each poll: %v", name, done)
		}
	}
}
