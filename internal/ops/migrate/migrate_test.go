package migrate

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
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

// withIDs gives a page's messages ids.
func withIDs(p *bridge.JournalPage) *bridge.JournalPage {
	for i := range p.Entries {
		p.Entries[i].ID = strconv.FormatUint(p.Entries[i].Fingerprint, 10)
	}
	return p
}

func TestAccounts(t *testing.T) {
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
		"a discard whose page comes late": {
			pages: []*bridge.JournalPage{withIDs(page("a", "b", 2, "x", "x", bridge.Discarded)), page("a", "b", 1, "x", "", ok)},
			want:  Account{Taken: 1, Discarded: 1},
		},
		"discarded, and stored under other rules": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "x", "x", bridge.Discarded), page("a", "b", 2, "x", "x", again)},
			want:  Account{Taken: 2, Discarded: 1, Delivered: 1},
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
		"a page that is written again, with more": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xyz", "xy", ok), page("a", "b", 1, "xyzw", "xyzw", ok)},
			want:  Account{Taken: 4, Delivered: 4},
		},
		"a page with no fates that is written again": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "", ok), page("a", "b", 1, "xy", "", ok), page("a", "b", 1, "", "xy", again)},
			want:  Account{Taken: 2, Delivered: 2},
		},
		"the same with one message": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "x", "", ok), page("a", "b", 1, "x", "", ok), withIDs(page("a", "b", 1, "", "x", again))},
			want:  Account{Taken: 1, Delivered: 1},
		},
		"with no id, those may be two": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "x", "", ok), page("a", "b", 1, "x", "", ok), page("a", "b", 1, "", "x", ok)},
			want:  Account{Taken: 2, Delivered: 1, Unaccounted: 1},
		},
		"a page that is stored after its second writing": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xyz", "xy", ok), page("a", "b", 1, "xy", "x", ok), page("a", "b", 1, "", "z", ok)},
			want:  Account{Taken: 3, Delivered: 3},
		},
		"another owner's page comes between the two": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "xy", ok), page("a", "b", 2, "z", "z", ok), page("a", "b", 1, "xy", "xy", ok)},
			want:  Account{Taken: 3, Delivered: 3},
		},
		"the last owner's page comes after the next one's": {
			pages: []*bridge.JournalPage{withIDs(page("a", "b", 2, "xy", "xy", again)), withIDs(page("a", "b", 1, "xyz", "x", ok))},
			want:  Account{Taken: 3, Delivered: 2, Unaccounted: 1},
		},
		"taken again, and then settled by a late ack": {
			pages: []*bridge.JournalPage{withIDs(page("a", "b", 1, "xy", "xy", ok)), page("a", "b", 2, "y", "", ok)},
			want:  Account{Taken: 2, Delivered: 2},
		},
		"with no id, that may be another message": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "xy", ok), page("a", "b", 2, "y", "", ok)},
			want:  Account{Taken: 3, Delivered: 2, Unaccounted: 1},
		},
		"a source that does not count": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "xy", "x", ok)}, waiting: connectors.Unknown,
			want: Account{Taken: 2, Delivered: 1, Returned: 1},
		},
		"a fate whose taking was trimmed": {
			pages: []*bridge.JournalPage{page("a", "b", 1, "", "x", bridge.Parked)},
			want:  Account{Taken: 1, Parked: 1},
		},
	} {
		l := newSummary("b")
		for _, p := range c.pages {
			l.read(p, 0)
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

func TestADiscardThatACrashRepeatsMakesUpForNoLoss(t *testing.T) {
	s := newSummary("b")
	s.read(page("a", "b", 1, "xy", "xy", bridge.Discarded), 0)
	s.read(page("a", "b", 2, "y", "y", bridge.Discarded), 0)
	if got := s.total("a"); got.distinct() != 2 || got.undelivered != 0 || s.total("b").in != 0 {
		t.Errorf("the stand-in has %+v, and the home %+v", got, s.total("b"))
	}
}

func TestEvidenceAtTheHome(t *testing.T) {
	type counters = connectors.Counters
	delivered := time.Now()
	before, after := delivered.Add(-time.Hour), delivered.Add(time.Hour)
	perConsumer := func(received, held, deliveries int64) *counters {
		return &counters{Created: before, Received: received, Held: held, Acknowledged: connectors.Unknown, Deliveries: map[string]int64{"app": deliveries}}
	}
	inLife := func(life string, c *counters) *counters {
		c.Forgets, c.Life = true, life
		return c
	}
	changed := func(c *counters, change func(*counters)) *counters {
		change(c)
		return c
	}
	younger, shared := func(c *counters) { c.Created = after }, func(c *counters) { c.Received = connectors.Unknown }
	watched := func(c *counters) *counters { return changed(c, func(c *counters) { c.PurgesSince = before }) }
	purged := func(at time.Time, c *counters) *counters {
		return changed(watched(c), func(c *counters) { c.Purged = at })
	}
	watchedLate, expiring := func(c *counters) { c.PurgesSince = after }, func(c *counters) { c.Discards = true }
	watchedAtStart := func(c *counters) { c.PurgesSince = delivered.Add(100 * time.Millisecond) }
	remadeSoon := func(c *counters) { c.PurgesSince = delivered.Add(-time.Second / 2) }
	noConsumer := func(received, held int64) *counters {
		return &counters{Created: before, Received: received, Held: held, Acknowledged: connectors.Unknown}
	}
	for name, c := range map[string]struct {
		atMove, now *counters // 100 were delivered in between, and the home is not scanned
		want        Verdict
		missing     int64
	}{
		"no counters":                        {nil, nil, Unproven, 0},
		"acknowledged or held":               {nil, &counters{Restarted: before, Received: 100, Acknowledged: 70, Held: 30}, OK, 0},
		"a restart would not show":           {nil, &counters{Received: 100, Acknowledged: 70, Held: 30}, Unproven, 0},
		"purged":                             {nil, &counters{Received: 100}, Failed, 100},
		"others' acknowledgments hide none":  {&counters{}, &counters{Received: 300, Acknowledged: 260}, Unproven, 0},
		"the same, at an unknown time":       {nil, &counters{Received: 300, Acknowledged: 260}, Unproven, 0},
		"purged before the move":             {&counters{Received: 40}, &counters{Restarted: before, Received: 140, Acknowledged: 100}, OK, 0},
		"the bridge was refused at times":    {&counters{}, &counters{Restarted: before, Received: 170, Acknowledged: 100, CountsRefused: true}, OK, 0},
		"others replaced what was purged":    {&counters{}, &counters{Restarted: before, Received: 170, Acknowledged: 100}, Unproven, 0},
		"and others send there too":          {&counters{}, &counters{Received: 170, Acknowledged: 120, CountsRefused: true}, Unproven, 0},
		"perhaps rejected":                   {&counters{}, &counters{Received: 100, Acknowledged: 95, Rejected: 5}, Unproven, 0},
		"counted from a restart":             {nil, &counters{Restarted: after, Received: 500, Acknowledged: 500}, Unproven, 0},
		"made anew with no restart":          {nil, &counters{Restarted: before}, Failed, 100},
		"made anew, or a few went uncounted": {nil, &counters{Restarted: before, Received: 97, Acknowledged: 97}, Unproven, 0},
		"made anew or restarted":             {nil, &counters{}, Unproven, 0},
		"delivered to a consumer":            {perConsumer(5, 0, 5), perConsumer(105, 10, 95), OK, 0},
		"with redeliveries":                  {watched(perConsumer(0, 0, 0)), watched(perConsumer(100, 0, 130)), OK, 0},
		"and no record of purges":            {perConsumer(0, 0, 0), perConsumer(100, 0, 130), Unproven, 0},
		"and a record that began late":       {perConsumer(0, 0, 0), changed(perConsumer(100, 0, 130), watchedLate), Unproven, 0},
		"and one made anew after the move":   {watched(perConsumer(0, 0, 0)), changed(perConsumer(100, 0, 130), remadeSoon), Unproven, 0},
		"and one that the first run began":   {nil, changed(perConsumer(100, 0, 130), watchedAtStart), OK, 0},
		"and a time limit, since lifted":     {changed(watched(perConsumer(0, 0, 0)), expiring), watched(perConsumer(100, 0, 130)), Unproven, 0},
		"and a purge before the move":        {purged(delivered, perConsumer(0, 0, 0)), purged(delivered, perConsumer(100, 0, 130)), OK, 0},
		"and a purge long before any use":    {nil, purged(before, perConsumer(100, 0, 130)), OK, 0},
		"purged while they were delivered":   {watched(perConsumer(0, 0, 0)), purged(after, perConsumer(100, 0, 100)), Unproven, 0},
		"the same on a shared stream":        {nil, purged(after, changed(perConsumer(0, 0, 100), shared)), Unproven, 0},
		"purged with no consumer":            {watched(noConsumer(0, 0)), purged(after, noConsumer(100, 0)), Failed, 100},
		"pushed out with no consumer":        {noConsumer(0, 0), changed(noConsumer(100, 30), func(c *counters) { c.Full = true }), Failed, 70},
		"a consumer may have come and gone":  {watched(noConsumer(0, 0)), watched(noConsumer(100, 0)), Unproven, 0},
		"the same with no earlier reading":   {nil, noConsumer(100, 0), Unproven, 0},
		"a shared stream's consumer is gone": {changed(perConsumer(0, 0, 0), shared), changed(noConsumer(0, 0), shared), Unproven, 0},
		"with as many again":                 {perConsumer(0, 0, 0), perConsumer(100, 0, 200), Unproven, 0},
		"the consumer was deleted":           {perConsumer(0, 0, 0), &counters{Created: before, Received: 100, Acknowledged: connectors.Unknown}, Unproven, 0},
		"earlier deliveries hide none":       {perConsumer(500, 0, 500), perConsumer(600, 0, 560), Failed, 40},
		"others' deliveries hide none":       {perConsumer(0, 0, 0), perConsumer(300, 0, 290), Failed, 10},
		"a closed channel's last acks":       {&counters{}, &counters{Restarted: before, Received: 100, Acknowledged: 94, Forgets: true}, Unproven, 0},
		"the same, with no move":             {nil, &counters{Restarted: before, Received: 100, Acknowledged: 94, Forgets: true}, Unproven, 0},
		"most publishes and acks":            {nil, &counters{Restarted: before, Received: 10, Acknowledged: 10, Forgets: true}, Unproven, 0},
		"short in one life of the server":    {inLife("x", perConsumer(0, 0, 0)), inLife("x", perConsumer(100, 0, 95)), Failed, 5},
		"short after its crash":              {inLife("x", perConsumer(0, 0, 0)), inLife("y", perConsumer(100, 0, 95)), Unproven, 0},
		"short on a server that is not seen": {inLife("", perConsumer(0, 0, 0)), inLife("", perConsumer(100, 0, 95)), Unproven, 0},
		"short with no earlier reading":      {nil, inLife("x", perConsumer(100, 0, 95)), Unproven, 0},
		"short on a shared stream":           {nil, inLife("x", changed(perConsumer(0, 0, 95), shared)), Unproven, 0},
		"others' deliveries are short":       {inLife("x", perConsumer(0, 0, 0)), inLife("y", perConsumer(300, 0, 290)), Unproven, 0},
		"whole after a crash":                {inLife("x", perConsumer(0, 0, 0)), inLife("y", perConsumer(100, 0, 100)), OK, 0},
		"the same stream has lost its end":   {nil, perConsumer(90, 0, 90), Unproven, 0},
		"a restart has changed its age":      {nil, inLife("x", changed(perConsumer(100, 0, 100), younger)), Unproven, 0},
		"made anew, with a new consumer":     {nil, inLife("x", changed(perConsumer(0, 0, 0), younger)), Failed, 100},
		"a younger stream that has had more": {nil, &counters{Created: after, Received: 200, Held: 200, Acknowledged: connectors.Unknown}, Failed, 0},
	} {
		h := newHistory("b", []state.Period{{Began: delivered.Add(-time.Second), Home: "b", Counters: map[string]*counters{"b": c.atMove}}})
		h.traffic[systemPeriod{"b", 1}], h.arrivals = traffic{in: 100, first: delivered}, make([]arrival, 100)
		p := &place{name: "b", isHome: true, info: connectors.QueueInfo{Consumers: 1, Counters: c.now}}
		p.compare(t.Context(), h)
		f, got := p.weigh(h), OK
		if f.problem != "" {
			got = Failed
		} else if f.doubt != "" {
			got = Unproven
		}
		if got != c.want || f.missing != c.missing {
			t.Errorf("%s: got %+v, want %s with %d missing", name, f, c.want, c.missing)
		}
	}
}

func TestARecordOfPurgesThatAMoveCouldNotReadStillCounts(t *testing.T) {
	began := time.Now()
	reading := func(n, deliveries int64, since, purged time.Time) *connectors.Counters {
		return &connectors.Counters{Received: n, Acknowledged: connectors.Unknown, Deliveries: map[string]int64{"app": deliveries}, PurgesSince: since, Purged: purged}
	}
	var never time.Time
	before, after := began.Add(-time.Hour), began.Add(time.Hour)
	for name, c := range map[string]struct {
		since, purged time.Time
		unwatched     int64
	}{
		"it was there, and shows no purge": {before, never, 0},
		"it shows one":                     {before, after, 30},
		"it was made later":                {after, never, 30},
	} {
		h := newHistory("b", []state.Period{
			{Began: began, Home: "b", Counters: map[string]*connectors.Counters{"b": reading(0, 0, before, never)}},
			{Began: began.Add(time.Minute), Home: "b", Counters: map[string]*connectors.Counters{"b": reading(100, 130, never, never)}},
		})
		if got := h.byDeliveries("b", reading(100, 130, c.since, c.purged)); got.unwatched != c.unwatched {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAFlowIsDoneOnlyWhenItsBacklogHasArrived(t *testing.T) {
	const unknown = connectors.Unknown
	type poll struct{ ready, unsettled, settled, repeats, inFlight int64 }
	fifo, priorities, expiring := &connectors.Limits{}, &connectors.Limits{Priorities: true}, &connectors.Limits{MaxAge: time.Minute}
	idle := func(p poll) []poll { return slices.Repeat([]poll{p}, int(lossTimeout/time.Second)+1) }
	for name, c := range map[string]struct {
		backlog  int64
		limits   *connectors.Limits
		polls    []poll // a second apart; only the last finds it done
		vanished int64
		unproven bool
	}{
		"a window is still in flight":   {backlog: 2000, limits: fifo, polls: []poll{{1000, unknown, 0, 0, 1000}, {0, unknown, 1999, 0, 1}, {0, unknown, 2000, 0, 0}}},
		"more than a window is fetched": {backlog: 20_000, limits: fifo, polls: []poll{{0, unknown, 1, 0, 8}, {0, unknown, 20_000, 0, 0}}},
		"producers go on":               {backlog: 2000, limits: fifo, polls: []poll{{5000, unknown, 1000, 0, 1000}, {9000, unknown, 2000, 0, 1000}, {9000, unknown, 7000, 0, 1000}}},
		"more came before the switch":   {backlog: 100, limits: fifo, polls: []poll{{300, unknown, 100, 0, 100}, {100, unknown, 400, 0, 100}, {50, unknown, 500, 0, 100}}},
		"the broker counts for itself":  {limits: fifo, polls: []poll{{0, 3, 0, 0, 0}, {0, 3, 0, 0, 0}, {0, 0, 3, 0, 0}}},
		"fetched, but not yet taken":    {backlog: 200, limits: fifo, polls: append(idle(poll{0, unknown, 0, 0, 0})[2:], poll{0, unknown, 200, 0, 0})},
		"a restart repeats some":        {backlog: 100, limits: fifo, polls: []poll{{40, unknown, 0, 0, 60}, {90, unknown, 110, 60, 5}, {90, unknown, 160, 60, 5}}},
		"later ones overtake":           {backlog: 100, limits: priorities, polls: []poll{{100, unknown, 0, 0, 1}, {90, unknown, 5000, 0, 9}, {0, unknown, 6000, 0, 0}, {0, unknown, 6001, 0, 0}}},
		"and then the link stalls":      {backlog: 100, limits: priorities, polls: append(idle(poll{0, unknown, 300, 0, 0})[2:], poll{0, unknown, 390, 0, 0})},
		"the order is not known":        {backlog: 100, polls: []poll{{90, 0, 5000, 0, 0}, {0, 0, 5090, 0, 0}}},
		"some expire":                   {backlog: 100, limits: expiring, polls: append([]poll{{60, unknown, 0, 0, 40}}, idle(poll{0, unknown, 40, 0, 0})[1:]...), vanished: 60},
		"new ones may hide that":        {backlog: 100, limits: expiring, polls: []poll{{60, unknown, 0, 0, 40}, {0, unknown, 140, 0, 0}}, unproven: true},
		"nothing is counted":            {polls: idle(poll{unknown, unknown, 0, 0, 0}), unproven: true},
	} {
		f, now := &flow{counted: true, backlog: c.backlog, known: c.backlog, window: bridge.MaxWindow, limits: c.limits}, time.Now()
		var done []bool
		for _, p := range c.polls {
			now = now.Add(time.Second)
			f.observe(observation{
				info: connectors.QueueInfo{Ready: p.ready, Unsettled: p.unsettled}, journaled: traffic{out: p.settled, repeats: p.repeats}, watched: true, at: now,
				pipe: bridge.PipeStatus{State: bridge.Running, InFlight: p.inFlight, Counts: bridge.Counts{Taken: p.settled + p.inFlight, Delivered: p.settled}},
			})
			done = append(done, f.done)
		}
		first := slices.Index(done, true)
		if first != len(done)-1 || f.vanished != c.vanished || (f.doubt != "") != c.unproven {
			t.Errorf("%s: done after each poll: %v; %d vanished; doubt %q", name, done, f.vanished, f.doubt)
		}
	}
}

func TestCountsThatRabbitMQDroppedAreNoLoss(t *testing.T) {
	type counters = connectors.Counters
	now := time.Now()
	for name, c := range map[string]struct {
		isHome  bool
		traffic traffic
		counted counters
		clean   bool
	}{
		"the bridge's acks":             {false, traffic{out: 100}, counters{Received: 130, Acknowledged: 124}, true},
		"and a purge besides":           {false, traffic{out: 100}, counters{Received: 135, Acknowledged: 124}, false},
		"a stand-in that was made anew": {false, traffic{out: 100}, counters{Received: 40, Acknowledged: 40}, false},
		"the bridge's publishes":        {true, traffic{in: 100}, counters{Received: 94, Acknowledged: 90, Held: 10}, true},
		"and a purge of the home":       {true, traffic{in: 100}, counters{Received: 94, Acknowledged: 90}, false},
	} {
		atMove := &counters{Received: 30, Acknowledged: 30}
		if c.isHome {
			atMove = &counters{}
		}
		h := newHistory("b", []state.Period{{Began: now, Home: "b", Counters: map[string]*counters{"a": atMove}}})
		c.traffic.first, c.counted.Restarted = now, now.Add(-time.Hour)
		h.traffic[systemPeriod{"a", 1}], h.arrivals = c.traffic, make([]arrival, c.traffic.in)
		p := &place{name: "a", address: plainAddress{}, isHome: c.isHome, info: connectors.QueueInfo{Consumers: 1, Counters: h.completed("a", &c.counted)}}
		p.compare(t.Context(), h)
		if f := p.weigh(h); (f.problem+f.doubt == "") != c.clean {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestWhatLeftWhileTheCountersWereReadCountsOnce(t *testing.T) {
	began := time.Now()
	reading := func(removed int64) *connectors.Counters {
		return &connectors.Counters{Received: removed, Acknowledged: connectors.Unknown}
	}
	for name, c := range map[string]struct {
		takenAfter         time.Duration // the second reading; the journal has all three messages after it
		second, now, wants int64
	}{
		"two had left by then":        {0, 2, 3, 0},
		"and one more has vanished":   {0, 2, 4, 1},
		"two had vanished by then":    {0, 2, 5, 2},
		"and those were taken later":  {time.Minute, 2, 5, 2},
		"more had left than it shows": {0, 5, 5, 2},
	} {
		h := newHistory("b", []state.Period{
			{Began: began.Add(-time.Hour), Home: "b", Counters: map[string]*connectors.Counters{"a": reading(0)}},
			{Began: began, Home: "b", Counters: map[string]*connectors.Counters{"a": reading(c.second)}},
		})
		p := page("a", "b", 1, "xyz", "xyz", bridge.Delivered)
		for i := range p.Entries {
			p.Entries[i].TakenAt = began.Add(c.takenAfter)
		}
		h.read(p, 2)
		h.noteOverlap(p, 2)
		if got := h.byDeliveries("a", reading(c.now)); got.vanished != c.wants {
			t.Errorf("%s: got %+v, want %d vanished", name, got, c.wants)
		}
	}
}

func TestWhatLeftRabbitMQBeforeTheBridgeCountedIt(t *testing.T) {
	type counters = connectors.Counters
	marked := time.Now()
	short := func(n, margin int64) *counters {
		return &counters{Restarted: marked.Add(-time.Hour), Lag: time.Second, Received: 2000, Acknowledged: 2000 - n, Margin: margin, Forgets: true}
	}
	rejecting := func(n int64, c *counters) *counters {
		c.Rejected = n
		return c
	}
	for name, c := range map[string]struct {
		atMarking, earlier, now *counters // the bridge has delivered 100 there before the earlier reading
		verified                bool
		want                    Verdict
	}{
		"a purge after a busy verify":    {short(0, 0), short(30, 600), short(50, 0), true, Unproven},
		"a purge after a busy move":      {short(0, 0), short(30, 600), short(50, 0), false, Unproven},
		"a purge before an idle move":    {short(0, 0), short(50, 0), short(50, 0), false, Unproven},
		"history, and no other reading":  {short(1, 0), nil, short(1, 0), false, OK},
		"history, and a busy move":       {short(1, 0), short(30, 600), short(1, 0), false, OK},
		"history, and one more":          {short(1, 0), short(30, 600), short(2, 0), false, Unproven},
		"history in a busy queue":        {short(20, 600), short(50, 0), short(50, 0), false, OK},
		"more than that can explain":     {short(20, 600), short(700, 0), short(700, 0), false, Unproven},
		"dead-lettered by its consumers": {short(0, 0), rejecting(20, short(22, 200)), rejecting(24, short(24, 0)), false, OK},
		"and one more is gone":           {short(0, 0), rejecting(20, short(22, 200)), rejecting(24, short(25, 0)), false, Unproven},
	} {
		h := newHistory("a", []state.Period{{Began: marked.Add(time.Minute), Home: "a", Verified: c.verified, Counters: map[string]*counters{"b": c.earlier}}})
		h.traffic[systemPeriod{"b", 0}] = traffic{in: 100, first: marked}
		h.standIns["b"] = watchedStandIn{StandIn: state.StandIn{Counted: marked, Unacknowledged: unacknowledged(c.atMarking), Margin: c.atMarking.Margin}}
		h.traffic[systemPeriod{"b", 1}] = traffic{out: 100, first: marked.Add(time.Minute)}
		p := &place{name: "b", address: plainAddress{}, info: connectors.QueueInfo{Counters: c.now}}
		p.compare(t.Context(), h)
		if f := p.weigh(h); f.problem != "" || (f.doubt == "") != (c.want == OK) {
			t.Errorf("%s: got %+v, want %s", name, f, c.want)
		}
	}
}

func TestALateCountForgivesNothing(t *testing.T) {
	began := time.Now()
	now := &connectors.Counters{Restarted: began.Add(-time.Hour), Lag: 6 * time.Second}
	for name, c := range map[string]struct {
		countedAfter time.Duration
		taken        string // at the start
		want         int64  // of the 3 that the count had as unacknowledged
	}{
		"at the start":            {time.Second, "", 3},
		"while a backlog drained": {time.Second, "xy", 1},
		"long after":              {time.Minute, "", 0},
	} {
		h := newHistory("b", nil)
		h.standIns["a"] = watchedStandIn{StandIn: state.StandIn{Since: began, Counted: began.Add(c.countedAfter), Unacknowledged: 3}}
		p := page("a", "b", 1, c.taken, c.taken, bridge.Delivered)
		for i := range p.Entries {
			p.Entries[i].TakenAt = began
		}
		h.read(p, 0)
		h.noteOverlap(p, 0)
		if got, _ := h.allowance("a", now); got != c.want {
			t.Errorf("%s: %d are forgiven, want %d", name, got, c.want)
		}
	}
}

func TestARedeliveryWithinARunIsNoSignOfANewQueue(t *testing.T) {
	for received, want := range map[int64]bool{3: false, 2: true} {
		h := newHistory("b", nil)
		for _, letters := range []string{"xyz", "y"} {
			p := withIDs(page("a", "b", 1, letters, letters, bridge.Delivered))
			p.Entries[0].TakenAt = time.Now()
			h.read(p, 0)
		}
		counted := &connectors.Counters{Restarted: time.Now().Add(-time.Hour), Forgets: true, Received: received, Acknowledged: received}
		if got := h.seemsNew("a", counted); got != want {
			t.Errorf("with %d of 3 messages counted, it seems new: %t", received, got)
		}
	}
}
