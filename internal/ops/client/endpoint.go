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
	"github.com/qbridge/qbridge/internal/ops"
)

// Endpoint is a queue or topic as an application on one system sees it.
type Endpoint struct {
	Name, System string
	Address      connectors.Address

	env ops.Env
}

// FindEndpoint returns the named queue on a system, by default its home.
func FindEndpoint(env ops.Env, name, on string) (Endpoint, error) {
	queue, err := ops.FindQueue(env.File, name)
	if err != nil {
		return Endpoint{}, err
	}
	return queueEndpoint(env, queue, on)
}

// LocateEndpoint is FindEndpoint for the one queue that a query finds.
func LocateEndpoint(env ops.Env, query foreignq.Query, on string) (Endpoint, error) {
	queue, err := env.File.Catalog.LocateOne(query)
	if err != nil {
		return Endpoint{}, ops.Usagef("%w", err)
	}
	return queueEndpoint(env, queue, on)
}

func queueEndpoint(env ops.Env, queue *foreignq.Queue, on string) (Endpoint, error) {
	on = cmp.Or(on, queue.Home)
	if err := ops.CheckSystem(env.File, on); err != nil {
		return Endpoint{}, err
	}
	if !queue.On(on) {
		return Endpoint{}, ops.Usagef("queue %q is not on %q, only on %s", queue.Name, on, strings.Join(queue.Systems(), ", "))
	}
	return Endpoint{queue.Name, on, queue.Addresses[on], env}, nil
}

// FindDestination is FindEndpoint that takes a topic too. That needs a system, since it has no home.
func FindDestination(env ops.Env, name, on string) (Endpoint, error) {
	topic := env.File.Catalog.Topic(name)
	if topic == nil {
		return FindEndpoint(env, name, on)
	}
	if topic.Addresses[on] == nil {
		return Endpoint{}, ops.Usagef("topic %q has no home, so --on must name one of: %s",
			topic.Name, strings.Join(slices.Sorted(maps.Keys(topic.Addresses)), ", "))
	}
	return Endpoint{topic.Name, on, topic.Addresses[on], env}, nil
}

func (e Endpoint) system() connectors.System { return e.env.Bridge.System(e.System) }

// explain says where an action failed, if it did, and what may help.
func (e Endpoint) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot %s %s on %s: %w", action, e.Name, e.System, err)
	if errors.Is(err, connectors.ErrNoQueue) {
		return fmt.Errorf("%w\n'qbridge provision' creates missing queues", err)
	}
	return err
}
