package connectors

import (
	"context"
	"time"
)

// Inspector is a System that can describe its queues.
type Inspector interface {
	// Inspect describes a queue without changing it. It fails with ErrNoQueue or
	// ErrDenied where the address could not be put to its use.
	Inspect(ctx context.Context, address Address) (QueueInfo, error)
}

// Inspect knows no counts, unless the system is an Inspector.
func Inspect(ctx context.Context, system System, address Address) (QueueInfo, error) {
	if i, ok := system.(Inspector); ok {
		return i.Inspect(ctx, address)
	}
	return QueueInfo{Ready: Unknown, Unsettled: Unknown, Consumers: Unknown}, nil
}

// Unknown stands for a count that a system does not tell.
const Unknown = -1

// QueueInfo describes a queue. A queue that keeps its history counts only what its
// address's consumer has not yet settled.
type QueueInfo struct {
	Ready     int64     // messages that nobody holds, or Unknown
	Unsettled int64     // messages that a consumer holds, or Unknown
	Oldest    time.Time // when the oldest arrived; zero if not known

	Consumers     int      // applications reading it, the bridge left out if it can be told apart; or Unknown
	ConsumerNames []string // where the broker tells

	// History: Scan visits every message that was ever stored, consumed or not.
	History bool

	// Warnings name settings that lose messages behind the bridge's back.
	Warnings []string

	// NotConsumed, if set, says why the queue has no consumer by design: it delays
	// messages, or collects dead letters.
	NotConsumed string
}
