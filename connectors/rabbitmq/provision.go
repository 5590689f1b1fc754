package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// step creates one missing thing.
type step struct {
	description string
	create      func(context.Context) error
}

func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	if a, ok := at.(*address); ok && a.forwards != nil {
		return connectors.Change{}, s.provisionForwarding(ctx, a, options)
	}
	steps, queueMissing, err := s.plan(ctx, at, options)
	if err != nil {
		return connectors.Change{}, err
	}
	if a, ok := at.(*address); ok && queueMissing && !options.DryRun {
		if err := s.awaitStream(ctx, a); err != nil {
			return connectors.Change{}, err
		}
	}
	var described []string
	for _, step := range steps {
		if step.description != "" {
			described = append(described, step.description)
		}
		if options.DryRun {
			continue
		}
		err := step.create(ctx)
		if refusal(err) != 0 {
			return connectors.Change{}, connectors.Mark(connectors.ErrNoQueue, "cannot create %s: %s", cmp.Or(step.description, "a binding"), err.Error())
		}
		if err != nil {
			return connectors.Change{}, err
		}
	}
	if a, ok := at.(*address); ok && !options.DryRun {
		err = s.ensurePosition(ctx, a)
	}
	return connectors.Change{Description: strings.Join(described, ", "), Created: queueMissing}, err
}

func (s *system) plan(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (steps []step, queueMissing bool, err error) {
	if t, ok := at.(*topic); ok {
		steps, err = s.planTopic(ctx, t)
		return steps, false, err
	}
	a, err := queueAt(at)
	if err != nil {
		return nil, false, err
	}
	if !a.hasQueue() {
		steps, err = s.planTopic(ctx, &topic{Exchange: a.Exchange})
		return steps, false, err
	}
	_, err = s.lookUp(ctx, a.Queue)
	if a.deadLetters != nil && errors.Is(err, connectors.ErrUnavailable) {
		return nil, false, nil // it exists, and a sink parks in a fallback queue meanwhile
	}
	queueMissing, err = isMissing(err)
	if err == nil {
		steps, err = s.planQueue(ctx, a, queueMissing, options)
	}
	return steps, queueMissing, err
}

func (s *system) planQueue(ctx context.Context, a *address, missing bool, options connectors.ProvisionOptions) ([]step, error) {
	var steps []step
	if missing {
		steps = append(steps, s.queueStep(a, options))
	}
	switch {
	case a.subscribes != nil:
		return s.planSubscription(ctx, a, steps, options.DryRun)
	case a.Exchange == "", !missing && !a.throughExchange():
		return steps, nil
	}
	exchange, err := s.planTopic(ctx, &topic{Exchange: a.Exchange})
	steps = append(exchange, steps...)
	if len(steps) > 0 {
		steps = append(steps, s.bindStep(a.Queue, a.Exchange, a.defaultKey()))
	}
	return steps, err
}

// isMissing assumes that a queue or exchange exists if the login may not look at it.
func isMissing(lookUpErr error) (bool, error) {
	switch {
	case errors.Is(lookUpErr, connectors.ErrNoQueue):
		return true, nil
	case isHidden(lookUpErr):
		return false, nil
	default:
		return false, lookUpErr
	}
}

func (s *system) planTopic(ctx context.Context, t *topic) ([]step, error) {
	if missing, err := isMissing(s.lookUpExchange(ctx, t.Exchange)); !missing {
		return nil, err
	}
	return []step{s.exchangeStep(t)}, nil
}

func (s *system) exchangeStep(t *topic) step {
	kind := cmp.Or(t.Type, amqp.ExchangeTopic)
	return step{kind + " exchange " + t.Exchange, func(ctx context.Context) error {
		return s.request(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(t.Exchange, kind, t.Durable == nil || *t.Durable, false, false, false, nil)
		})
	}}
}

// planSubscription binds every time, since a binding cannot be looked up. It leaves
// an exchange with no type to the applications, whose own declaration might not match a guess.
func (s *system) planSubscription(ctx context.Context, a *address, steps []step, dryRun bool) ([]step, error) {
	t := a.subscribes
	err := s.lookUpExchange(ctx, t.Exchange)
	if err == nil {
		err = s.checkKeysCanMatch(ctx, t)
	}
	missing, err := isMissing(err)
	if err != nil {
		return nil, err
	}
	isNew := len(steps) > 0
	if missing && t.Type != "" {
		steps = append(steps, s.exchangeStep(t))
	} else if missing && !dryRun {
		return nil, connectors.Mark(connectors.ErrNoQueue, "no exchange %q to subscribe to", t.Exchange)
	}
	for _, key := range t.Keys {
		bind := s.bindStep(a.Queue, t.Exchange, key)
		if !isNew {
			bind.description = ""
		}
		steps = append(steps, bind)
	}
	return steps, nil
}

// checkKeysCanMatch fails if every key has a wildcard and the exchange, which must exist, is direct.
// Only the refusal of a declaration tells an exchange's type, and it needs the right to configure.
func (s *system) checkKeysCanMatch(ctx context.Context, t *topic) error {
	if slices.ContainsFunc(t.patterns, func(words []string) bool { return !slices.ContainsFunc(words, isWildcard) }) {
		return nil
	}
	err := s.exchangeStep(t).create(ctx)
	if t.Type == amqp.ExchangeDirect || err != nil && strings.HasSuffix(err.Error(), "but current is 'direct'") {
		return connectors.Mark(errors.ErrUnsupported, "%q is a direct exchange, on which wildcards match nothing: list the topic's routing keys under keys", t.Exchange)
	}
	return nil
}

func (s *system) bindStep(queue, exchange, key string) step {
	return step{fmt.Sprintf("binding of %s to %s for %s", queue, exchange, key), func(ctx context.Context) error {
		return s.request(ctx, func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, nil) })
	}}
}

// rebind restores the bindings of a subscription or a stand-in, which RabbitMQ deletes with
// their exchange. For a subscription it fails with ErrNoQueue while the exchange is missing.
func (s *system) rebind(ctx context.Context, a *address) error {
	if a.subscribes == nil {
		s.rebindStandIn(ctx, a)
		return nil
	}
	for _, key := range a.subscribes.Keys {
		if err := s.bindStep(a.Queue, a.subscribes.Exchange, key).create(ctx); err != nil {
			return err
		}
	}
	return nil
}

// rebindStandIn restores a stand-in's binding. It returns no error, since the queue can be read
// without its exchange. With no routing_key a binding might match more than the application's own,
// as on a headers exchange, so it is then added only after the exchange was seen to be missing.
func (s *system) rebindStandIn(ctx context.Context, a *address) {
	if a.Exchange == "" || a.use != connectors.UseStandIn {
		return
	}
	q := s.standIn(a.Queue)
	switch err := s.lookUpExchange(ctx, a.Exchange); {
	case errors.Is(err, connectors.ErrNoQueue):
		q.exchangeLost.Store(true)
	case q.bindDenied.Load():
	case a.RoutingKey != "" || q.exchangeLost.Load():
		err = s.bindStep(a.Queue, a.Exchange, a.defaultKey()).create(ctx)
		if errors.Is(err, connectors.ErrDenied) {
			q.bindDenied.Store(true)
			s.env.Log.Warn("the stand-in's binding cannot be restored if it is lost", "queue", a.Queue, "error", err)
		}
	}
}
