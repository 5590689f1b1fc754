package migrate

import (
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// segment is the periods between two readings of one system's counters.
type segment struct {
	start    *connectors.Counters // nil before the first reading
	began    time.Time
	purged   time.Time // the last purge before it
	covered  bool
	home     bool
	moving   bool
	out      int64 // by the bridge
	repeats  int64 // of those
	received int64 // by the receive command

	// A pipe runs on while the counters are read. So many had left by the start, or the end, and are in the journal after it.
	overlapAtStart, overlapAtEnd int64
}

// noteOverlap counts a page's messages for each reading of the counters that came after they were taken.
func (h *history) noteOverlap(page *bridge.JournalPage, period int) {
	const skew = 2 * time.Second // between a command's clock and the bridge's
	counted := h.standIns[page.From].Counted
	for _, entry := range page.Entries {
		if entry.TakenAt.Before(counted) {
			h.takenBeforeCount[page.From]++
		}
		for i := period; i > 0 && entry.TakenAt.Before(h.periods[i].Began.Add(skew)); i-- {
			h.overlap[systemPeriod{page.From, i}]++
		}
	}
}

// byDeliveries is for a broker that counts for each consumer. Consumers come and go, and the
// bridge reads through an application's after a move, so each segment is balanced by itself.
func (h *history) byDeliveries(system string, now *connectors.Counters) (b balance) {
	s := segment{began: h.firstUse(system)}
	s.purged = h.firstSeen(system).Add(-clockSkew)
	for i, p := range h.periods {
		if c := p.Counters[system]; c != nil {
			c = withPurgeRecord(c, p.Began, now)
			if s.start != nil && !s.home {
				s.overlapAtEnd = min(s.shortfall(s.start, c), h.overlap[systemPeriod{system, i}])
			}
			b.add(s, c)
			if s.start == nil && !p.Verified && h.wasInUseBefore(p, system) && s.wasPurged(c) { // so the first reading makes up for nothing
				b.uncounted += max(b.unclear-h.overlap[systemPeriod{system, i}], 0)
			}
			s = segment{start: c, began: p.Began, purged: wait.Latest(s.purged, c.Purged), covered: h.covers(i), overlapAtStart: s.overlapAtEnd}
			if !c.PurgesSince.IsZero() {
				s.purged = c.Purged // which needs no allowance for the broker's clock
			}
			if p.Verified {
				b.purged, b.unwatched, b.underLimits = time.Time{}, 0, 0
			}
		}
		t := h.traffic[systemPeriod{system, i}]
		s.home = s.home || p.Home == system || p.Home == "" && t.in > 0
		s.moving = s.moving || p.Moving
		s.out, s.repeats, s.received = s.out+t.out, s.repeats+t.repeats, s.received+p.Received[system]
	}
	s.home = s.home || h.home == system
	b.add(s, now)
	return b
}

// withPurgeRecord completes an earlier reading that could not read the record of purges, if that has none to this day.
func withPurgeRecord(earlier *connectors.Counters, readAt time.Time, now *connectors.Counters) *connectors.Counters {
	if !earlier.PurgesSince.IsZero() || now.PurgesSince.After(readAt) || !now.Purged.IsZero() {
		return earlier
	}
	c := *earlier
	c.PurgesSince = now.PurgesSince
	return &c
}

// deliveries counts those to applications between two readings, or the most that there can be if a consumer was reset.
func (s segment) deliveries(start, end *connectors.Counters, mayBeReset bool) int64 {
	deliveries := s.received
	for consumer, n := range end.Deliveries {
		if earlier := start.Deliveries[consumer]; earlier <= n && !mayBeReset {
			n -= earlier
		}
		deliveries += n
	}
	if !s.home {
		return max(deliveries-s.out, 0)
	}
	return deliveries
}

func removedBetween(start, end *connectors.Counters) int64 {
	return (end.Received - end.Held) - (start.Received - start.Held)
}

// shortfall counts the messages that left between two readings, and that nobody is known to have taken.
func (s segment) shortfall(start, end *connectors.Counters) int64 {
	deliveries := s.deliveries(start, end, s.mayBeReset())
	return max(removedBetween(start, end)-deliveries-(s.out-s.overlapAtStart+s.overlapAtEnd)-start.Margin, 0)
}

// mayBeReset: the bridge resets a consumer as it hands that back to the application.
func (s segment) mayBeReset() bool { return s.home && s.moving }

func (b *balance) add(s segment, end *connectors.Counters) {
	start := s.start
	if start == nil {
		start = &connectors.Counters{}
	}
	b.consumed += s.deliveries(start, end, s.mayBeReset())
	b.unclear = 0 // a later reading makes up for the lack of an earlier one
	b.partial = end.Received == connectors.Unknown || start.Received == connectors.Unknown
	unexplained := s.shortfall(start, end)
	b.addHidden(s, start, end)
	mayHaveForgotten := s.home && end.Forgets && (end.Life == "" || end.Life != start.Life)
	// A consumer that was there throughout left no room for another. Without one, a loss needs a known cause.
	mayLackConsumer := s.home && (hasLostConsumer(start, end) || len(start.Deliveries) == 0 && !s.wasPurged(end) && !end.Full)
	b.mayBeLow = b.mayBeLow || (mayHaveForgotten || mayLackConsumer) && (b.partial || unexplained > 0)
	switch {
	case b.partial:
	case s.start != nil && mayHaveForgotten && !hasLostConsumer(start, end):
		b.uncounted += unexplained
	case s.start != nil && mayLackConsumer:
		b.forgotten += unexplained
	case s.start != nil && (s.covered || s.home && !s.moving):
		b.vanished += unexplained
	default:
		b.unclear = unexplained
	}
}

// addHidden notes what could have removed messages in a segment with no shortfall to show for it.
func (b *balance) addHidden(s segment, start, end *connectors.Counters) {
	deliveries, removed := s.deliveries(start, end, false), removedBetween(start, end)
	// A home's count also has the messages that were delivered, and purged before their acknowledgment.
	if s.wasPurged(end) && (b.partial || removed > 0) && (s.home || deliveries+s.repeats > 0) {
		b.purged = end.Purged
	}
	if !s.home || b.partial {
		return
	}
	surplus := deliveries - removed
	if s.moving && s.start != nil { // a shortfall is put down to a reset
		surplus = max(surplus, -surplus)
	}
	surplus = max(surplus-s.out-start.Margin-end.Margin, 0)
	switch {
	case start.Discards || end.Discards:
		b.underLimits += surplus
	case !s.wasWatched(start, end):
		b.unwatched += surplus
	}
}

func (s segment) wasPurged(end *connectors.Counters) bool {
	return !end.Purged.IsZero() && end.Purged.After(s.purged)
}

// wasWatched reports whether the record of purges covers all of the segment.
func (s segment) wasWatched(start, end *connectors.Counters) bool {
	const replicaSkew = 100 * time.Millisecond // between their times of the record's creation
	needed := wait.Latest(start.PurgesSince.Add(replicaSkew), s.began, end.Created)
	if start.PurgesSince.IsZero() { // a bridge's first run makes it as its pipes start
		needed = needed.Add(time.Second)
	}
	return !end.PurgesSince.IsZero() && !end.PurgesSince.After(needed)
}

func hasLostConsumer(start, end *connectors.Counters) bool {
	for consumer := range start.Deliveries {
		if _, exists := end.Deliveries[consumer]; !exists {
			return true
		}
	}
	return false
}
