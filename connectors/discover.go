package connectors

import (
	"context"
	"io"

	"github.com/qbridge/qbridge/message"
)

// Discoverer is a System that can list its queues, except temporary ones, the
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
