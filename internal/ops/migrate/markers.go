package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

// markerSpacing keeps thousands of queues from flooding a broker.
const markerSpacing = 20 * time.Millisecond

// MarkQueues marks and counts the homes and stand-ins of the journaled queues, where verify needs that. It does
// so only once for each, since a second marker would hide that the first has gone.
func (e Env) MarkQueues(ctx context.Context, queues []*foreignq.Queue) error {
	var failures, denials []error
	for _, q := range queues {
		for _, system := range q.Systems() {
			marker, ok := e.Bridge.System(system).(connectors.QueueMarker)
			if !ok || !q.Journal || ctx.Err() != nil {
				continue
			}
			switch err := e.markOnce(ctx, marker, q, system); {
			case err == nil, errors.Is(err, errors.ErrUnsupported):
			case errors.Is(err, connectors.ErrDenied): // not retried, since each attempt is an error in the broker's log
				denials = append(denials, err)
			default:
				failures = append(failures, fmt.Errorf("%s on %s: %w", q.Name, system, err))
			}
		}
	}
	if len(denials) > 0 {
		e.Log.Warn("cannot mark some queues, so verify may miss that one is deleted and declared again", "queues", len(denials), "error", denials[0])
	}
	return errors.Join(failures...)
}

func (e Env) markOnce(ctx context.Context, marker connectors.QueueMarker, q *foreignq.Queue, system string) error {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	address := q.Addresses[system]
	seen, err := e.State.StandIn(ctx, q.Name, system)
	if err != nil || seen.Marked == address.Key() {
		return err
	}
	marking := marker.MarkQueue(ctx, address)
	if mayCount := marking == nil || errors.Is(marking, connectors.ErrDenied) && seen.Counted.IsZero(); !mayCount {
		return marking
	}
	defer wait.Sleep(ctx, markerSpacing)
	info, err := connectors.Examine(ctx, e.Bridge.System(system), address)
	if err != nil || info.Counters == nil {
		return cmp.Or(err, errors.New("it has no counters"))
	}
	err = e.State.UpdateStandIn(ctx, q.Name, system, func(seen *state.StandIn) {
		seen.Counted, seen.Unacknowledged, seen.Margin = time.Now().UTC(), max(unacknowledged(info.Counters), 0), info.Counters.Margin
		if marking == nil {
			seen.Marked = address.Key()
		}
	})
	if err == nil && marking == nil {
		e.Log.Debug("marked a queue", "queue", q.Name, "system", system)
	}
	return cmp.Or(err, marking)
}

// checkMarker is for counters that add up, as those of a new queue do once it has had more traffic than the old one.
func (c *placeCheck) checkMarker(ctx context.Context) {
	h := c.audit.history
	seen := h.standIns[c.name]
	var err error
	if marker, ok := c.system.(connectors.QueueMarker); ok && seen.Marked == c.address.Key() && c.info.Counters != nil {
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		var marked bool
		marked, err = marker.IsQueueMarked(ctx, c.address)
		c.lostMarker = err == nil && !marked
	}
	switch {
	case c.finding.problem+c.finding.doubt != "", !c.needsCounters(h), h.wasFoundMissing(c.name):
	case err != nil:
		c.finding.doubt = fmt.Sprintf("%s cannot be asked: %v", c, err)
	case c.lostMarker, !seen.MarkerLost.IsZero():
		c.finding.doubt = fmt.Sprintf("%s has lost the bridge's marker, as it does when it is deleted and made anew, and nothing shows"+
			" that it was empty: only the applications' own records can settle it", c)
	}
}

// renewMarker first records the loss, unless all that was delivered is in the new queue.
func (c *placeCheck) renewMarker(ctx context.Context, st *state.State) {
	marker, ok := c.system.(connectors.QueueMarker)
	if !ok || !c.lostMarker {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	recordLoss := func(seen *state.StandIn) { seen.MarkerLost = time.Now().UTC() }
	if !c.needsCounters(c.audit.history) || st.UpdateStandIn(ctx, c.audit.Queue, c.name, recordLoss) == nil {
		_ = marker.MarkQueue(ctx, c.address) // or else the next audit finds it missing too
	}
}
