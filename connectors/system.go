package connectors

import "context"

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

// Partitioner is a System whose queues may consist of partitions, each in an order of its own.
type Partitioner interface {
	// Partitions returns an address for each partition of a queue, or nil if it has none.
	// The bridge opens a Source on each, and they flow and fail independently. Their Keys
	// differ and never change. The bridge asks again from time to time, to find new ones.
	Partitions(ctx context.Context, queue Address) ([]Address, error)
}

// Spooler is a System that stores messages on this process's own disk.
type Spooler interface {
	SpoolUsage(ctx context.Context) (SpoolUsage, error)
}

// SpoolUsage is how much a spool holds, and its limit.
type SpoolUsage struct {
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit,omitempty"` // 0 if not known
	Full  bool  `json:"full"`            // it refuses messages
}
