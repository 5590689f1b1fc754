package connectors

import (
	"context"
	"time"
)

// Provisioner is a System that can create queues.
type Provisioner interface {
	// Provision creates the queue if it is missing. It changes none that exists, except
	// one that it made itself, and only in ways that cost no message.
	// Where the queue is missing and cannot be created, the error is ErrNoQueue.
	Provision(ctx context.Context, address Address, options ProvisionOptions) (Change, error)
}

// Provision assumes that the queue exists, unless the system is a Provisioner.
func Provision(ctx context.Context, system System, address Address, options ProvisionOptions) (Change, error) {
	if p, ok := system.(Provisioner); ok {
		return p.Provision(ctx, address, options)
	}
	return Change{}, nil
}

// ProvisionOptions describe a queue to create.
type ProvisionOptions struct {
	DryRun     bool
	ByOperator bool              // the provision command asks, so a topic that stores nothing may be given storage
	Memory     bool              // prefer speed to persistence
	Metadata   map[string]string // shown by native tools, where the system can

	// ExpireUnused, if set, lets the system delete the queue, or else its messages, once
	// nobody has read it for so long. It is for queues that belong to one instance.
	ExpireUnused time.Duration

	// RenewOnly asks a Forwarder to start a forwarding queue's expiry anew, and to fail with ErrNoQueue if it is gone.
	RenewOnly bool
}

// Change is what Provision did, or would do.
type Change struct {
	Description string // "quorum queue orders"; "" if nothing was missing
	Created     bool   // the queue itself was missing, or the position in it
	Script      string // for an administrator, where the bridge cannot do it; needs no broker
	Grants      string // commands that give the bridge its rights there, one a line; shown after all scripts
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
