package rabbitmq

import (
	"context"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Inspect(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	a, ok := at.(*address)
	if !ok || !a.hasQueue() {
		return s.inspectExchange(ctx, at)
	}
	state, err := s.lookUp(ctx, a.Queue)
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	// Only the management API counts unacknowledged messages, and seconds late: too late to call a queue drained.
	info := connectors.QueueInfo{Ready: int64(state.Messages), Unsettled: connectors.Unknown}
	own, held := s.ownReaders(a.Queue)
	switch state.Consumers {
	case 0:
		info.Unsettled = 0
	case own:
		info.Unsettled = held
	}
	info.Consumers = max(0, state.Consumers-own)
	if own > 0 && info.Consumers == 0 {
		return info, nil // a running pipe asks often, and only for its backlog
	}
	if a.use == connectors.UseStandIn {
		err := s.rights.check(ctx, "read "+a.Queue, func(ctx context.Context) error {
			_, err := s.queueType(ctx, a.Queue)
			return err
		})
		if err != nil {
			return connectors.QueueInfo{}, err
		}
	}

	q, neighbours, err := s.describe(ctx, a)
	if err != nil {
		info.Warnings = append(info.Warnings, fmt.Sprintf("the queue's settings and consumers are unknown: %v", err))
	}
	for _, c := range q.ConsumerDetails {
		if !strings.HasPrefix(c.Tag, s.consumerPrefix()) {
			info.ConsumerNames = append(info.ConsumerNames, c.String())
		}
	}
	info.Consumers = max(0, state.Consumers-max(own, len(q.ConsumerDetails)-len(info.ConsumerNames)))
	if info.Consumers == 0 {
		info.ConsumerNames = nil // the API is slow to forget them
	}
	info.Warnings = append(info.Warnings, q.warnings()...)
	if info.Consumers == 0 {
		info.NotConsumed = neighbours.notConsumed(&q)
	}
	return info, nil
}

func (s *system) inspectExchange(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	info := connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown}
	return info, s.mayPublish(ctx, at)
}

// describe falls back on what the address says of the queue.
func (s *system) describe(ctx context.Context, a *address) (queueFacts, *topology, error) {
	assumed := queueFacts{Name: a.Queue, Type: a.QueueType, Durable: true, Arguments: map[string]any{}}
	for _, f := range a.Arguments {
		assumed.Arguments[f.Name] = f.Value.Text()
	}
	if s.settings.ManagementURL == "" {
		return assumed, &topology{}, nil
	}
	var q queueFacts
	if err := s.get(ctx, "queues", a.Queue, "", &q); err != nil {
		return assumed, &topology{}, err
	}
	neighbours, err := s.recentTopology(ctx)
	if err != nil {
		return q, &topology{}, err
	}
	q.applyPolicies(neighbours)
	return q, neighbours, nil
}
