package connectors

import (
	"context"

	"github.com/qbridge/qbridge/message"
)

// TopicSettings is Settings of a system that has topics.
type TopicSettings interface {
	// Subscription returns the address of the bridge's own durable subscription to
	// a topic. Provision creates and binds it, and it takes nothing from anyone.
	Subscription(topic Address, name string) Address
}

// ExchangeType is the way in which an exchange matches a routing key against its bindings.
type ExchangeType string

// The types, with RabbitMQ's meanings.
const (
	ExchangeTopic  ExchangeType = "topic"  // "*" stands for one word, and "#" for any number
	ExchangeDirect ExchangeType = "direct" // the keys are equal
	ExchangeFanout ExchangeType = "fanout" // every bound queue gets every event
)

// Exchange is the routing that one system is to do by itself.
type Exchange struct {
	Name     string // what consumers know it by, on any system
	Type     ExchangeType
	Address  Address
	Bindings []Binding

	// InCatalog reports whether the catalog has a queue at an Address's Key, bound or not. Nil knows none.
	InCatalog func(key string) bool
}

// Binding gives a queue one copy of each event that matches any of the keys.
type Binding struct {
	Queue   string   // its name in the catalog
	Address Address  // its home or stand-in on the exchange's system
	Keys    []string // as RabbitMQ writes them; none on a fanout exchange
}

// ExchangeSettings is Settings of a system that can route events to queues. Its System is a Router.
type ExchangeSettings interface {
	// NewExchangeAddress is NewAddress for an exchange.
	NewExchangeAddress(t ExchangeType) Address

	// CheckBinding says why the system cannot route exactly so, and what to do instead.
	// The queue may be nil, to ask only about the keys.
	CheckBinding(exchange, queue Address, keys []string) error

	// Carries reports whether a topic's address covers events of the exchange.
	Carries(topic, exchange Address) bool
}

// Router is a System that has exchanges.
type Router interface {
	// ProvisionExchange creates the exchange and the bindings that are missing. It passes over a queue
	// that does not exist or cannot be bound, and reports that in its error along with what it did.
	ProvisionExchange(ctx context.Context, exchange Exchange, options ProvisionOptions) (Change, error)

	// ReviewExchange returns each way in which the system does not route as the exchange says.
	// It changes nothing. A missing exchange is ErrNoQueue.
	ReviewExchange(ctx context.Context, exchange Exchange) ([]Drift, error)
}

// Drift is a difference between an Exchange and its system.
type Drift struct {
	Queue       string // the bound queue that it concerns, if any
	Description string // a sentence, with the remedy

	// Misroutes: a bound queue does not get its events. Otherwise it only may not, or others get them too.
	Misroutes bool

	// Waiting counts the events that the exchange holds, because the queue does not take them.
	Waiting int64
}

// OriginReader is Settings of a system whose deliveries say through which exchange they came.
type OriginReader interface {
	// Origin goes by the message's Arrival. It reports false for one that was sent straight to its queue.
	Origin(m *message.Message) (Origin, bool)
}

// KeyedAddress is an exchange's Address on a system where an event's route holds its routing key.
type KeyedAddress interface {
	// RoutingKey reports false for a delivery that was not published there.
	RoutingKey(d *Delivery) (key string, ok bool)
}

// Origin is the exchange to which a message was published, and its routing key there.
type Origin struct {
	Exchange string // "" if not known
	Key      string
}

// SetHeaders replaces any earlier origin, since frameworks copy headers onto new messages.
func (o Origin) SetHeaders(headers *message.Fields) {
	headers.Delete(message.HeaderExchange)
	if o.Exchange != "" {
		headers.Add(message.HeaderExchange, message.String(o.Exchange))
	}
	headers.Set(message.HeaderRoutingKey, message.String(o.Key))
}
