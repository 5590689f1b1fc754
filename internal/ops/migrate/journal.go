package migrate

import (
	"crypto/sha256"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
)

// Account says what became of the messages that were taken from one system for another.
// Taken is the sum of the other counts. A message that went back to its source and was
// taken again counts once.
type Account struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`

	Taken       int64 `json:"taken"`
	Delivered   int64 `json:"delivered"`
	Parked      int64 `json:"parked"`
	Expired     int64 `json:"expired"`
	Dropped     int64 `json:"dropped"`
	Discarded   int64 `json:"discarded"`
	InFlight    int64 `json:"in_flight"`
	Returned    int64 `json:"returned"`    // back at the source, and not taken again yet
	Unaccounted int64 `json:"unaccounted"` // with no fate, and not at the source either
}

func (a *Account) add(b Account) {
	a.Taken += b.Taken
	a.Delivered += b.Delivered
	a.Parked += b.Parked
	a.Expired += b.Expired
	a.Dropped += b.Dropped
	a.Discarded += b.Discarded
	a.InFlight += b.InFlight
	a.Returned += b.Returned
	a.Unaccounted += b.Unaccounted
}

// traffic is what the bridge did at one system's queue.
type traffic struct {
	in          int64     // stored there
	out         int64     // taken from there and settled
	repeats     int64     // of out, those that may be redeliveries after a crash
	copies      int64     // of the rest, those with the id and body of an earlier one: sent twice, or redelivered to an open source
	undelivered int64     // of out, those that were parked, expired or dropped
	discarded   int64     // of out, those that a rule discarded
	first       time.Time // zero if it did nothing
}

func (t *traffic) add(u traffic) {
	t.in, t.out, t.repeats, t.undelivered = t.in+u.in, t.out+u.out, t.repeats+u.repeats, t.undelivered+u.undelivered
	t.copies, t.discarded = t.copies+u.copies, t.discarded+u.discarded
	t.first = earliest(t.first, u.first)
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// distinct is the least number of different messages that were taken out.
func (t traffic) distinct() int64 { return t.out - t.repeats }

// summary adds up one queue's journal.
type summary struct {
	home     string // whose arrivals are kept
	routes   []*routeSummary
	traffic  map[systemPeriod]traffic
	arrivals []arrival // since the home last was a stand-in

	parked map[uint64]uint64 // by fingerprint, the run that parked each message with no later fate
}

type systemPeriod struct {
	system string
	period int
}

type routeSummary struct {
	Account
	open      map[uint64][]uint64 // by fingerprint, the run that took each message with no fate yet
	delivered map[uint64]delivery // by fingerprint
	unsent    int64               // of those dropped, the ones that a pipe gave up and that are no copies

	last           map[uint64]*bridge.JournalPage // by run
	maybeRewritten map[uint64]bool                // the fingerprints whose taking may be on record twice
}

// delivery is the first that the journal has of a message. A discard counts as one, since a crash repeats it in the same way.
type delivery struct {
	run       uint64
	hasID     bool // so that another with its fingerprint is a copy
	duplicate bool // the run that stored it has not said so yet
	discarded bool
}

type arrival struct {
	id     string
	hash   [sha256.Size]byte
	period int
}

func newSummary(home string) *summary {
	return &summary{home: home, traffic: map[systemPeriod]traffic{}, parked: map[uint64]uint64{}}
}

// read returns how many messages the page has stored at its destination, and settled at its source.
func (s *summary) read(page *bridge.JournalPage, period int) (in, out int64) {
	r := s.route(page.From, page.To)
	taken, entries := r.withoutRewrite(page)
	for _, fingerprint := range taken {
		if !s.retake(r, fingerprint, page.Run) {
			r.Taken++
		}
		r.open[fingerprint] = append(r.open[fingerprint], page.Run)
	}
	var from, to traffic
	for i := range entries {
		entry := &entries[i]
		if r.close(entry.Fingerprint, page.Run) {
			from.add(r.departure(entry, page.Run))
			if entry.Fate == bridge.Dropped && !r.delivered[entry.Fingerprint].hasID {
				r.unsent++
			}
		} else {
			r.Taken++ // from a connector queue or the dead letters, or before the journal's oldest page
		}
		if entry.Fate == bridge.Parked {
			s.parked[entry.Fingerprint] = page.Run
		} else if s.parked[entry.Fingerprint] != page.Run {
			delete(s.parked, entry.Fingerprint)
		}
		if !r.count(entry, page.Run) {
			continue
		}
		for _, onward := range s.routes {
			if onward.From == page.To { // its next departure from there is no repeat
				delete(onward.delivered, entry.Fingerprint)
			}
		}
		to.add(traffic{in: 1, first: entry.DoneAt})
		if page.To == s.home {
			s.arrivals = append(s.arrivals, arrival{entry.ID, entry.BodyHash, period})
		}
	}
	s.addTraffic(systemPeriod{page.From, period}, from)
	s.addTraffic(systemPeriod{page.To, period}, to)
	if page.From == s.home && from.out > 0 {
		s.arrivals = nil
	}
	s.forgetReturnedTo(page.To, page.From)
	return to.in, from.out
}

func (s *summary) addTraffic(key systemPeriod, t traffic) {
	sum := s.traffic[key]
	sum.add(t)
	s.traffic[key] = sum
}

func (s *summary) route(from, to string) *routeSummary {
	for _, r := range s.routes {
		if r.From == from && r.To == to {
			return r
		}
	}
	r := &routeSummary{
		Account: Account{From: from, To: to}, open: map[uint64][]uint64{}, delivered: map[uint64]delivery{},
		last: map[uint64]*bridge.JournalPage{}, maybeRewritten: map[uint64]bool{},
	}
	s.routes = append(s.routes, r)
	return r
}

// total is a system's traffic over all periods.
func (s *summary) total(system string) (sum traffic) {
	for key, t := range s.traffic {
		if key.system == system {
			sum.add(t)
		}
	}
	return sum
}

// withoutRewrite leaves out the start of a page that repeats its run's last one. A pipe writes a page again, perhaps with
// more, if the store's confirmation is lost, and either may be stored first. Messages that all look alike are never taken for that.
func (r *routeSummary) withoutRewrite(page *bridge.JournalPage) ([]uint64, []bridge.JournalEntry) {
	first, second := r.last[page.Run], page
	r.last[page.Run] = page
	if first == nil {
		return page.Taken, page.Entries
	}
	if len(first.Taken)+len(first.Entries) > len(second.Taken)+len(second.Entries) {
		first, second = second, first
	}
	switch {
	case !beginsWith(second, first):
		return page.Taken, page.Entries
	case !isDistinctive(first):
		for _, fingerprint := range first.Taken {
			r.maybeRewritten[fingerprint] = true
		}
		return page.Taken, page.Entries
	default:
		r.last[page.Run] = second
		return page.Taken[len(first.Taken):], page.Entries[len(first.Entries):]
	}
}

func sameEntry(a, b bridge.JournalEntry) bool {
	return a.Fingerprint == b.Fingerprint && a.TakenAt.Equal(b.TakenAt)
}

func beginsWith(page, start *bridge.JournalPage) bool {
	taken, entries := len(start.Taken), len(start.Entries)
	return taken <= len(page.Taken) && entries <= len(page.Entries) &&
		slices.Equal(start.Taken, page.Taken[:taken]) && slices.EqualFunc(start.Entries, page.Entries[:entries], sameEntry)
}

// isDistinctive reports whether other messages are unlikely to give the same page.
func isDistinctive(page *bridge.JournalPage) bool {
	if entries := page.Entries; len(entries) > 0 {
		return len(page.Taken) > 0 || entries[0].ID != "" || !sameEntry(entries[0], entries[len(entries)-1])
	}
	return slices.ContainsFunc(page.Taken, func(fingerprint uint64) bool { return fingerprint != page.Taken[0] })
}

// retake closes what an earlier run left open for a redelivered message, and reports whether that was on the same route.
func (s *summary) retake(on *routeSummary, fingerprint, run uint64) bool {
	for _, r := range s.routes {
		runs := r.open[fingerprint]
		if r.From != on.From || len(runs) == 0 || runs[0] == run {
			continue
		}
		r.close(fingerprint, runs[0])
		if r != on {
			r.Taken--
		}
		return r == on
	}
	return false
}

// close reports whether the run had such a message open.
func (r *routeSummary) close(fingerprint, run uint64) bool {
	runs := r.open[fingerprint]
	i := slices.Index(runs, run)
	switch {
	case i < 0:
		return false
	case len(runs) == 1:
		delete(r.open, fingerprint)
	default:
		r.open[fingerprint] = slices.Delete(runs, i, i+1)
	}
	return true
}

// departure describes a message's leaving its stand-in. It comes before count.
func (r *routeSummary) departure(entry *bridge.JournalEntry, run uint64) traffic {
	t := traffic{out: 1, first: entry.TakenAt}
	if earlier, ok := r.delivered[entry.Fingerprint]; ok && (earlier.run != run || entry.Fate == bridge.Duplicate) {
		t.repeats = 1
	} else if earlier.hasID {
		t.copies = 1
	}
	if entry.Fate == bridge.Discarded {
		t.discarded = 1
	} else if entry.Fate != bridge.Delivered && entry.Fate != bridge.Duplicate {
		t.undelivered = 1
	}
	return t
}

// count notes a fate, and reports whether it put a message in the destination.
func (r *routeSummary) count(entry *bridge.JournalEntry, run uint64) bool {
	switch entry.Fate {
	case bridge.Duplicate, bridge.Delivered:
		switch first, before := r.delivered[entry.Fingerprint]; {
		case !before, first.discarded:
			r.delivered[entry.Fingerprint] = delivery{run: run, hasID: entry.ID != "", duplicate: entry.Fate == bridge.Duplicate}
		case entry.Fate == bridge.Duplicate:
			r.Taken-- // it was delivered, and a crash kept it from being settled
			return false
		case first.duplicate && first.hasID && first.run != run:
			first.duplicate = false
			r.delivered[entry.Fingerprint] = first
			r.Taken-- // an owner that was replaced has written its page late
			return false
		}
		r.Delivered++
		return true
	case bridge.Parked:
		r.Parked++
	case bridge.Expired:
		r.Expired++
	case bridge.Dropped:
		r.Dropped++
	case bridge.Discarded:
		r.Discarded++
		if _, before := r.delivered[entry.Fingerprint]; !before {
			r.delivered[entry.Fingerprint] = delivery{run: run, hasID: entry.ID != "", discarded: true}
		}
	}
	return false
}

// forgetReturnedTo forgets what went back to a system that has become the home: its own consumers have it.
func (s *summary) forgetReturnedTo(home, from string) {
	for _, r := range s.routes {
		if r.From == home && from != home {
			r.Taken -= r.unfinished()
			clear(r.open)
		}
	}
}

func (r *routeSummary) unfinished() (n int64) {
	for _, runs := range r.open {
		n += int64(len(runs))
	}
	return n
}

// copies counts the unfinished messages that have been delivered. A late page, a repeated one or a late ack leaves those.
func (r *routeSummary) copies() (n int64) {
	for fingerprint, runs := range r.open {
		first := r.delivered[fingerprint]
		for _, run := range runs {
			if first.hasID && (first.run != run || r.maybeRewritten[fingerprint]) {
				n++
			}
		}
	}
	return n
}

// accounts expects what has no fate among what waits in its stand-in, which may be unknown.
func (s *summary) accounts(waiting map[string]int64) []Account {
	s.forgetReturnedTo(s.home, "")
	var accounts []Account
	for _, r := range s.routes {
		a, open := r.Account, r.unfinished()
		a.Returned = open
		if n := waiting[r.From]; n >= 0 {
			a.Returned = min(open, n)
		}
		copies := min(r.copies(), open-a.Returned)
		a.Taken, a.Unaccounted = a.Taken-copies, open-a.Returned-copies
		accounts = append(accounts, a)
	}
	return accounts
}
