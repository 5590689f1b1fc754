package migrate

import (
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
)

// clockSkew is the most by which a broker's clock is taken to differ from the bridge's.
const clockSkew = time.Minute

// history is what the state store knows of a queue.
type history struct {
	*summary
	periods []state.Period // the first begins with the journal, and has no counters
	oldest  uint64         // the position of the journal's oldest page

	standIns map[string]watchedStandIn // by system

	// overlap counts the messages that a period has in the journal, and that its first counters may already show as gone.
	overlap map[systemPeriod]int64

	// takenBeforeCount had left each stand-in by the time that it was marked. The broker counts their acknowledgments late.
	takenBeforeCount map[string]int64
}

func newHistory(home string, stored []state.Period) *history {
	return &history{
		summary: newSummary(home), periods: append([]state.Period{{}}, stored...),
		standIns: map[string]watchedStandIn{}, overlap: map[systemPeriod]int64{}, takenBeforeCount: map[string]int64{},
	}
}

func (h *history) periodAt(position uint64) int {
	i := len(h.periods) - 1
	for i > 0 && h.periods[i].Position >= position {
		i--
	}
	return i
}

// covers reports whether the journal still has every page of a period.
func (h *history) covers(period int) bool { return h.oldest <= h.periods[period].Position+1 }

func (h *history) wasHomeSince(system string, position uint64) bool {
	return slices.ContainsFunc(h.periods, func(p state.Period) bool { return p.Home == system && p.Position >= position })
}

// balance sets what a broker says a queue received against what it holds and what was consumed.
type balance struct {
	consumed int64 // the most that applications can have taken
	vanished int64 // left the queue with no acknowledgment, since a move took the first counts
	unclear  int64 // may have, or did so at an unknown time

	// forgotten may have been consumed through a consumer that no longer exists.
	forgotten int64

	// uncounted is like vanished, but the broker's counts can be wrong by so many with nothing lost.
	uncounted int64

	// mayBeLow: applications may have taken more than consumed.
	mayBeLow bool

	// Where deliveries stand in for acknowledgments, redeliveries can make up for a loss. These say what could be hidden.
	purged      time.Time // a request to remove messages, of which the counts cannot show that it found none
	unwatched   int64     // redeliveries while no purge would have gone on record
	underLimits int64     // redeliveries while the queue could discard messages

	// imprecise: the counts disagree, but only as refusals or traffic during the move can make them.
	imprecise bool

	// partial: the broker does not say how many the queue received, so only consumed is known.
	partial bool
}

// wasEmptied reports whether verify has proved a home and found it empty, and the bridge has stored nothing there since.
func (h *history) wasEmptied(system string) bool {
	for i, p := range slices.Backward(h.periods) {
		if h.traffic[systemPeriod{system, i}].in > 0 || !h.covers(i) {
			break
		}
		if c := p.Counters[system]; c != nil && p.Verified && p.Home == system && c.Held+c.Unsettled == 0 {
			return true
		}
	}
	return false
}

// tookAll reports whether a stand-in's own counts show that the journal has every message that it ever received.
func (h *history) tookAll(system string, c *connectors.Counters) bool {
	lifelong := c != nil && !c.Created.IsZero() && !c.Created.After(h.firstSeen(system))
	return lifelong && c.Held == 0 && c.Received > 0 && c.Received == h.total(system).distinct()
}

// completed adds to a broker's totals what it is known to have left out. RabbitMQ now and then
// drops the last seconds of a closed channel's counts, as when the bridge restarts.
func (h *history) completed(system string, now *connectors.Counters) *connectors.Counters {
	if now == nil || now.Acknowledged == connectors.Unknown || now.Restarted.IsZero() || now.Restarted.After(h.firstUse(system)) {
		return now
	}
	c := *now
	var settled int64 // by the bridge, from a period on
	for i, p := range slices.Backward(h.periods) {
		settled += h.traffic[systemPeriod{system, i}].distinct()
		least := settled
		if earlier := p.Counters[system]; earlier != nil {
			least += max(earlier.Acknowledged-earlier.Margin, 0)
		}
		if least+c.Held <= now.Received { // or else the queue may have been made anew
			c.Acknowledged = max(c.Acknowledged, least)
		}
	}
	if c.Acknowledged+c.Held >= h.total(system).in {
		c.Received = max(c.Received, h.total(system).in)
	}
	return &c
}

func unacknowledged(c *connectors.Counters) int64 { return c.Received - c.Acknowledged - c.Held }

