// Package explain shows what a pipe would make of a message, and runs the examples of mapping
// rules. It converts with the bridge's own code, and needs no broker.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

// Explainer answers for one configuration.
type Explainer struct {
	file    *config.File
	bridge  *bridge.Bridge
	samples sample.Reader
}

// New takes the configuration's bridge, which need not be started.
func New(file *config.File, b *bridge.Bridge) *Explainer {
	e := &Explainer{file: file, bridge: b, samples: sample.Reader{Now: time.Now().Truncate(time.Second)}}
	for _, kind := range file.Kinds {
		e.samples.Fields = append(e.samples.Fields, kind.Fields...)
	}
	return e
}

// Pipe is one way that a queue's or topic's messages take.
type Pipe struct {
	*Explainer
	Crossing message.Crossing

	from, to connectors.Address
	rules    *mapping.Mapping // may be nil
}

// Pipe takes "" for the only system that a queue is foreign in. A topic goes to the first other system, by name.
func (e *Explainer) Pipe(name, from string) (*Pipe, error) {
	var sources, destinations []string
	var addresses map[string]connectors.Address
	var rules *mapping.Mapping
	switch queue, topic := e.file.Catalog.Queue(name), e.file.Catalog.Topic(name); {
	case queue != nil:
		sources, destinations, addresses = queue.ForeignIn, []string{queue.Home}, queue.Addresses
		rules, _ = queue.Rules.(*mapping.Mapping)
	case topic != nil:
		sources, destinations, addresses = topic.From, slices.Sorted(maps.Keys(topic.Addresses)), topic.Addresses
		rules, _ = topic.Rules.(*mapping.Mapping)
	default:
		return nil, fmt.Errorf("%s has no queue %q%s", e.file.Path, name, config.Hint(name, e.file.Catalog.QueueNames()))
	}
	switch {
	case len(sources) == 0:
		return nil, fmt.Errorf("queue %q is foreign in no system", name)
	case from == "" && len(sources) > 1:
		return nil, fmt.Errorf("say which system the message is from: %s", strings.Join(sources, ", "))
	case from != "" && !slices.Contains(sources, from):
		return nil, fmt.Errorf("queue %q is not foreign in %q%s", name, from, config.Hint(from, sources))
	}
	from = cmp.Or(from, sources[0])
	to := destinations[slices.IndexFunc(destinations, func(system string) bool { return system != from })]
	return &Pipe{Explainer: e, from: addresses[from], to: addresses[to], rules: rules, Crossing: message.Crossing{
		Queue: name, Source: from, Destination: to, SourceKind: e.file.Systems[from].Kind, DestinationKind: e.file.Systems[to].Kind,
	}}, nil
}

// conversion is what would become of one message. It is also the Rules of the dry run, so that it can
// record what the real rules change.
type conversion struct {
	*Pipe
	given, ruled, sent message.Message // at the source, after the rules, and as the sink gets it
	steps              []mapping.Step
	preview            connectors.Preview
	stopped            error // why the message would not be delivered
}

func (c *conversion) Apply(m *message.Message, crossing message.Crossing) (err error) {
	if c.rules != nil {
		c.steps, err = c.rules.Trace(m, crossing)
	}
	c.ruled = m.Clone()
	return err
}

func (*conversion) String() string { return "" }

func (p *Pipe) convert(given *message.Message) *conversion {
	c := &conversion{Pipe: p, given: given.Clone()}
	d := connectors.Delivery{Message: &c.given, Route: p.arrive(&c.given)}
	p.throughExchange(&d)
	out, err := p.bridge.DryRun(p.Crossing, d, c)
	if err != nil {
		c.stopped = err
		return c
	}
	c.sent = *out.Message
	c.preview, c.stopped = connectors.PreviewOf(p.file.Systems[p.Crossing.Destination].Settings, out)
	return c
}

// arrive gives m a routing key or subject unless its sample has one, and returns that.
func (p *Pipe) arrive(m *message.Message) string {
	name := p.routeField(p.Crossing.SourceKind)
	if key, given := m.Arrival.Get(name); given || name == "" {
		return key.Text()
	}
	key := p.from.String()
	if patterns := p.from.Traits().Patterns; len(patterns) > 0 {
		key = routing.Example(patterns[0])
	}
	m.Arrival = append(slices.Clone(m.Arrival), message.Field{Name: name, Value: message.String(key)})
	return key
}

// throughExchange labels an event whose subject is that of one of the queue's exchanges, as its source would.
func (p *Pipe) throughExchange(d *connectors.Delivery) {
	catalog, system := p.file.Catalog, p.Crossing.Source
	for _, e := range catalog.Exchanges() {
		address, keyed := e.Addresses[system].(connectors.KeyedAddress)
		if !keyed || !e.Binds(p.Crossing.Queue) {
			continue
		}
		if key, ok := address.RoutingKey(d); ok {
			connectors.Origin{Exchange: catalog.Routing(e, system).Name, Key: key}.SetHeaders(&d.Message.Headers)
			d.Route = p.from.String()
			return
		}
	}
}

// routeField returns the name that rules use for a kind's routing key or subject, or "".
func (e *Explainer) routeField(kind string) string {
	for _, spec := range e.samples.Fields {
		if spec.Role == message.RoleRoute && strings.HasPrefix(spec.Name, kind+".") {
			return spec.Name
		}
	}
	return ""
}

// delivered lists the fields that the bridge would read back at the home. Expiry and the reply address are as the rules
// left them, because their native forms differ from one run to the next.
func (c *conversion) delivered() message.Fields {
	back := c.preview.Back
	if !back.ExpiresAt.IsZero() {
		back.ExpiresAt = c.ruled.ExpiresAt
	}
	if back.ReplyTo != "" {
		back.ReplyTo = c.ruled.ReplyTo
	}
	return append(sample.Flatten(&back), c.route()...)
}

func (c *conversion) route() message.Fields {
	name, key := c.routeField(c.Crossing.DestinationKind), c.ruled.Route
	if home := c.to.Traits(); key == "" && !home.RoutesPerMessage && len(home.Patterns) == 1 {
		key = home.Patterns[0]
	} else if _, kept := c.ruled.Headers.Get(message.HeaderRoutingKey); kept && key == "" {
		key = c.preview.Back.Arrival.Text(name)
	}
	if name == "" || key == "" {
		return nil
	}
	return message.Fields{{Name: name, Value: message.String(key)}}
}
