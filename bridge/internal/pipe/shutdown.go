package pipe

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
)

// shutdown has one context for each stage of ending a session. They end in the order of the fields.
type shutdown struct {
	intake   context.Context // for taking messages
	work     context.Context // for sending those that were taken
	settling context.Context // for journaling and settling those that were confirmed, lest they be repeated
	closing  context.Context // for closing the source and the sinks

	stopIntake                context.CancelCauseFunc
	cancelWork, cancelClosing context.CancelFunc
}

func newShutdown() *shutdown {
	s := &shutdown{}
	s.closing, s.cancelClosing = context.WithCancel(context.Background())
	settling, cancelSettling := context.WithCancel(s.closing)
	s.settling = settling
	s.work, s.cancelWork = context.WithCancel(settling)
	s.intake, s.stopIntake = context.WithCancelCause(s.work)
	context.AfterFunc(s.work, func() { s.after(client.CloseGrace/2, cancelSettling) })
	return s
}

// begin ends intake now, work at the deadline, and the rest a little later. The earliest deadline counts.
func (s *shutdown) begin(why error, deadline time.Time) {
	s.stopIntake(why)
	left := max(time.Until(deadline), 0)
	s.after(left, s.cancelWork)
	s.after(left+client.CloseGrace, s.cancelClosing)
}

// after sets a timer that does not outlive the session.
func (s *shutdown) after(wait time.Duration, cancel context.CancelFunc) {
	timer := time.AfterFunc(wait, cancel)
	context.AfterFunc(s.closing, func() { timer.Stop() })
}
