package migrate

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops"
)

// PauseFrom pauses or resumes the pipes that read the queues' stand-ins on one system.
type PauseFrom func(ctx context.Context, queues []string, system string, paused bool) error

// Vacate has the bridge stop reading the new homes that are still stand-ins, if Run will wait for consumers. A
// stand-in has room for one reader, and the new consumers must be able to start before the old ones stop.
// It comes after Check. The caller calls resume once the queues have moved, and in any case at the end.
func (c *Cutover) Vacate(ctx context.Context, env Env, pause PauseFrom) (resume func() error, err error) {
	waits := c.allowed.Wait && slices.ContainsFunc(c.Moves, func(m *Move) bool { return len(m.Consumers) > 0 })
	running, _ := env.Pipes(ctx)
	pipes := byRoute(running)
	var to string
	var queues []string
	for _, m := range c.Moves {
		// A pipe that is paused already may have been left so by a move that was killed.
		if to = m.To; slices.Contains(m.before.ForeignIn, to) && (waits || pipes[route{m.Queue, to, m.From}].State == bridge.Paused) {
			queues = append(queues, m.Queue)
		}
	}
	if len(queues) == 0 {
		return func() error { return nil }, nil
	}
	resume = sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ops.Timeout)
		defer cancel()
		if err := pause(ctx, queues, to, false); err != nil {
			return fmt.Errorf("the pipes from %s may still be paused, which 'qbridge resume' ends: %w", to, err)
		}
		return nil
	})
	if waits {
		if err := pause(ctx, queues, to, true); err != nil {
			return resume, nothingMoved(fmt.Errorf("the bridge cannot make way for the new consumers on %s: %w", to, err))
		}
	}
	return resume, nil
}
