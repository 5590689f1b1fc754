package connectors

import "context"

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

// Deduplicator is a System that needs storage or rights of its own to honour Outgoing.DedupKey.
type Deduplicator interface {
	// PrepareDeduplication creates what is missing, as a Sink does too if it may. An error that
	// NeedsOperator says why a message to the address can be stored twice.
	PrepareDeduplication(ctx context.Context, to Address, dryRun bool) (Change, error)
}

// PrepareDeduplication does nothing, unless the system is a Deduplicator.
func PrepareDeduplication(ctx context.Context, system System, to Address, dryRun bool) (Change, error) {
	if d, ok := system.(Deduplicator); ok {
		return d.PrepareDeduplication(ctx, to, dryRun)
	}
	return Change{}, nil
}
