package rabbitmq

import (
	"cmp"
	"context"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

const (
	argumentDeliveryLimit = "x-delivery-limit"
	argumentExpires       = "x-expires"
)

// declaration is a queue to create.
type declaration struct {
	queue     string
	kind      string // "" for the virtual host's default
	transient bool
	arguments amqp.Table
	unlimited bool // if it turns out a quorum queue, it must have no delivery limit
	own       bool // no application declares it
}

func (s *system) queueStep(a *address, options connectors.ProvisionOptions) step {
	d := declaration{queue: a.Queue, kind: a.kind(), arguments: amqp.Table{}, own: a.own}
	if options.ExpireUnused > 0 {
		d.arguments[argumentExpires] = max(1, options.ExpireUnused.Milliseconds())
	}
	for _, f := range a.Arguments {
		d.arguments[f.Name] = argumentOf(f.Value)
	}
	switch {
	case a.Transient:
		d.transient = true
	case options.Memory && cmp.Or(d.kind, classic) == classic:
		d.kind, d.transient = classic, true
	case a.own && len(s.settings.URL) > 1:
		d.kind = quorum // a classic queue would be lost with its node
	}
	if d.kind != "" {
		d.arguments[argumentType] = d.kind
	}
	limit, limitGiven := d.arguments[argumentDeliveryLimit]
	if limit == nil {
		delete(d.arguments, argumentDeliveryLimit) // null asks for the broker's default
	}
	d.unlimited = (a.own || a.use == connectors.UseStandIn) && !limitGiven && cmp.Or(d.kind, quorum) == quorum

	if d.transient {
		return step{"transient queue " + a.Queue, func(ctx context.Context) error { return s.declareTransient(ctx, d) }}
	}
	return step{strings.TrimSpace(d.kind + " queue " + a.Queue), func(ctx context.Context) error { return s.declareDurable(ctx, d) }}
}

func (d declaration) declare(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare(d.queue, !d.transient, false, false, false, d.arguments)
	return err
}

func (s *system) declareDurable(ctx context.Context, d declaration) error {
	release, err := s.release(ctx)
	if err != nil {
		return err
	}
	// Before 4.0 there is no default limit, and -1 would discard a message at its first requeue.
	needsLifting := d.unlimited && defaultLimitOf(release) != noDeliveryLimit
	if needsLifting && !d.own {
		needsLifting = !s.liftLimitByPolicy(ctx, d)
	}
	if !needsLifting {
		return s.request(ctx, d.declare)
	}
	unlimited := d
	unlimited.arguments = maps.Clone(d.arguments)
	unlimited.arguments[argumentDeliveryLimit] = noDeliveryLimit
	err = s.request(ctx, unlimited.declare)
	if refusal(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), argumentDeliveryLimit) {
		// The default type is not quorum, or an application has just declared the queue.
		return s.request(ctx, d.declare)
	}
	if err == nil && !d.own {
		s.env.Log.Warn("created a quorum queue with x-delivery-limit -1: an application that declares it must give that argument too", "queue", d.queue)
	}
	return err
}

// declareTransient uses a connection of its own, since a broker that forbids transient queues closes it.
func (s *system) declareTransient(ctx context.Context, d declaration) error {
	private := pool{system: s, purpose: "provisioning"}
	defer private.close(ctx)
	err := callOnce(ctx, &private, wire.Handler{}, d.declare)
	if err != nil && strings.Contains(err.Error(), "transient_nonexcl_queues") {
		d.transient = false
		return s.declareDurable(ctx, d)
	}
	return err
}

// release returns RabbitMQ's major version, or 0 for another product.
func (s *system) release(ctx context.Context) (int, error) {
	conn, err := s.control.connection(ctx, nil)
	if err != nil {
		return 0, err
	}
	return conn.Release(), nil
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
