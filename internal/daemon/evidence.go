package daemon

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/wait"
)

// prepareEvidence has the brokers keep something that verify needs. It retries until prepare succeeds, and begins again after a reload.
func (d *Daemon) prepareEvidence(ctx context.Context, prepare func(migrate.Env, context.Context, []*foreignq.Queue) error) {
	const longestPause = 10 * time.Minute
	var tried *config.File
	var retryAt time.Time // zero after a success
	for pause := standInInterval; ctx.Err() == nil; wait.Sleep(ctx, standInInterval) {
		env := migrate.Env{Env: d.Env()}
		if env.File != tried {
			tried, pause = env.File, standInInterval
		} else if retryAt.IsZero() || time.Now().Before(retryAt) {
			continue
		}
		retryAt = time.Time{}
		if err := prepare(env, ctx, env.File.Catalog.Queues()); err != nil {
			d.options.Log.Debug("evidence for verify is not being kept yet", "error", err)
			retryAt, pause = time.Now().Add(pause), min(2*pause, longestPause)
		}
	}
}
