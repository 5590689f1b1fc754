package foreignq

import (
	"maps"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

// Exchange is routing that each of its systems does natively. An event is routed once, where it was
// published, into each bound queue's home or stand-in there. Its name may also be a queue's.
type Exchange struct {
	Name      string
	Type      connectors.ExchangeType
	Addresses map[string]connectors.Address
	Bindings  []Binding
}

// Binding names a queue that is on all of an exchange's systems, and its keys as RabbitMQ writes them.
type Binding struct {
	Queue string
	Keys  []string // none on a fanout exchange
}

// Systems returns the systems that the exchange is on, sorted.
func (e *Exchange) Systems() []string { return slices.Sorted(maps.Keys(e.Addresses)) }

// Binds reports whether the queue is bound to the exchange.
func (e *Exchange) Binds(queue string) bool {
	return slices.ContainsFunc(e.Bindings, func(b Binding) bool { return b.Queue == queue })
}

// knownAs returns the name of a native exchange, since consumers may dispatch on that.
func (e *Exchange) knownAs() string {
	for _, system := range e.Systems() {
		if address := e.Addresses[system]; len(address.Traits().Patterns) == 0 {
			return address.String()
		}
	}
	return DefaultAddress(e.Name)
}

// AddExchange puts e in the catalog, after its queues, or returns a *ConflictError.
func (c *Catalog) AddExchange(e *Exchange) error {
	if c.exchangeSet[e.Name] != nil {
		return conflict("", "exchange %q is in the catalog already", e.Name)
	}
	for _, b := range e.Bindings {
		for _, system := range e.Systems() {
			if q := c.Queue(b.Queue); q == nil || !q.On(system) {
				return conflict("bindings."+b.Queue, "exchange %q is on %q, and its queue %q is not", e.Name, system, b.Queue)
			}
		}
	}
	if c.exchangeSet == nil {
		c.exchangeSet = map[string]*Exchange{}
	}
	c.exchanges, c.exchangeSet[e.Name] = append(c.exchanges, e), e
	return nil
}

// Exchanges returns the exchanges in the order in which they were added.
func (c *Catalog) Exchanges() []*Exchange { return slices.Clone(c.exchanges) }

// Exchange returns the exchange with the name, or nil.
func (c *Catalog) Exchange(name string) *Exchange { return c.exchangeSet[name] }

// Routing returns what one of its systems is to do for an exchange of the catalog.
func (c *Catalog) Routing(e *Exchange, system string) connectors.Exchange {
	routing := connectors.Exchange{Name: e.knownAs(), Type: e.Type, Address: e.Addresses[system]}
	routing.InCatalog = func(key string) bool { return c.At(system, key) != nil }
	for _, b := range e.Bindings {
		routing.Bindings = append(routing.Bindings, connectors.Binding{Queue: b.Queue, Address: c.Queue(b.Queue).Addresses[system], Keys: b.Keys})
	}
	return routing
}
