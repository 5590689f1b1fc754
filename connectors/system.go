package connectors

import (
	"context"
	"io"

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

	Close(ctx context.Context) error
}

// Listener is a System that this process serves. The running bridge calls Listen
// once, before it reports ready; Close ends it. Other commands never call Listen.
type Listener interface {
	Listen(ctx context.Context) error
}

// QueueAllowlister is a System that needs to know which queues the bridge reads, such as a
// Listener that takes messages only for those.
type QueueAllowlister interface {
	// Admit replaces the list of those queues: every stand-in, connector queue and
	// reply queue on the system, running or not. The bridge calls it before Listen, and at each
	// reload. Until it has, Provision admits a queue.
	Admit(queues []Address)
}

// Requester is a System on which the request command can wait for a reply.
type Requester interface {
	// OpenTemporary makes a queue that is removed when the Source is closed.
	OpenTemporary(ctx context.Context) (replies Source, replyTo string, err error)
}

// Partitioner is a System whose queues may consist of partitions, each in an order of its own.
type Partitioner interface {
	// Partitions returns an address for each partition of a queue, or nil if it has none.
	// The bridge opens a Source on each, and they flow and fail independently. Their Keys
	// differ and never change. The bridge asks again from time to time, to find new ones.
	Partitions(ctx context.Context, queue Address) ([]Address, error)
}

// Scanner is a System whose queues can be browsed. One that is read needs it for its dead letters.
type Scanner interface {
	// Scan visits the messages that are in a queue now, oldest first. It leaves them
	// there, in order and with no delivery limit used up, except those that visit
	// removes. Where a queue does not allow that, the error is errors.ErrUnsupported.
	// BridgeQueues.Dead always allows it. From an AppendOnly address, at most the dead
	// letters before the first that is kept are removed.
	Scan(ctx context.Context, address Address, visit func(Delivery) (Verdict, error)) error
}

// Scan fails with errors.ErrUnsupported, unless the system is a Scanner.
func Scan(ctx context.Context, system System, address Address, visit func(Delivery) (Verdict, error)) error {
	if s, ok := system.(Scanner); ok {
		return s.Scan(ctx, address, visit)
	}
	return cannot("be browsed")
}

// Verdict is what Scan does with a message and after it. The values combine.
type Verdict uint8

// The verdicts.
const (
	Keep   Verdict = 0
	Remove Verdict = 1
	Stop   Verdict = 2
)

// Discoverer is a System that can list its queues.
type Discoverer interface {
	// Discover reads the system's export or dump, or asks the broker if dump is nil.
	Discover(ctx context.Context, dump io.Reader) ([]Discovered, error)
}

// Discovered is a queue that exists on a system.
type Discovered struct {
	Name        string
	Address     message.Fields // the keys of its address; nil if Name says it all
	Type, Label string         // for the catalog's keys of those names, where the system has such things
	Notes       []string       // what will not carry over to another system
	NotConsumed string         // as in QueueInfo
	Behaviour   Behaviour      // likewise

	// Skipped, if set, says why the queue belongs in no catalog: "auto-delete", "the bridge's own".
	// With no Name, it describes something else that was not read, such as another virtual host.
	Skipped string
}

// Reviewer is a System that has more to tell "check --connect" than Inspect does.
type Reviewer interface {
	// Review returns a sentence for each way in which the queue does not work as its address says.
	Review(ctx context.Context, address Address) ([]string, error)
}

// Review finds nothing, unless the system is a Reviewer.
func Review(ctx context.Context, system System, address Address) ([]string, error) {
	if r, ok := system.(Reviewer); ok {
		return r.Review(ctx, address)
	}
	return nil, nil
}
