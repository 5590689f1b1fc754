package daemon

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/wait"
)

// recordPurges begins the record that verify needs for queues that neither provision nor move has seen to.
func (d *Daemon) recordPurges(ctx context.Context) {
	const longestPause = 10 * time.Minute
	var recorded *config.File
	for pause := standInInterval; ctx.Err() == nil; wait.Sleep(ctx, pause) {
		env := migrate.Env{Env: d.Env()}
		if env.File == recorded {
			continue
		}
		if err := env.RecordPurges(ctx, env.File.Catalog.Queues()); err != nil { // verify says so where it matters
			d.options.Log.Debug("purges are not on record", "error", err)
			pause = min(2*pause, longestPause)
		} else {
			recorded, pause = env.File, standInInterval
		}
	}
}
