package connectors

import (
	"context"
	"io"

	"github.com/qbridge/qbridge/message"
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

// Namer is Settings of a system that forbids some names.
type Namer interface {
	// LegalName returns name if it is a legal address, or else the nearest that is.
	LegalName(name string) string
}
