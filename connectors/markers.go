package connectors

import "context"

// QueueMarker is a System that does not tell when a queue was made, so that one which was deleted and declared
// again looks the same. It can attach a marker to a queue, which is deleted with it.
type QueueMarker interface {
	// MarkQueue attaches the marker, unless it is there. It fails with errors.ErrUnsupported where
	// the address is no queue, or the marker could not be read.
	MarkQueue(ctx context.Context, queue Address) error

	// IsQueueMarked reports false only if the marker was missing during the call.
	IsQueueMarked(ctx context.Context, queue Address) (bool, error)
}
