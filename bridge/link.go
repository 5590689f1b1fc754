package bridge

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// link is a Sink with a watchdog, which gives up on a system that owes
// confirmations and stays silent.
type link struct {
	system *system
	sink   connectors.Sink
	ctx    context.Context
	cancel context.CancelCauseFunc
	broken atomic.Bool // an outcome was unknown, so the Sink is of no more use

	// slowness doubles the time allowed per byte after each time-out, so that a
	// large message gets through a thin line in the end.
	slowness int

	mu       sync.Mutex
	watchdog *time.Timer
	owed     int // receipts
	bytes    int64
	blocked  bool
	used     time.Time
}

// timePerByte is 1 MB/s.
const timePerByte = time.Microsecond

type silence time.Duration

func (s silence) Error() string {
	return fmt.Sprintf("no confirmation within %v", time.Duration(s).Round(time.Second))
}

// owe notes a batch that was sent, or with negative numbers one that was answered.
func (l *link) owe(receipts int, bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasIdle := l.owed == 0
	l.owed += receipts
	l.bytes += bytes
	l.used = time.Now()
	if wasIdle || receipts < 0 { // more sending is no sign of life
		l.rearm()
	}
}

func (l *link) setBlocked(blocked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked = blocked
	l.rearm()
}

func (l *link) isBlocked() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blocked
}

// isCold reports whether the link may have been lost with nobody noticing.
func (l *link) isCold() bool {
	const coolingTime = time.Second
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owed == 0 && time.Since(l.used) > coolingTime
}

func (l *link) noteProgress() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rearm()
}

func (l *link) rearm() {
	switch {
	case l.owed == 0 || l.blocked:
		if l.watchdog != nil {
			l.watchdog.Stop()
		}
	case l.watchdog == nil:
		l.watchdog = time.AfterFunc(l.patience(), func() { l.cancel(silence(l.system.timeout)) })
	default:
		l.watchdog.Reset(l.patience())
	}
}

func (l *link) patience() time.Duration {
	return l.system.timeout + time.Duration(l.bytes)*timePerByte<<l.slowness
}

func (l *link) close(ctx context.Context) {
	l.cancel(context.Canceled)
	l.setBlocked(true)
	ctx, cancel := context.WithTimeout(ctx, closeGrace)
	defer cancel()
	_ = l.sink.Close(ctx) // nothing that counts as delivered depends on it
}
