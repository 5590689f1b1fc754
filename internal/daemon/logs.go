package daemon

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/wait"
)

// followLogs records the offsets of the journaled queues that are logs, so that verify can tell what retention has removed unread.
func (d *Daemon) followLogs(ctx context.Context) {
	type place struct{ queue, system, home string }
	env, due := migrate.Env{Bridge: d.engine.Bridge, State: d.engine.State}, map[place]time.Time{}
	for wait.Sleep(ctx, standInInterval) {
		for _, q := range d.File().Catalog.Queues() {
			if !q.Journal {
				continue
			}
			for _, system := range q.Systems() {
				at := place{q.Name, system, q.Home}
				if _, isLog := d.engine.System(system).(connectors.LogReader); isLog && time.Now().After(due[at]) && wait.Sleep(ctx, standInSpacing) {
					due[at] = time.Now().Add(env.RecordLog(ctx, q, system))
				}
			}
		}
	}
}
