package pipe

import (
	"context"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
)

// shutdown ends a session in two steps: it stops taking, and later stops working on what it took.
// It is safe for concurrent use.
type shutdown struct {
	intake, work context.Context // intake ends with work, or sooner
	stopIntake   context.CancelCauseFunc
	cancelWork   context.CancelFunc

	mu          sync.Mutex
	deadline    time.Time
	timer       *time.Timer
	cancelClose context.CancelFunc // set once the session is closing
}

func newShutdown() *shutdown {
	s := &shutdown{}
	s.work, s.cancelWork = context.WithCancel(context.Background())
	s.intake, s.stopIntake = context.WithCancelCause(s.work)
	return s
}

// begin ends intake now, and work at the deadline. The earliest deadline counts.
func (s *shutdown) begin(why error, deadline time.Time) {
	s.stopIntake(why)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deadline.IsZero() || deadline.Before(s.deadline) {
		s.deadline = deadline
		s.arm()
	}
}

// finish ends work, and returns the context for closing the source and the sinks. That
// lasts a little beyond the deadline.
func (s *shutdown) finish() (context.Context, context.CancelFunc) {
	s.cancelWork()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelClose = cancel
	s.arm()
	return ctx, cancel
}

func (s *shutdown) arm() {
	if s.timer != nil {
		s.timer.Stop()
	}
	switch left := max(time.Until(s.deadline), 0); {
	case s.deadline.IsZero():
	case s.cancelClose != nil:
		s.timer = time.AfterFunc(left+client.CloseGrace, s.cancelClose)
	default:
		s.timer = time.AfterFunc(left, s.cancelWork)
	}
}
