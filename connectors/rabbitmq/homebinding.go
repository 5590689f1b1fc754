package rabbitmq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	bindingsTTLUnbound = time.Second
	bindingsTTLStale   = time.Minute // an API that does not answer must not hold up every batch
)

// exchangeBindings are those from one exchange, as the management API last told them.
type exchangeBindings struct {
	kind        string
	toQueues    map[string][]binding
	toExchanges []binding
	stale       bool // the last request failed
}

// checkBound fails if a home's fixed routing key leads only to other queues, which would have its
// messages confirmed. It passes if it has never been told, since AMQP does not show bindings.
func (s *system) checkBound(ctx context.Context, a *address, maxAge time.Duration) error {
	if s.settings.ManagementURL == "" || !a.throughExchange() || a.Traits().RoutesPerMessage {
		return nil
	}
	if s.bindings.last(a.Exchange).value.stale {
		maxAge = bindingsTTLStale
	}
	for _, age := range []time.Duration{maxAge, bindingsTTLUnbound} {
		from, err := s.bindings.get(ctx, a.Exchange, age, func(ctx context.Context) (exchangeBindings, error) {
			return s.fetchBindings(ctx, a.Exchange), nil
		})
		if err != nil || !from.bypass(a.Queue, a.defaultKey()) {
			return err
		}
	}
	return connectors.Mark(connectors.ErrNoQueue, "no binding leads from exchange %q to queue %q for the key %q", a.Exchange, a.Queue, a.defaultKey())
}

func (s *system) fetchBindings(ctx context.Context, name string) exchangeBindings {
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	var source exchange
	var all []binding
	path := s.pathOf("exchanges", name)
	if cmp.Or(s.getPath(ctx, path+"?disable_stats=true", &source), s.getPath(ctx, path+"/bindings/source", &all)) != nil {
		known := s.bindings.last(name).value
		known.stale = true
		return known
	}
	from := exchangeBindings{kind: source.Type, toQueues: map[string][]binding{}}
	for _, b := range all {
		if b.toExchange() {
			from.toExchanges = append(from.toExchanges, b)
		} else {
			from.toQueues[b.Destination] = append(from.toQueues[b.Destination], b)
		}
	}
	return from
}

// bypass is false if the key leads to another exchange, or nowhere: the broker then returns what it cannot route.
func (e exchangeBindings) bypass(queue, key string) bool {
	routes := func(b binding) bool { return b.routes(e.kind, key) }
	if slices.ContainsFunc(e.toQueues[queue], routes) || slices.ContainsFunc(e.toExchanges, routes) {
		return false
	}
	for _, bindings := range e.toQueues {
		if slices.ContainsFunc(bindings, routes) {
			return true
		}
	}
	return false
}
