package ibmmq

import (
	"context"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// unexplained is a put that failed with a reason of no class, which says nothing of whether
// the fault is in the message, the queue or the connection.
type unexplained struct {
	error
	put *put
}

func (u unexplained) Unwrap() error { return u.error }

// blameMessage tests whether the message is at fault. It backs out, and puts in turn a blank message
// of the same size and this one, backing out each. If MQ always takes the first and refuses the
// second as before, it gives the put a fault, so that it is parked, and reports true.
func (c *connection) blameMessage(ctx context.Context, failed unexplained) bool {
	const rounds = 2
	suspect, reason := failed.put, mqi.ReasonOf(failed)
	if c.Backout() != nil {
		return false
	}
	blank := put{to: suspect.to, descriptor: mqmd.New(), data: make([]byte, len(suspect.data)), contextOptional: suspect.contextOptional}
	blank.descriptor.Persistence, blank.descriptor.Expiry = suspect.descriptor.Persistence, 1
	gives := func(p *put, want mqi.Reason) bool {
		got := mqi.ReasonOf(c.put(p))
		return c.Backout() == nil && got == want && ctx.Err() == nil
	}
	for range rounds {
		if !gives(suspect, reason) || !gives(&blank, 0) {
			return false
		}
	}
	if !gives(suspect, reason) {
		return false
	}
	suspect.fault = connectors.Mark(connectors.ErrRejected, "%w, every time, though the queue takes other messages", failed.error)
	return true
}
