package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// RecordPurges has the systems of the journaled queues keep a record of purges, where verify needs one.
func (e Env) RecordPurges(ctx context.Context, queues []*foreignq.Queue) error {
	var failures []error
	asked := map[string]bool{}
	for _, q := range queues {
		for _, name := range q.Systems() {
			recorder, ok := connectors.PurgeRecorderOf(e.Bridge.System(name), q.Addresses[name])
			if !ok || !q.Journal || asked[name] {
				continue
			}
			asked[name] = true
			limited, cancel := context.WithTimeout(ctx, ops.Timeout)
			if _, err := recorder.RecordPurges(limited, false); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", name, err))
			}
			cancel()
		}
	}
	return errors.Join(failures...)
}

// recordPurges comes before the move takes any counts. The move does not depend on it, and verify says what it lacks.
func (c *cutover) recordPurges(ctx context.Context, env Env) {
	queues := make([]*foreignq.Queue, len(c.moves))
	for i, m := range c.moves {
		queues[i] = m.after
	}
	_ = env.RecordPurges(ctx, queues)
}
