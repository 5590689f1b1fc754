package cli

import (
	"context"
	"fmt"
	"time"
)

// watchdog lets a scan take as long as it needs, but ends its context when the broker falls silent.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func newWatchdog(ctx context.Context) *watchdog {
	w := new(watchdog)
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(brokerTimeout, func() { w.cancel(fmt.Errorf("no progress within %v", brokerTimeout)) })
	return w
}

// rest stops the clock until restart, for as long as a pager holds up the output.
func (w *watchdog) rest()    { w.timer.Stop() }
func (w *watchdog) restart() { w.timer.Reset(brokerTimeout) }

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain adds to err why the context ended, if it did.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", context.Cause(w.ctx), err)
	}
	return err
}
