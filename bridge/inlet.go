package bridge

import (
	"fmt"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// routeByName sends a message from an inlet to the queue that it names.
func (c *converter) routeByName(e *errand) {
	w := c.bridge.world.Load()
	q, err := namedQueue(w.config.Catalog, c.from.name, &e.in)
	if err != nil {
		e.park(err.Error())
		return
	}
	e.target = w.homes[q.Name]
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
