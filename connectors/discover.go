package connectors

import (
	"context"
	"io"

	"github.com/qbridge/qbridge/message"
)

// RoutingDiscoverer is a Discoverer that can also list its exchanges.
type RoutingDiscoverer interface {
	// DiscoverRouting is Discover, with the exchanges in the place of the queues' notes on their bindings.
	DiscoverRouting(ctx context.Context, dump io.Reader) ([]Discovered, []DiscoveredExchange, error)
}

// DiscoveredExchange is an exchange that exists on a system.
type DiscoveredExchange struct {
	Name    string
	Type    ExchangeType   // "" if it has none of these, and Inexact says so
	Address message.Fields // its address on any system of this kind, with the name as the first key; nil if Name says it all

	// Bindings include the queues that it reaches through other exchanges. They are sorted by queue.
	Bindings []DiscoveredBinding

	// Reaches names every queue that its events may come to, exactly so or not.
	Reaches []string

	// Inexact says how it routes otherwise than Type and Bindings do, and what to do instead.
	Inexact []string

	// Broadcast is set where a topic should copy its events to other systems of this kind.
	Broadcast *DiscoveredBroadcast

	Notes   []string
	Skipped string // why it belongs in no catalog, or ""
}

// DiscoveredBroadcast describes an exchange on which a framework sends requests to subscribers that come and go.
type DiscoveredBroadcast struct {
	Address message.Fields // as a topic
	ReplyTo string         // a rule's expression for the reply address, which is to be mirrored
	Notes   []string
}

// DiscoveredBinding is a queue that an exchange routes to.
type DiscoveredBinding struct {
	Queue string   // a Discovered.Name
	Keys  []string // as in Binding

	// Incidental, if set, says why the exchange can be on other systems without this queue.
	Incidental string
}
