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

// Counter is an Inspector whose Inspect does too much for a monitor, which asks about every queue every few seconds.
type Counter interface {
	// Count fills in Ready, Unsettled, Oldest, Consumers and Shared. It never becomes a
	// consumer, not even for a moment, and says Unknown where only that would tell. Of a home
	// that keeps its history, it counts what applications have yet to acknowledge.
	Count(ctx context.Context, address Address) (QueueInfo, error)
}

// Count is Inspect, unless the system is a Counter.
func Count(ctx context.Context, system System, address Address) (QueueInfo, error) {
	if c, ok := system.(Counter); ok {
		return c.Count(ctx, address)
	}
	return Inspect(ctx, system, address)
}

// Examiner is an Inspector whose Limits and Counters cost too much to fetch with every Inspect.
type Examiner interface {
	// Examine is Inspect with those filled in. With ErrNoQueue, it may still give the
	// Limits and Behaviour that Provision would bring about.
	Examine(ctx context.Context, address Address) (QueueInfo, error)
}

// Examine is Inspect, unless the system is an Examiner.
func Examine(ctx context.Context, system System, address Address) (QueueInfo, error) {
	if e, ok := system.(Examiner); ok {
		return e.Examine(ctx, address)
	}
	return Inspect(ctx, system, address)
}

type sweepKey struct{}

// WithSweep returns the context for one pass over many queues. Under it, Examine may answer from
// a listing of all queues, which must have been begun after this call.
func WithSweep(ctx context.Context) context.Context {
	return context.WithValue(ctx, sweepKey{}, time.Now())
}

// SweepStart returns when WithSweep was called, or false if it was not.
func SweepStart(ctx context.Context) (time.Time, bool) {
	start, ok := ctx.Value(sweepKey{}).(time.Time)
	return start, ok
}

// Unknown stands for a count that a system does not tell.
const Unknown = -1

// QueueInfo describes a queue. A queue that keeps its history counts only what its
// address's consumer has not yet settled.
type QueueInfo struct {
	Ready     int64     // messages that nobody holds, or Unknown
	Unsettled int64     // messages that a consumer holds, or Unknown
	Oldest    time.Time // when the oldest arrived; zero if not known
	Bytes     int64     // the size of all those messages; 0 if not known

	Consumers     int      // applications reading it, the bridge left out if it can be told apart; or Unknown
	ConsumerNames []string // where the broker tells

	// Shared: the bridge reads it even while applications do.
	Shared bool

	// History: Scan visits every message that was ever stored, consumed or not.
	History bool

	// Warnings name settings that lose messages behind the bridge's back.
	Warnings []string

	// NotConsumed, if set, says why the queue has no consumer by design: it delays
	// messages, or collects dead letters.
	NotConsumed string

	// MaybeNotConsumed is a sentence for a queue where the signs of that are not clear.
	MaybeNotConsumed string

	Limits   *Limits   // nil if not known
	Counters *Counters // nil if the broker keeps none
	Offsets  *Offsets  // nil unless the bridge reads it from an offset of its own

	Behaviour Behaviour // nil if Limits say all that is known

	// Advice says what would make the broker tell what it does not: "set management_url".
	Advice string
}

// Limits are the settings under which a queue discards or reorders messages. The zero
// value is a first-in, first-out queue that keeps each message until it is acknowledged.
type Limits struct {
	// A full queue discards its oldest messages, unless it RefusesWhenFull.
	MaxMessages, MaxBytes int64
	RefusesWhenFull       bool

	MaxAge        time.Duration // of a message
	MaxDeliveries int64
	MaxUnused     time.Duration // without a consumer, before the queue is deleted

	AutoDelete   bool // the queue is deleted when its last consumer leaves
	KeepsNothing bool // it confirms and discards a message that no consumer is ready for
	Priorities   bool // a message may overtake an earlier one
	KeepsHistory bool // a message stays after it is acknowledged, for other consumers

	// Unseen names what may set further limits, and could not be read: "its policies".
	Unseen string
}

// Counters are a broker's own record of a queue, which tells consumed messages from vanished ones.
// The state store keeps them, so the JSON names are part of its format.
type Counters struct {
	Created time.Time `json:"created,omitzero"` // when the queue was made; zero if not known

	// Restarted is when the broker last forgot any of these counts; zero if it keeps
	// them for the life of the queue, or does not tell.
	Restarted time.Time `json:"restarted,omitzero"`

	Received int64 `json:"received"` // from any sender; or Unknown
	Held     int64 `json:"held"`     // ready or unsettled now

	// Unsettled is what clients held, where that includes those that take messages without
	// being consumers. It is up to Lag old, so Held has it only while there is a consumer.
	Unsettled int64 `json:"unsettled,omitempty"`

	// Acknowledged counts what any consumer has settled, the bridge included; or Unknown.
	Acknowledged int64 `json:"acknowledged"`

	// Rejected is the most that consumers can have sent on to a dead-letter queue.
	Rejected int64 `json:"rejected,omitempty"`

	// Deliveries is used where Acknowledged is Unknown. For each consumer but the bridge's own, it counts the
	// deliveries that are no longer pending, redeliveries included. A consumer that is recreated has a new key.
	Deliveries map[string]int64 `json:"deliveries,omitempty"`

	// Redeliveries in Deliveries can hide messages that were purged or discarded, so these say whether that can have happened.
	// Purged is the last request to purge the queue or delete a message. Both times are zero without a PurgeRecorder's record.
	PurgesSince time.Time `json:"purges_since,omitzero"`
	Purged      time.Time `json:"purged,omitzero"`
	Discards    bool      `json:"discards,omitempty"` // its settings can remove a message with no request
	Full        bool      `json:"full,omitempty"`     // it is at a limit beyond which it discards its oldest

	// Forgets: the broker may have lost some counts, so a shortfall proves no loss. Two readings with
	// the same non-empty Life have lost none between them.
	Forgets bool   `json:"forgets,omitempty"`
	Life    string `json:"life,omitempty"`

	// Log is set where offsets take the place of Received and Acknowledged, which are Unknown.
	Log *Log `json:"log,omitempty"`

	// CountsRefused: the queue can be full, and Received includes the messages that it then refused.
	CountsRefused bool `json:"-"`

	// Skipped: the newest message has left the queue, though nothing was delivered since it came.
	Skipped bool `json:"-"`

	// Lag is how old the counts may be, and Margin by how many messages they may
	// disagree with each other because the queue was in use.
	Lag    time.Duration `json:"-"`
	Margin int64         `json:"margin,omitempty"`
}
