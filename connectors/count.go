package connectors

import "context"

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

// Spooler is a System that stores messages on this process's own disk.
type Spooler interface {
	SpoolUsage(ctx context.Context) (SpoolUsage, error)
}

// SpoolUsage sets what a spool holds against its limit.
type SpoolUsage struct {
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit,omitempty"` // 0 if not known
	Full  bool  `json:"full"`            // it refuses messages
}