// byAcknowledgments is for a broker that counts every consumer's acknowledgments in one total. Its count
// of what it received includes messages that it never stored, so only the bridge's own can be proved lost.
func (h *history) byAcknowledgments(system string, now *connectors.Counters) balance {
	b := balance{consumed: max(now.Acknowledged-h.total(system).distinct(), 0) + now.Rejected + now.Margin, mayBeLow: now.Forgets}
	base, stored := h.baseCount(system, now)
	lost, kept := unacknowledged(now), now.Acknowledged+now.Held
	if base != nil {
		kept -= base.Acknowledged + base.Held
	}
	// Only refusals explain a surplus of publishes. Otherwise it is the bridge's messages that others have replaced.
	onlyFromBridge := h.home == system && stored > 0 && kept == stored && (lost < 0 || now.CountsRefused)
	allowed, exact := h.allowance(system, now)
	switch {
	case lost == 0, exact && lost == allowed, onlyFromBridge:
		return b
	case exact && h.home != system && lost == allowed+now.Rejected: // by its consumers, while it was the home
		return b
	case base == nil || now.CountsRefused && h.home == system:
		b.imprecise = lost < 0 || now.CountsRefused && h.home == system
		if !b.imprecise {
			b.unclear = lost
		}
		return b
	}
	polled := min(now.Unsettled, now.Margin) // held by clients, and not in Held
	switch excess, earlier := lost-max(unacknowledged(base), 0)-base.Margin, lost-polled-now.Rejected-allowed; {
	case excess > max(now.Rejected-base.Rejected, 0)+now.Margin && !now.CountsRefused:
		b.uncounted = excess
	case excess > 0:
		b.unclear = excess
	case earlier > 0 && !now.CountsRefused: // the base hides them, since it came late or the queue was busy
		b.uncounted = earlier
	case lost == unacknowledged(base):
	default:
		b.imprecise = true
	}
	return b
}

// baseCount returns the last verified count since the broker's restart, or else the first, or nil.
// It also returns how many messages the bridge has stored in the queue since.
func (h *history) baseCount(system string, now *connectors.Counters) (base *connectors.Counters, stored int64) {
	for i, p := range h.periods {
		if c := p.Counters[system]; c != nil && p.Began.After(now.Restarted) && (base == nil || p.Verified) {
			base, stored = c, 0
		}
		stored += h.traffic[systemPeriod{system, i}].in
	}
	return base, stored
}

// allowance returns the most that had left a queue with no acknowledgment before that could concern the bridge's
// messages. That is until the bridge first used the queue, or else until the first move. It is exact if the queue was idle then.
func (h *history) allowance(system string, now *connectors.Counters) (most int64, exact bool) {
	most, exact = 0, true
	seen, used := h.standIns[system], h.firstSeen(system)
	if inTime := used.IsZero() || seen.Counted.Before(used.Add(2*now.Lag)); inTime && seen.Counted.After(now.Restarted) {
		most, exact = max(seen.Unacknowledged-h.takenBeforeCount[system], 0)+seen.Margin, seen.Margin == 0
	}
	first := true
	for _, p := range h.periods {
		c := p.Counters[system]
		if c == nil || !p.Began.After(now.Restarted) {
			continue
		}
		startsAfresh := first && (!h.wasInUseBefore(p, system) || h.firstSeen(system).Before(now.Restarted))
		if startsAfresh || p.Verified && c.Margin == 0 {
			most, exact = max(unacknowledged(c), 0)+c.Margin, c.Margin == 0
		}
		first = false
	}
	return most, exact
}

// wasInUseBefore reports whether a queue was a stand-in, or had deliveries from the bridge, before a period began.
func (h *history) wasInUseBefore(p state.Period, system string) bool {
	return h.covers(0) && h.firstSeen(system).Before(p.Began)
}

// countsShort reports whether a broker has counted fewer messages than are known to have passed through a queue.
func (h *history) countsShort(system string, now *connectors.Counters) bool {
	t := h.total(system)
	switch {
	case now.Received == connectors.Unknown:
		return false
	case now.Acknowledged == connectors.Unknown:
		return now.Received < max(t.in, t.distinct())
	default:
		return now.Received < t.in || now.Acknowledged+now.Held+now.Margin < t.distinct()-t.copies || slices.ContainsFunc(h.periods, func(p state.Period) bool {
			earlier := p.Counters[system]
			return earlier != nil && now.Received < earlier.Received && p.Began.After(now.Restarted.Add(2*now.Lag))
		})
	}
}

// firstSeen is when a system's queue is first known to have existed; zero if it never was.
func (h *history) firstSeen(system string) time.Time {
	return earliest(h.firstUse(system), h.standIns[system].Since)
}

// firstUse is when a system's queue first had traffic or was counted by a command; zero if never.
func (h *history) firstUse(system string) time.Time {
	first := h.total(system).first
	for _, p := range h.periods {
		if p.Counters[system] != nil || p.Backlog[system] > 0 {
			first = earliest(first, p.Began)
		}
	}
	return first
}

// seemsNew reports whether a queue may not be the one that the bridge has used.
func (h *history) seemsNew(system string, now *connectors.Counters) bool {
	first := h.firstSeen(system)
	switch {
	case first.IsZero():
		return false
	case now.Created.IsZero():
		return h.countsShort(system, now) && !now.Restarted.IsZero() && now.Restarted.Before(h.firstUse(system))
	}
	return h.countsShort(system, now) || now.Created.Sub(first) > clockSkew || slices.ContainsFunc(h.periods, func(p state.Period) bool {
		earlier := p.Counters[system]
		return earlier != nil && !earlier.Created.IsZero() && now.Created.Sub(earlier.Created) > time.Second
	})
}

// isNew is for a queue that seems so. It reports whether nothing else explains that: counts that were
// dropped, a store that lost its end, or a time of creation that a restart has changed.
func (h *history) isNew(system string, now *connectors.Counters) bool {
	if t := h.total(system); now.Created.IsZero() {
		return !now.Forgets && 2*now.Received <= max(t.in, t.distinct())
	}
	return now.Created.After(h.firstSeen(system)) && (!now.Forgets || h.countsShort(system, now))
}
