package bridge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// obstacle is why a pipe is not running, in an operator's words.
type obstacle struct {
	reason string
	advice string
	cause  error
}

func (o *obstacle) Error() string { return o.reason }
func (o *obstacle) Unwrap() error { return o.cause }

var (
	starting = &obstacle{reason: "starting"}
	looping  = &obstacle{
		reason: "loop",
		advice: "messages keep coming back: check that all bridges agree on the queue's home, and that nothing else forwards it",
	}
	errLeaseLost = &obstacle{reason: "this instance no longer owns the queue"}
)

// at places an error on a system.
func at(s *system, err error) *obstacle {
	if o, ok := errors.AsType[*obstacle](err); ok {
		return o
	}
	return &obstacle{reason: s.name + ": " + err.Error(), advice: adviceOn(s.name, err), cause: err}
}

func adviceOn(system string, err error) string {
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		return fmt.Sprintf("create the queue or its binding on %s, or run qbridge provision", system)
	case errors.Is(err, connectors.ErrFull):
		return fmt.Sprintf("consume from the queue on %s, or raise its limit", system)
	case errors.Is(err, connectors.ErrDenied):
		return fmt.Sprintf("check the bridge's login and rights on %s", system)
	case errors.Is(err, connectors.ErrBusy):
		return fmt.Sprintf("stop the other consumer on %s, or give the address shared: true", system)
	case errors.Is(err, connectors.ErrUnreadable):
		return fmt.Sprintf("change the queue's address on %s, or its settings there", system)
	case errors.Is(err, connectors.ErrRejected):
		return fmt.Sprintf("raise the limit on %s, or remove the message by hand", system)
	case errors.Is(err, fs.ErrNotExist):
		return "provide the file that the reason names"
	default:
		return fmt.Sprintf("check that %s is up and can be reached", system)
	}
}

func blockedBy(s *system, reason string) *obstacle {
	return &obstacle{
		reason: fmt.Sprintf("blocked by %s: %s", s.name, reason),
		advice: fmt.Sprintf("free memory or disk on %s", s.name),
	}
}

func inState(doing string, err error) *obstacle {
	return &obstacle{
		reason: fmt.Sprintf("state store: %s: %v", doing, err),
		advice: "check the state directory and its disk, or the system that holds the state",
		cause:  err,
	}
}

// while says what the pipe was doing when it met the obstacle.
func (o *obstacle) while(doing string) *obstacle {
	return &obstacle{reason: doing + ": " + o.reason, advice: o.advice, cause: o.cause}
}

const (
	minBackOff = 50 * time.Millisecond
	maxBackOff = 5 * time.Second
)

// backOff spaces retries. Its zero value starts short.
type backOff struct{ ceiling time.Duration }

// sleep reports false if ctx ended first.
func (b *backOff) sleep(ctx context.Context) bool {
	b.ceiling = min(max(2*b.ceiling, minBackOff), maxBackOff)
	return sleep(ctx, b.ceiling/2+rand.N(b.ceiling/2))
}

func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
