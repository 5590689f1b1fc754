package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// endpoint is a queue or topic as an application on one system sees it.
type endpoint struct {
	name, system string
	address      connectors.Address
}

func addOnFlag(cmd *cobra.Command, on *string) {
	cmd.Flags().StringVar(on, "on", "", "act on this `system` (default: the queue's home)")
}

// findEndpoint returns the named queue on a system, by default its home.
func findEndpoint(file *config.File, name, on string) (endpoint, error) {
	queue, err := findQueue(file, name)
	if err != nil {
		return endpoint{}, err
	}
	return queueEndpoint(file, queue, on)
}

func queueEndpoint(file *config.File, queue *foreignq.Queue, on string) (endpoint, error) {
	on = cmp.Or(on, queue.Home)
	if _, err := findSystem(file, on); err != nil {
		return endpoint{}, err
	}
	if !queue.On(on) {
		return endpoint{}, usageErrorf("queue %q is not on %q, only on %s", queue.Name, on, strings.Join(queue.Systems(), ", "))
	}
	return endpoint{queue.Name, on, queue.Addresses[on]}, nil
}

func topicEndpoint(topic *foreignq.Topic, on string) (endpoint, error) {
	if topic.Addresses[on] == nil {
		return endpoint{}, usageErrorf("topic %q has no home, so --on must name one of: %s",
			topic.Name, strings.Join(slices.Sorted(maps.Keys(topic.Addresses)), ", "))
	}
	return endpoint{topic.Name, on, topic.Addresses[on]}, nil
}

// failed says where an action failed, and what may help.
func (e endpoint) failed(action string, err error) error {
	err = fmt.Errorf("cannot %s %s on %s: %w", action, e.name, e.system, err)
	if errors.Is(err, connectors.ErrNoQueue) {
		return fmt.Errorf("%w\n'qbridge provision' creates missing queues", err)
	}
	return err
}
