package connectors

import (
	"context"
	"io"
	"time"

	"github.com/qbridge/qbridge/message"
)

// System is one broker, cluster or queue manager, safe for concurrent use. It
// connects when first asked, and again when asked after a failure, reading its
// password and certificate files anew. It shares a handful of connections among
// all its sources and sinks where the protocol allows, and a thousand callers who
// find the broker down cause one attempt to connect, not a thousand.
//
// A context bounds the call, not the life of what the call returns.
type System interface {
	// OpenSource starts reading. It creates no queue: a missing one is ErrNoQueue.
	OpenSource(ctx context.Context, from Address, options SourceOptions) (Source, error)

	OpenSink(ctx context.Context, options SinkOptions) (Sink, error)

	// Provision creates the queue if it is missing. It changes none that exists, but
	// for Metadata that it wrote itself. Where the queue is missing and cannot be
	// created, the error is ErrNoQueue.
	Provision(ctx context.Context, address Address, options ProvisionOptions) (Change, error)

	// Inspect describes a queue without changing it. It fails with ErrNoQueue or
	// ErrDenied where the address could not be put to its use.
	Inspect(ctx context.Context, address Address) (QueueInfo, error)

	// Scan visits the messages that are in a queue now, oldest first. It leaves them
	// there, in order and with no delivery limit used up, but for those that visit
	// removes. Where that cannot be done, the error is errors.ErrUnsupported; on
	// Own.Dead it always can.
	Scan(ctx context.Context, address Address, visit func(Delivery) (Verdict, error)) error

	Close(ctx context.Context) error
}

// ProvisionOptions describe a queue to create.
type ProvisionOptions struct {
	DryRun   bool
	Memory   bool              // prefer speed to persistence
	Metadata map[string]string // shown by native tools, where the system can
}

// Change is what Provision did, or would do.
type Change struct {
	Description string // "quorum queue orders"; "" if nothing was missing
	Script      string // for an administrator, where the bridge cannot do it; needs no broker
	Grants      string // commands that give the bridge its rights there, one a line; shown after all scripts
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

// Verdict is what Scan does with a message and after it. The values combine.
type Verdict uint8

// The verdicts.
const (
	Keep   Verdict = 0
	Remove Verdict = 1
	Stop   Verdict = 2
)

// Listener is a System that this process serves. The running bridge calls Listen
// once, before it reports ready; Close ends it. Other commands never call Listen.
type Listener interface {
	Listen(ctx context.Context) error
}

// Gatekeeper is a Listener that takes messages only for queues that the bridge reads.
type Gatekeeper interface {
	// Admit replaces the list of those queues: every stand-in, inlet and Own.Replies
	// on the system, running or not. The bridge calls it before Listen, and at each
	// reload. Until it has, Provision admits a queue.
	Admit(queues []Address)
}

// Requester is a System on which the request command can wait for a reply.
type Requester interface {
	// OpenTemporary makes a queue that is removed when the Source is closed.
	OpenTemporary(ctx context.Context) (replies Source, replyTo string, err error)
}

// Subscriber is Settings of a system that has topics.
type Subscriber interface {
	// Subscription returns the address of the bridge's own durable subscription to
	// a topic. Provision creates and binds it, and it takes nothing from anyone.
	Subscription(topic Address, name string) Address
}

// Discoverer is a System that can list its queues, but for temporary ones, the
// system's own and the bridge's own.
type Discoverer interface {
	// Discover reads the system's export or dump, or asks the broker if dump is nil.
	Discover(ctx context.Context, dump io.Reader) ([]Discovered, error)
}

// Discovered is a queue that exists on a system.
type Discovered struct {
	Name        string
	Address     message.Fields // the keys of its address; nil if Name says it all
	Notes       []string       // what will not carry over to another system
	NotConsumed string         // as in QueueInfo
}

// Namer is Settings of a system that forbids some names.
type Namer interface {
	// LegalName returns name if it is a legal address, or else the nearest that is.
	LegalName(name string) string
}
