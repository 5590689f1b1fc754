package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// Watchdog lets a scan take as long as it needs, but ends Context when the broker is silent for Timeout.
type Watchdog struct {
	Context context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
}

// NewWatchdog starts the clock.
func NewWatchdog(ctx context.Context) *Watchdog {
	w := new(Watchdog)
	w.Context, w.cancel = context.WithCancelCause(connectors.WithProgress(ctx, w.Reset))
	w.timer = time.AfterFunc(Timeout, func() { w.cancel(fmt.Errorf("no progress within %v", Timeout)) })
	return w
}

// Pause stops the clock until Reset, for as long as a pager holds up the output.
func (w *Watchdog) Pause() { w.timer.Stop() }

// Reset starts the time limit anew.
func (w *Watchdog) Reset() { w.timer.Reset(Timeout) }

// Stop ends Context.
func (w *Watchdog) Stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// Explain adds to err why Context ended, if it did.
func (w *Watchdog) Explain(err error) error {
	if err != nil && w.Context.Err() != nil {
		return fmt.Errorf("%w: %w", context.Cause(w.Context), err)
	}
	return err
}
