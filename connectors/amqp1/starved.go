package amqp1

import (
	"context"
	"errors"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

// A full address on ActiveMQ refuses nothing, and gives no credit. Replies to all callers
// share a sink, so one that waits for credit for long is refused, as by a full queue.
const (
	callerCreditWait = 10 * time.Second // and for as long again, that caller's replies are refused untried
	starvedRetryWait = time.Second      // after that, until one gets through
)

func (t *transfer) sendToCaller() error {
	to, timeout := t.target, callerCreditWait
	if time.Since(to.starvedAt) < callerCreditWait {
		return to.starved()
	}
	if !to.starvedAt.IsZero() {
		timeout = starvedRetryWait
	}
	ctx, cancel := context.WithCancel(context.Background()) // a deadline would become the socket's
	defer cancel()
	defer time.AfterFunc(timeout, cancel).Stop()
	switch err := t.send(ctx); {
	case err == nil:
		to.starvedAt = time.Time{}
		return nil
	case ctx.Err() != nil && gaveUpMidway(err):
		to.starvedAt = time.Now()
		to.broken.Store(true) // some of its frames may be out
		return to.starved()
	default:
		return t.linkError(err)
	}
}

func (t *target) starved() error {
	return connectors.Mark(connectors.ErrFull, "the broker gives no credit to send to %s, so it may be full", t.address)
}

// gaveUpMidway reports whether the library gave up before a message's last frame.
func gaveUpMidway(err error) bool {
	own, ok := err.(*amqp.Error) //nolint:errorlint // the broker's errors come wrapped
	return ok && own.Condition == amqp.ErrCondTransferLimitExceeded || errors.Is(err, context.Canceled)
}
