package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) RemoveLeftovers(ctx context.Context, dryRun bool) (removed []string, err error) {
	t, err := s.fetchTopology(ctx)
	if err != nil {
		return nil, err
	}
	var failures []error
	remove := func(what string, do func() error) {
		if !dryRun {
			if err := do(); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", what, err))
				return
			}
		}
		removed = append(removed, what)
	}
	for _, forwarding := range [...]bool{true, false} { // the replies queue goes after those that lead to it
		for i := range t.Queues {
			if q := &t.Queues[i]; s.isOwn(q) && (q.forwardsFor() != "") == forwarding {
				remove("queue "+q.Name, func() error { return s.deleteIfIdle(ctx, q, t.boundTo[q.Name]) })
			}
		}
	}
	for _, e := range t.Exchanges {
		if strings.HasPrefix(e.Name, s.env.Bridge+keyedInfix) || e.Name == s.markersExchange() {
			remove("exchange "+e.Name, func() error {
				return s.request(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(e.Name, false, false) })
			})
		}
	}
	for _, p := range t.Policies {
		if strings.HasPrefix(p.Name, s.env.Bridge+liftingInfix) {
			remove("policy "+p.Name, func() error { return s.manage(ctx, http.MethodDelete, s.pathOf("policies", p.Name), nil, nil) })
		}
	}
	return removed, errors.Join(failures...)
}

// deleteIfIdle deletes a classic queue with if-unused and if-empty. A quorum queue supports neither,
// so it is unbound and counted first, and any message that the deletion still destroys is reported.
func (s *system) deleteIfIdle(ctx context.Context, q *queueFacts, bindings []binding) error {
	err := s.checkIdle(ctx, q.Name)
	conditional := q.kind() == classic
	if err == nil && !conditional && len(bindings) > 0 {
		err = s.request(ctx, func(ch *amqp.Channel) (err error) {
			for i := 0; err == nil && i < len(bindings); i++ {
				err = ch.QueueUnbind(q.Name, bindings[i].Key, bindings[i].Source, nil)
			}
			return err
		})
		if err == nil {
			err = s.checkIdle(ctx, q.Name)
		}
	}
	var destroyed int
	if err == nil {
		err = s.request(ctx, func(ch *amqp.Channel) (err error) {
			destroyed, err = ch.QueueDelete(q.Name, conditional, conditional, false)
			return err
		})
	}
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		return nil
	case destroyed > 0:
		return fmt.Errorf("it was sent to in the instant of its deletion (messages lost: %d): find what still sends there", destroyed)
	default:
		return err
	}
}

func (s *system) checkIdle(ctx context.Context, queue string) error {
	info, err := s.Inspect(ctx, &address{Queue: queue})
	switch {
	case err != nil:
		return err
	case info.Ready == connectors.Unknown:
		return errors.New(info.Advice)
	case info.Ready > 0:
		return fmt.Errorf("it is not empty (messages: %d)", info.Ready)
	case info.Unsettled == connectors.Unknown: // the bridge's consumers count too
		return connectors.Mark(connectors.ErrBusy, "it still has a consumer")
	default:
		return nil
	}
}

func (s *system) Unsubscribe(ctx context.Context, subscription connectors.Address) error {
	a, err := queueAt(subscription)
	if err != nil {
		return err
	}
	return s.request(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(a.Queue, false, false, false)
		if err == nil {
			_, err = ch.QueueDelete(s.holdingQueue(a.Queue), false, false, false)
		}
		return err
	})
}
