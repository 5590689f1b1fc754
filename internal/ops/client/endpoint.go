package client

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// Endpoint is a queue or topic as an application on one system sees it.
type Endpoint struct {
	Name, System string
	Address      connectors.Address
}

// FindEndpoint returns the named queue on a system, by default its home.
func FindEndpoint(file *config.File, name, on string) (Endpoint, error) {
	queue, err := ops.FindQueue(file, name)
	if err != nil {
		return Endpoint{}, err
	}
	return QueueEndpoint(file, queue, on)
}

// QueueEndpoint is FindEndpoint for a queue that has been found.
func QueueEndpoint(file *config.File, queue *foreignq.Queue, on string) (Endpoint, error) {
	on = cmp.Or(on, queue.Home)
	if err := ops.CheckSystem(file, on); err != nil {
		return Endpoint{}, err
	}
	if !queue.On(on) {
		return Endpoint{}, connectors.Mark(ops.ErrUsage, "queue %q is not on %q, only on %s", queue.Name, on, strings.Join(queue.Systems(), ", "))
	}
	return Endpoint{queue.Name, on, queue.Addresses[on]}, nil
}

// TopicEndpoint needs a system, since a topic has no home.
func TopicEndpoint(topic *foreignq.Topic, on string) (Endpoint, error) {
	if topic.Addresses[on] == nil {
		return Endpoint{}, connectors.Mark(ops.ErrUsage, "topic %q has no home, so --on must name one of: %s",
			topic.Name, strings.Join(slices.Sorted(maps.Keys(topic.Addresses)), ", "))
	}
	return Endpoint{topic.Name, on, topic.Addresses[on]}, nil
}

// Failed says where an action failed, and what may help.
func (e Endpoint) Failed(action string, err error) error {
	err = fmt.Errorf("cannot %s %s on %s: %w", action, e.Name, e.System, err)
	if errors.Is(err, connectors.ErrNoQueue) {
		return fmt.Errorf("%w\n'qbridge provision' creates missing queues", err)
	}
	return err
}
