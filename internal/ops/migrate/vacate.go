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

// PauseFrom pauses or resumes the pipes that read the queues' stand-ins on one system.
type PauseFrom func(ctx context.Context, queues []string, system string, paused bool) error

// Vacancy is the time in which the bridge leaves the new homes to their consumers, though they are still stand-ins.
type Vacancy struct {
	env   Env
	pause PauseFrom
	moves []*Move // none once it has ended
}

// Vacate has the bridge stop reading the new homes that are still stand-ins, if Run will wait for consumers. A
// stand-in has room for one reader, and the new consumers must be able to start before the old ones stop.
// It comes after Check. The caller ends the Vacancy, even after an error.
func (c *Cutover) Vacate(ctx context.Context, env Env, pause PauseFrom) (*Vacancy, error) {
	waits := c.allowed.Wait && slices.ContainsFunc(c.Moves, func(m *Move) bool { return len(m.Consumers) > 0 })
	running, _ := env.Pipes(ctx)
	v, pipes := &Vacancy{env: env, pause: pause}, byRoute(running)
	for _, m := range c.Moves {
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

// End resumes the pipes, and does nothing when called again. Moved says that the file has the new homes.
func (v *Vacancy) End(ctx context.Context, moved bool) error {
	if len(v.moves) == 0 {
		return nil
	}
	defer func() { v.moves = nil }()
	ctx = context.WithoutCancel(ctx)
	if !moved {
		v.beginPeriods(ctx, func(m *Move) string { return m.From })
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	if err := v.setPaused(ctx, false); err != nil {
		return fmt.Errorf("the pipes from %s may still be paused, which 'qbridge resume' ends: %w", v.moves[0].To, err)
	}
	return nil
}

func (v *Vacancy) setPaused(ctx context.Context, paused bool) error {
	queues := make([]string, len(v.moves))
	for i, m := range v.moves {
		queues[i] = m.Queue
	}
	return v.pause(ctx, queues, v.moves[0].To, paused)
}

// beginPeriods records who reads the new homes from now on. Where a broker counts deliveries for each
// consumer, verify would otherwise take the applications' for the bridge's, and miss as many.
func (v *Vacancy) beginPeriods(ctx context.Context, readAt func(*Move) string) {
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
