package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// behaviour is a queue in its virtual host.
type behaviour struct {
	queue       *queueFacts
	neighbours  *topology // empty without the management API
	defaultType string    // the virtual host's; "" if not known
	deadEnd     bool      // its dead letters reach no queue
}

func (s *system) behaviourOf(ctx context.Context, q *queueFacts, t *topology) *behaviour {
	b := &behaviour{queue: q, neighbours: t}
	if t.queues != nil {
		b.defaultType, b.deadEnd = cmp.Or(s.defaultTypeIn(ctx, t), classic), t.isDeadEnd(q)
		return b
	}
	var err error
	key, hasKey := q.setting("dead-letter-routing-key")
	switch exchange, ok := q.setting("dead-letter-exchange"); {
	case exchange != "":
		err = s.lookUpExchange(ctx, exchange)
	case ok && hasKey:
		_, err = s.lookUp(ctx, key)
	}
	b.deadEnd = errors.Is(err, connectors.ErrNoQueue)
	return b
}

// isDeadEnd is true of a queue whose dead letters reach no queue, whatever their keys.
func (t *topology) isDeadEnd(q *queueFacts) bool {
	exchange, ok := q.setting("dead-letter-exchange")
	var keys []string
	if key, ok := q.setting("dead-letter-routing-key"); ok {
		keys = []string{key}
	}
	return ok && (exchange != "" || keys != nil) && len(t.reach(exchange, keys).queues) == 0
}

func (t *topology) deadEndWarnings(q *queueFacts) []string {
	if t.queues == nil || !slices.ContainsFunc([]string{"message-ttl", "max-length", "max-length-bytes"}, q.has) || !t.isDeadEnd(q) {
		return nil
	}
	return []string{"its dead-letter exchange routes to no queue, so what its limits push out is discarded"}
}

func (b *behaviour) PortableLimits() connectors.Limits {
	if b.queue.kind() == stream {
		return connectors.Limits{} // its limits bound a history, not a backlog
	}
	l := b.queue.limits()
	portable := connectors.Limits{MaxMessages: l.MaxMessages, MaxBytes: l.MaxBytes}
	if !b.queue.has("dead-letter-exchange") {
		portable.MaxAge = l.MaxAge
	}
	return portable
}

func (*settings) Adopt(at connectors.Address, old connectors.Behaviour) connectors.Adoption {
	a, isQueue := at.(*address)
	b, isRabbitMQ := old.(*behaviour)
	if !isQueue || !isRabbitMQ || !a.hasQueue() {
		return connectors.Adoption{}
	}
	q := b.queue
	adoption := connectors.Adoption{NameKey: "queue", Name: q.Name}
	if len(a.Arguments) == 0 && cmp.Or(a.kind(), q.kind()) == q.kind() { // or else the file has its own declaration
		adoption.Keys = q.addressKeys()
	}
	for _, p := range q.applicationPolicies() {
		adoption.Notes = append(adoption.Notes, fmt.Sprintf("it needs the %s", p))
	}
	if exchange, ok := q.setting("dead-letter-exchange"); ok {
		adoption.Notes = append(adoption.Notes, fmt.Sprintf("its dead letters are discarded unless the exchange %q routes them to a queue", exchange))
	}
	return adoption
}

// declaredArguments are those of the application's declaration, except the type.
func (q *queueFacts) declaredArguments() jsonObject {
	arguments := maps.Clone(q.Arguments)
	maps.DeleteFunc(arguments, func(name string, value any) bool {
		return name == argumentType || value == nil || value == guardValue
	})
	return arguments
}

// addressKeys declare the queue as its applications do.
func (q *queueFacts) addressKeys() (keys message.Fields) {
	arguments := jsonObject{}
	maps.Copy(arguments, q.declaredArguments())
	if q.kind() != classic || q.Arguments[argumentType] != nil && !q.untyped { // before 4.0, classic and no type can differ
		keys.Add("queue_type", message.String(q.kind()))
	}
	if _, given := arguments[argumentDeliveryLimit]; q.kind() == quorum && !given {
		arguments[argumentDeliveryLimit] = nil // or a stand-in would get -1, which the application does not declare
	}
	if len(arguments) > 0 {
		keys.Add("arguments", valueOfArgument(map[string]any(arguments)))
	}
	if q.kind() == stream {
		keys.Add("start", message.String(startAll))
	}
	if !q.Durable && q.kind() == classic {
		keys.Add("transient", message.Bool(true))
	}
	return keys
}

// valueOfArgument converts a value that was read from JSON, or from a refusal.
func valueOfArgument(argument any) message.Value {
	switch v := argument.(type) {
	case nil:
		return message.Value{}
	case bool:
		return message.Bool(v)
	case int64:
		return message.Int64(v)
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < math.MaxInt64 {
			return message.Int64(int64(v))
		}
		return message.Float64(v)
	case []any:
		var items []message.Value
		for _, item := range v {
			items = append(items, valueOfArgument(item))
		}
		return message.Array(items...)
	case map[string]any:
		var fields message.Fields
		for name, value := range v {
			fields.Add(name, valueOfArgument(value))
		}
		return message.Table(fields...)
	default:
		return message.String(fmt.Sprint(v))
	}
}

// appliedPolicy is a policy or an operator policy that governs a queue.
type appliedPolicy struct {
	kind, name string
	definition jsonObject
}

func (p appliedPolicy) String() string {
	if p.name == "" {
		return fmt.Sprintf("%s that sets %s", p.kind, p.definition)
	}
	return fmt.Sprintf("%s %q, which sets %s", p.kind, p.name, p.definition)
}

// applicationPolicies leaves out the one that a bridge sets on its stand-ins.
func (q *queueFacts) applicationPolicies() []appliedPolicy {
	if len(q.policies) == 0 && len(q.Policy) > 0 { // the login may not list them
		return []appliedPolicy{{kind: "policy", definition: q.Policy}}
	}
	return slices.DeleteFunc(slices.Clone(q.policies), func(p appliedPolicy) bool { return isLiftingPolicy(p.name) })
}
