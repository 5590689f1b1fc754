package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/wait"
)

// stateTimeout keeps a state store that is down from holding up the start.
const stateTimeout = 5 * time.Second

// SetPaused implements admin.Host.
func (d *Daemon) SetPaused(ctx context.Context, chosen ops.Queues, paused bool) ([]string, error) {
	names, err := chosen.Resolve(d.File().Catalog)
	if err != nil {
		return nil, err
	}
	if err := d.setPausedHere(ctx, chosen.ToPause(names), paused); err != nil {
		return nil, err
	}
	return names, d.engine.State.AwaitPaused(ctx, chosen.ToPause(names), paused)
}

func (d *Daemon) setPausedHere(ctx context.Context, names []string, paused bool) error {
	d.pausing.Lock()
	defer d.pausing.Unlock()
	all, err := d.engine.State.SetPaused(ctx, names, paused)
	if err == nil {
		d.applyPauses(ctx, all)
	}
	return err
}

// readPauses pauses the queues that the state says are paused.
func (d *Daemon) readPauses(ctx context.Context) error {
	d.pausing.Lock()
	defer d.pausing.Unlock()
	limited, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	all, err := d.engine.State.Paused(limited)
	if err == nil {
		d.applyPauses(ctx, all)
	}
	d.engine.State.WithholdLeases(err)
	return err
}

// applyPauses is called with d.pausing held.
func (d *Daemon) applyPauses(ctx context.Context, all []string) {
	if !slices.Equal(all, d.paused) {
		d.paused = all
		d.engine.SetPaused(ctx, all)
	}
}

// followPauses notices pauses that do not come through the API: those of other instances, those of a command where
// the HTTP server is off, and those that could not be read at the start.
func (d *Daemon) followPauses(ctx context.Context, known bool) {
	shared := d.File().State.System != ""
	for !known || !shared && d.server == nil {
		interval := pollInterval
		if !known && !shared {
			interval = stateTimeout
		}
		if !wait.Sleep(ctx, interval) {
			return
		}
		known = d.readPauses(ctx) == nil
	}
	d.engine.State.WatchPaused(ctx, func(all []string) {
		d.pausing.Lock()
		defer d.pausing.Unlock()
		d.applyPauses(ctx, all)
	})
}
