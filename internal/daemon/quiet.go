package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/ops/retire"
	"github.com/qbridge/qbridge/internal/wait"
)

// quietInterval can be long: retire asks a running bridge itself, and the broker about the time before a crash.
const quietInterval = time.Minute

// followQuiet records when each source last had a message, for retire and queue remove.
func (d *Daemon) followQuiet(ctx context.Context) {
	const first = 10 * time.Second
	for pause := first; wait.Sleep(ctx, pause); pause = quietInterval {
		d.recordQuiet(ctx, quietInterval, true)
	}
	d.recordQuiet(context.WithoutCancel(ctx), time.Second, false)
}

func (d *Daemon) recordQuiet(ctx context.Context, timeout time.Duration, askBrokers bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var all sync.WaitGroup
	for system := range d.File().Systems {
		all.Go(func() {
			if err := retire.Record(ctx, d.engine.Bridge, d.engine.State, system, askBrokers); err != nil {
				d.options.Log.Debug("cannot record which queues are quiet", "system", system, "error", err)
			}
		})
	}
	all.Wait()
}
