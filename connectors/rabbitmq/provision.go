package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// step creates one missing thing.
type step struct {
	description string
	create      func(context.Context) error
}

func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	steps, err := s.plan(ctx, at, options)
	if err != nil {
		return connectors.Change{}, err
	}
	var described []string
	for _, step := range steps {
		if step.description != "" {
			described = append(described, step.description)
		}
		if options.DryRun {
			continue
		}
		if err := step.create(ctx); refusal(err) != 0 {
			return connectors.Change{}, connectors.Mark(connectors.ErrNoQueue, "cannot create %s: %s", cmp.Or(step.description, "a binding"), err.Error())
		} else if err != nil {
			return connectors.Change{}, err
		}
	}
	return connectors.Change{Description: strings.Join(described, ", ")}, nil
}

func (s *system) plan(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) ([]step, error) {
	if t, ok := at.(*topic); ok {
		return s.planExchange(ctx, t.Exchange)
	}
	a, err := queueAt(at)
	if err != nil {
		return nil, err
	}
	if !a.hasQueue() {
		return s.planExchange(ctx, a.Exchange)
	}
	_, err = s.lookUp(ctx, a.Queue)
	missing, err := isMissing(err)
	if err != nil {
		return nil, err
	}
	var steps []step
	if missing {
		steps = append(steps, s.queueStep(a, options.Memory))
	}
	switch {
	case a.subscribes != nil:
		return s.planSubscription(ctx, a, steps, options.DryRun)
	case a.Exchange == "", !missing && !a.throughExchange():
		return steps, nil
	}
	exchange, err := s.planExchange(ctx, a.Exchange)
	if steps = append(exchange, steps...); len(steps) > 0 {
		steps = append(steps, s.bindStep(a.Queue, a.Exchange, a.defaultKey()))
	}
	return steps, err
}

// isMissing takes what the login may not look at to exist.
func isMissing(lookUpErr error) (bool, error) {
	switch {
	case errors.Is(lookUpErr, connectors.ErrNoQueue):
		return true, nil
	case refusal(lookUpErr) == amqp.AccessRefused, refusal(lookUpErr) == amqp.ResourceLocked:
		return false, nil
	default:
		return false, lookUpErr
	}
}

func (s *system) planExchange(ctx context.Context, name string) ([]step, error) {
	if missing, err := isMissing(s.lookUpExchange(ctx, name)); !missing {
		return nil, err
	}
	return []step{{"topic exchange " + name, func(ctx context.Context) error {
		return s.errand(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, amqp.ExchangeTopic, true, false, false, false, nil)
		})
	}}}, nil
}

// planSubscription binds every time, since a binding cannot be looked up. It leaves
// the exchange to the applications, whose own declaration might not match a guess.
func (s *system) planSubscription(ctx context.Context, a *address, steps []step, dryRun bool) ([]step, error) {
	t := a.subscribes
	if missing, err := isMissing(s.lookUpExchange(ctx, t.Exchange)); err != nil {
		return nil, err
	} else if missing && !dryRun {
		return nil, connectors.Mark(connectors.ErrNoQueue, "no exchange %q to subscribe to", t.Exchange)
	}
	isNew := len(steps) > 0
	for _, key := range t.Keys {
		bind := s.bindStep(a.Queue, t.Exchange, key)
		if !isNew {
			bind.description = ""
		}
		steps = append(steps, bind)
	}
	return steps, nil
}

func (s *system) bindStep(queue, exchange, key string) step {
	return step{fmt.Sprintf("binding of %s to %s for %s", queue, exchange, key), func(ctx context.Context) error {
		return s.errand(ctx, func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, nil) })
	}}
}

func (s *system) queueStep(a *address, memory bool) step {
	arguments := amqp.Table{}
	for _, f := range a.Arguments {
		arguments[f.Name] = argumentOf(f.Value)
	}
	kind := cmp.Or(a.QueueType, a.Arguments.Text(argumentType))
	if memory = memory && cmp.Or(kind, classic) == classic; memory {
		kind = classic
	}
	if kind != "" {
		arguments[argumentType] = kind
	}
	declare := func(ch *amqp.Channel, durable bool) error {
		_, err := ch.QueueDeclare(a.Queue, durable, false, false, false, arguments)
		return err
	}
	durable := func(ctx context.Context) error {
		return s.errand(ctx, func(ch *amqp.Channel) error { return declare(ch, true) })
	}
	if !memory {
		return step{strings.TrimSpace(kind + " queue " + a.Queue), durable}
	}
	return step{"transient queue " + a.Queue, func(ctx context.Context) error {
		// A broker that forbids transient queues says so by closing the connection.
		private := pool{system: s, purpose: "provisioning"}
		defer private.close(ctx)
		err := s.errandOn(ctx, &private, func(ch *amqp.Channel) error { return declare(ch, false) })
		if err != nil && strings.Contains(err.Error(), "transient_nonexcl_queues") {
			return durable(ctx)
		}
		return err
	}}
}

// argumentOf converts a value that was read from a configuration.
func argumentOf(v message.Value) any {
	switch kind := v.Kind(); {
	case kind.Signed(), kind.Unsigned():
		return v.Int()
	case kind == message.KindBool:
		return v.Bool()
	case kind == message.KindFloat32, kind == message.KindFloat64:
		return v.Float()
	case kind == message.KindNull:
		return nil
	case kind == message.KindArray:
		items := []any{}
		for _, item := range v.Items() {
			items = append(items, argumentOf(item))
		}
		return items
	case kind == message.KindTable:
		table := amqp.Table{}
		for _, f := range v.Fields() {
			table[f.Name] = argumentOf(f.Value)
		}
		return table
	default:
		return v.Text()
	}
}
