package migrate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
)

// vacancy is the time in which the bridge leaves the new homes to their consumers, though they are still stand-ins.
type vacancy struct {
	env   Env
	moves []*Move // none once it has ended
}

// vacate has the bridge stop reading the new homes that are still stand-ins, if run will wait for consumers. A
// stand-in has room for one reader, and the new consumers must be able to start before the old ones stop.
// It comes after check. The caller ends the vacancy, even after an error.
func (c *cutover) vacate(ctx context.Context, env Env) (*vacancy, error) {
	waits := c.Wait && slices.ContainsFunc(c.moves, func(m *Move) bool { return len(m.Consumers) > 0 })
	running, _ := env.Pipes(ctx)
	v, pipes := &vacancy{env: env}, byRoute(running)
	for _, m := range c.moves {
		// A pipe that is paused already may have been left so by a move that was killed.
		if slices.Contains(m.before.ForeignIn, m.To) && (waits || pipes[route{m.Queue, m.To, m.From}].State == bridge.Paused) {
			v.moves = append(v.moves, m)
		}
	}
	if !waits || len(v.moves) == 0 {
		return v, nil
	}
	if err := v.setPaused(ctx, true); err != nil {
		return v, nothingMoved(fmt.Errorf("the bridge cannot make way for the new consumers: %w", err))
	}
	v.beginPeriods(ctx, func(m *Move) string { return m.To })
	return v, nil
}

// end resumes the pipes, and does nothing when called again. Moved says that the file has the new homes.
func (v *vacancy) end(ctx context.Context, moved bool) {
	if len(v.moves) == 0 {
		return
	}
	defer func() { v.moves = nil }()
	ctx = context.WithoutCancel(ctx)
	if !moved {
		v.beginPeriods(ctx, func(m *Move) string { return m.From })
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	if err := v.setPaused(ctx, false); err != nil {
		v.env.Notef("the pipes from %s may still be paused, which 'qbridge resume' ends: %v", v.moves[0].To, err)
	}
}

func (v *vacancy) setPaused(ctx context.Context, paused bool) error {
	queues := make([]string, len(v.moves))
	for i, m := range v.moves {
		queues[i] = m.Queue
	}
	_, err := v.env.SetPaused(ctx, ops.Queues{Names: queues, From: v.moves[0].To}, paused)
	return err
}

// beginPeriods records who reads the new homes from now on. Where a broker counts deliveries for each
// consumer, verify would otherwise take the applications' for the bridge's, and miss as many.
func (v *vacancy) beginPeriods(ctx context.Context, readAt func(*Move) string) {
	_, watched := v.env.Pipes(ctx)
	d := &drain{Env: v.env, watched: watched}
	position := d.journalEnd(ctx)
	if position == noJournal || !v.env.State.Exists() {
		return
	}
	sweep(ctx, v.moves, func(ctx context.Context, m *Move) {
		info, _ := examine(ctx, v.env.Bridge.System(m.To), m.after.Addresses[m.To])
		if !m.before.Journal || info.Counters == nil || info.Counters.Acknowledged != connectors.Unknown {
			return
		}
		next := state.Period{Began: time.Now().UTC(), Position: position, Home: readAt(m), Counters: map[string]*connectors.Counters{m.To: info.Counters}}
		next.HandOver = next.Home == m.To && info.Log() != nil && info.Log().Members == 0
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		_ = v.env.State.UpdateHistory(ctx, m.Queue, func(periods []state.Period) []state.Period { // the move does not depend on it
			next.Moving = len(periods) > 0 && periods[len(periods)-1].Moving // an earlier move's backlog has not been seen to arrive
			return append(periods, next)
		})
	})
}
