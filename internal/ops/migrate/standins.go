package migrate

import (
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
)

const vanishCauses = "expired, purged, deleted with the queue, or taken by another consumer"

// watchedStandIn is what running bridges have seen of a stand-in, set against the journal.
type watchedStandIn struct {
	state.StandIn
	settled []int64 // since each of its Backlogs
}

// addPage takes what a page has the bridge store there and take from there.
func (w watchedStandIn) addPage(position uint64, in, out int64) {
	for i, b := range w.Backlogs {
		switch {
		case position <= b.Position:
		case in > 0: // it has become the home, whose consumers may have had the rest
			w.settled[i] = max(w.settled[i], b.Messages)
		default:
			w.settled[i] += out
		}
	}
}

// checkStandIn demands that what a move or a bridge counted in a stand-in is in the journal, or still there.
func (a *audit) checkStandIn(system string, inFlight int64) {
	p, left := a.place(system), a.Waiting[system]+inFlight
	if p.unjournaled {
		return
	}
	// A pipe with messages in flight may have prefetched more, which some brokers do not count.
	prefetched := inFlight > 0 && p.info.Unsettled == connectors.Unknown
	if system == a.queue.Home || a.Waiting[system] == connectors.Unknown || prefetched {
		left = connectors.Unknown
	}
	problems := len(a.Problems)
	a.checkMoves(system, left)
	if len(a.Problems) > problems {
		return
	}
	h := a.history
	w := h.standIns[system]
	vanished := w.Vanished
	for i, b := range w.Backlogs {
		if left != connectors.Unknown && h.oldest <= b.Position+1 && !h.wasHomeSince(system, b.Position) {
			vanished = max(vanished, b.Messages-w.settled[i]-left)
		}
	}
	switch {
	case vanished > 0 && !h.tookAll(system, p.early): // a new leader can count acknowledged messages for a while
		a.problem("at least %d that the bridge saw waiting on %s have vanished from there: %s", vanished, system, vanishCauses)
	case h.wasFoundMissing(system):
		a.doubt("the stand-in on %s was found deleted at %s, and nothing shows that it was empty: only the producers' own records can settle it",
			system, w.Missing.Format(time.RFC3339))
	}
}

// wasFoundMissing reports whether a bridge has found a stand-in deleted.
func (h *history) wasFoundMissing(system string) bool {
	first := h.firstSeen(system)
	return !first.IsZero() && h.standIns[system].Missing.After(first)
}

// checkMoves takes how many are left in the stand-in now, or connectors.Unknown.
func (a *audit) checkMoves(system string, left int64) {
	h := a.history
	for i, p := range h.periods {
		short, last := p.Backlog[system]-h.traffic[systemPeriod{system, i}].out, i+1 == len(h.periods)
		if last {
			short -= left
		}
		switch {
		case short <= 0, last && left == connectors.Unknown:
		case !last && h.periods[i+1].Moving: // a later move has counted the rest again, or left it at home
		case h.covers(i):
			a.problem("%d of the %d that waited on %s at the move have vanished from there: %s", short, p.Backlog[system], system, vanishCauses)
		default:
			a.doubt("the journal no longer reaches back to the move from %s, which was not seen to finish: raise journal_max_bytes", system)
		}
	}
}
