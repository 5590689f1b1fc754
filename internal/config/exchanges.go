package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

const headersAdvice = "a headers exchange has no form outside RabbitMQ; have its producers put those values into the routing key of a topic exchange"

// ExchangePosition returns where an exchange is defined.
func (f *File) ExchangePosition(name string) Position { return f.exchangePositions[name] }

// ExchangeAddress is ParseAddress for an exchange. Where the exchange has no native
// form on the system, the error says what to do instead.
func (s System) ExchangeAddress(t connectors.ExchangeType, name string, keys message.Fields) (connectors.Address, error) {
	settings, ok := s.Settings.(connectors.ExchangeSettings)
	if !ok {
		return nil, noExchanges(s.Kind)
	}
	return resolveAddress(settings.NewExchangeAddress(t), name, keys)
}

func noExchanges(kind string) error {
	return errors.New("a system of kind " + kind + " has no exchanges: publish on the exchange's other systems, from which the bound queues' stand-ins carry the events")
}

// exchangeCheck reads one exchange.
type exchangeCheck struct {
	definitionCheck
	loader   *loader
	exchange *foreignq.Exchange
}

func (l *loader) readExchange(s definitionCheck) {
	if node := yamlnode.Child(s.value, "type"); node != nil && node.Value == "headers" {
		s.failf(node, "%s: %s", s, headersAdvice)
		return
	}
	var keys exchangeKeys
	s.decode(s.value, &keys, s.String())
	if keys.Type == "" {
		if !s.unsure("type") {
			s.failHere("", "%s needs a type: topic, direct or fanout", s)
		}
		return
	}
	e := &foreignq.Exchange{Name: s.name(), Type: connectors.ExchangeType(keys.Type), Addresses: map[string]connectors.Address{}}
	c, known := exchangeCheck{s, l, e}, len(l.problems)
	c.readBindings(keys.Bindings)
	for _, on := range c.systems(keys.Addresses) {
		c.readPlace(on)
	}
	if len(l.problems) == known {
		s.failConflicts(l.file.Catalog.AddExchange(e))
	}
	l.file.exchangePositions[e.Name] = s.at(s.key)
}

func (c exchangeCheck) readBindings(bindings *yaml.Node) {
	if !c.isMap(bindings, "bindings") {
		return
	}
	catalog, fanout := c.loader.file.Catalog, c.exchange.Type == connectors.ExchangeFanout
	for key, value := range yamlnode.Entries(bindings) {
		b := foreignq.Binding{Queue: key.Value}
		c.decodeValue(value, reflect.ValueOf(&b.Keys).Elem(), field{key: "the binding of " + quote(b.Queue)})
		_, defined := c.loader.placements[b.Queue]
		switch {
		case !defined:
			c.failf(key, "%s: there is no queue %s%s", c, quote(b.Queue), Hint(b.Queue, catalog.QueueNames()))
		case catalog.Queue(b.Queue) == nil || c.isFaulty(value): // reported already
		case fanout && len(b.Keys) > 0:
			c.failf(value, "%s is a fanout exchange, which ignores keys: write the queue's name and a colon, with nothing after it", c)
		case !fanout && len(b.Keys) == 0:
			c.failf(key, `%s: queue %s needs a key; one that begins with "#" or "*" needs quotes, as does the empty one`, c, quote(b.Queue))
		default:
			c.exchange.Bindings = append(c.exchange.Bindings, b)
		}
	}
}

// systems returns those that the exchange lists, or else those that have exchanges and all of its queues.
func (c exchangeCheck) systems(addresses *yaml.Node) []*system {
	l := c.loader
	if !yamlnode.IsNull(addresses) && len(addresses.Content) > 0 || c.unsure("addresses") {
		return l.addressedSystems(c.definitionCheck)
	}
	var systems []*system
	for _, name := range l.systemNames {
		_, routes := l.systems[name].settings.(connectors.ExchangeSettings)
		lacks := func(b foreignq.Binding) bool { return !l.file.Catalog.Queue(b.Queue).On(name) }
		if routes && len(c.exchange.Bindings) > 0 && !slices.ContainsFunc(c.exchange.Bindings, lacks) {
			systems = append(systems, l.systems[name])
		}
	}
	if len(systems) == 0 && (len(l.problems) == 0 || c.isMap(addresses, "addresses")) {
		c.failHere("addresses", "%s is on no system: it needs addresses, or bound queues that are all on one system with exchanges", c)
	}
	return systems
}

func (c exchangeCheck) readPlace(on *system) {
	l, key := c.loader, "addresses."+on.name
	settings, ok := on.settings.(connectors.ExchangeSettings)
	if !ok {
		c.failHere(key, "%s cannot be on %q: %v", c, on.name, noExchanges(on.kind))
		return
	}
	p := place{on, c.fillAddress(on, settings.NewExchangeAddress(c.exchange.Type))}
	if p.address == nil {
		return
	}
	c.exchange.Addresses[on.name] = p.address
	for _, t := range l.file.Catalog.Topics() {
		if address := t.Addresses[on.name]; address != nil && settings.Carries(address, p.address) {
			c.failHere(key, "%s: the topic %q copies the events of %s too, so the bound queues would get each twice; keep one of the two", c, t.Name, p)
		}
	}
	if other := on.claimForExchange(p.address, c.String()); other != "" {
		c.failHere(key, "%s: %s overlaps %s; give the exchange another address there", c, p, other)
	}
	for _, b := range c.exchange.Bindings {
		at, _ := yamlnode.Entry(yamlnode.Child(c.value, "bindings"), b.Queue)
		if q := l.file.Catalog.Queue(b.Queue); !q.On(on.name) {
			c.failf(at, "%s is on %q, where queue %q is neither at home nor foreign, so that would miss what is published there: add %s to its foreign_in",
				c, on.name, b.Queue, on.name)
		} else if err := settings.CheckBinding(p.address, q.Addresses[on.name], b.Keys); err != nil {
			c.failf(at, "%s cannot route to %q on %q: %v", c, b.Queue, on.name, err)
		}
	}
}

// claimForExchange names a queue or exchange that shares subjects with the address, or has the same one. It
// is called once all queues are read.
func (s *system) claimForExchange(address connectors.Address, owner string) (other string) {
	if s.owners == nil {
		s.owners = map[string]string{}
		for _, p := range s.patterns {
			s.owners[p.address.Key()] = fmt.Sprintf("%s, the address of %s", p.address, p.owner)
			s.claimed.Add(p.address.Key())
		}
	}
	key := address.Key()
	other = s.owners[key]
	if other != "" {
		return other
	}
	s.owners[key] = fmt.Sprintf("%s, the address of %s", address, owner)
	if len(address.Traits().Patterns) == 0 {
		return ""
	}
	s.claimed.Add(key)
	return s.owners[s.claimed.Overlapping(key)]
}
