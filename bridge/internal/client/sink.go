package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	timePerByte  = time.Microsecond // 1 MB/s
	longestProbe = time.Hour        // while it reports progress
)

// timeoutError says that a system stayed silent for so long.
type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("no confirmation within %v", time.Duration(e).Round(time.Second))
}

// TimedOut reports whether a send failed because its system stayed silent.
func TimedOut(err error) bool {
	_, ok := errors.AsType[timeoutError](err)
	return ok
}

// watchedSink is a Sink with a watchdog, which cancels it when confirmations are outstanding and its system stays silent.
type watchedSink struct {
	connectors.Sink
	system *System
	ctx    context.Context
	cancel context.CancelCauseFunc
	broken atomic.Bool // an outcome was unknown, so the Sink is of no more use

	// slowness doubles the time allowed per byte after each time-out, so that a
	// large message gets through a slow network in the end.
	slowness int

	mu       sync.Mutex
	watchdog *time.Timer
	probing  *time.Timer // ends a Probe
	receipts int         // that are open
	bytes    int64       // in those
	blocked  bool
	lastUsed time.Time
}

// trackPending notes a batch that was sent, or with negative numbers one that was answered.
func (w *watchedSink) trackPending(receipts int, bytes int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasIdle := w.receipts == 0
	w.receipts += receipts
	w.bytes += bytes
	w.lastUsed = time.Now()
	if wasIdle || receipts < 0 { // only an answer shows that the system is alive
		w.rearm()
	}
}

// setBlocked returns the earlier setting.
func (w *watchedSink) setBlocked(blocked bool) (was bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, w.blocked = w.blocked, blocked
	w.rearm()
	return was
}

// isCold reports whether the connection may have been lost with nobody noticing.
func (w *watchedSink) isCold() bool {
	const coolingTime = time.Second
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.receipts == 0 && time.Since(w.lastUsed) > coolingTime
}

func (w *watchedSink) noteProgress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.probing != nil {
		w.probing.Reset(w.system.Timeout)
	}
	w.rearm()
}

func (w *watchedSink) rearm() {
	timeout := w.system.Timeout + time.Duration(w.bytes)*timePerByte<<w.slowness
	switch {
	case w.receipts == 0 || w.blocked:
		if w.watchdog != nil {
			w.watchdog.Stop()
		}
	case w.watchdog == nil:
		w.watchdog = time.AfterFunc(timeout, func() { w.cancel(timeoutError(w.system.Timeout)) })
	default:
		w.watchdog.Reset(timeout)
	}
}

// probe may take longer than the time limit, as long as the Sink reports progress.
func (w *watchedSink) probe(ctx context.Context, to connectors.Address) error {
	return w.system.call(ctx, longestProbe, func(ctx context.Context) error {
		limited, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		timer := time.AfterFunc(w.system.Timeout, func() { cancel(context.DeadlineExceeded) })
		defer timer.Stop()
		w.setProbing(timer)
		defer w.setProbing(nil)
		err := connectors.Probe(limited, w.Sink, to)
		if err != nil && limited.Err() != nil && ctx.Err() == nil {
			return fmt.Errorf("no answer within %v: %w", w.system.Timeout, err)
		}
		return err
	})
}

func (w *watchedSink) setProbing(timer *time.Timer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.probing = timer
}

// explain marks the sink as broken if a result is in doubt, and says so if it timed out.
func (w *watchedSink) explain(result error) error {
	if !connectors.InDoubt(result) {
		return result
	}
	w.broken.Store(true)
	if cause := context.Cause(w.ctx); TimedOut(cause) {
		return cause
	}
	return result
}

// close reports whether the system had announced a block.
func (w *watchedSink) close(ctx context.Context) (wasBlocked bool) {
	w.cancel(context.Canceled)
	wasBlocked = w.setBlocked(true) // which stops the watchdog
	ctx, cancel := context.WithTimeout(ctx, CloseGrace)
	defer cancel()
	_ = w.Close(ctx) // nothing that counts as delivered depends on it
	return wasBlocked
}
