package convert

import (
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// Homes finds the destinations of messages on a connector queue, in the current configuration.
type Homes interface {
	Catalog() *foreignq.Catalog
	Home(queue string) (home *Target, paused bool)
}

// ErrPaused says that a message is for a paused queue, and must wait.
var ErrPaused = errors.New("is paused")

func (c *Converter) routeByName(t *Transfer) error {
	q, err := namedQueue(c.Homes.Catalog(), c.Source.System, &t.In)
	if err != nil {
		t.Park(err.Error())
		return nil
	}
	home, paused := c.Homes.Home(q.Name)
	switch {
	case home == nil:
		return fmt.Errorf("a reload has just removed queue %q", q.Name)
	case paused:
		return fmt.Errorf("the next message is for queue %q, which %w", q.Name, ErrPaused)
	}
	t.Target = home
	return nil
}

// attributeReturned makes a message that came back a dead letter of its queue, even a paused one.
func (c *Converter) attributeReturned(t *Transfer) {
	if c.Source.Role != RoleConnectorQueue || !errors.Is(t.In.Fault, connectors.ErrReturned) {
		return
	}
	if q, err := namedQueue(c.Homes.Catalog(), c.Source.System, &t.In); err == nil {
		t.Target, _ = c.Homes.Home(q.Name)
	}
}

// namedQueue finds only queues that are foreign, or at home, in the system.
func namedQueue(catalog *foreignq.Catalog, system string, d *connectors.Delivery) (*foreignq.Queue, error) {
	for _, key := range d.AddressedTo {
		if q := catalog.At(system, key); q != nil {
			return q, nil
		}
	}
	headers := d.Message.Headers
	name, guid := headers.Text(message.HeaderQueue), headers.Text(message.HeaderQueueType)
	switch {
	case len(d.AddressedTo) > 0:
		return nil, fmt.Errorf("the catalog has no queue at %q on %s", d.AddressedTo[0], system)
	case name != "":
		if q := catalog.Queue(name); q != nil && q.On(system) {
			return q, nil
		}
		return nil, fmt.Errorf("the catalog has no queue %q that is foreign or at home in %s", name, system)
	case guid != "":
		return catalog.LocateOne(foreignq.Query{Type: guid, Label: headers.Text(message.HeaderQueueLabel), System: system})
	default:
		return nil, fmt.Errorf("the message names no destination in %s or %s", message.HeaderQueue, message.HeaderQueueType)
	}
}
