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
	bindingsTTLUnknown = time.Minute // an API that does not answer must not hold up every batch
)

// exchangeBindings are those from one exchange. Its Type is "" if the management API has not told them.
type exchangeBindings struct {
	Type     string `json:"type"`
	bindings []binding
}

// checkBound fails if a home's fixed routing key leads only to other queues, which would have its
// messages confirmed. It passes whenever it cannot tell, since AMQP does not show bindings.
func (s *system) checkBound(ctx context.Context, a *address, maxAge time.Duration) error {
	if s.settings.ManagementURL == "" || !a.throughExchange() || a.Traits().RoutesPerMessage {
		return nil
	}
	if s.bindings.last(a.Exchange).value.Type == "" {
		maxAge = bindingsTTLUnknown
	}
	for _, age := range []time.Duration{maxAge, bindingsTTLUnbound} {
		from, _ := s.bindings.get(ctx, a.Exchange, age, func(ctx context.Context) (exchangeBindings, error) {
			return s.fetchBindings(ctx, a.Exchange), nil
		})
		if !from.bypass(a.Queue, a.defaultKey()) {
			return nil
		}
	}
	return connectors.Mark(connectors.ErrNoQueue, "no binding leads from exchange %q to queue %q for the key %q", a.Exchange, a.Queue, a.defaultKey())
}

func (s *system) fetchBindings(ctx context.Context, exchange string) (from exchangeBindings) {
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	path := s.pathOf("exchanges", exchange)
	if cmp.Or(s.getPath(ctx, path+"?disable_stats=true", &from), s.getPath(ctx, path+"/bindings/source", &from.bindings)) != nil {
		return exchangeBindings{}
	}
	return from
}

// bypass is false if the key leads to another exchange, or nowhere: the broker then returns what it cannot route.
func (e exchangeBindings) bypass(queue, key string) bool {
	routes := slices.DeleteFunc(slices.Clone(e.bindings), func(b binding) bool { return !b.routes(e.Type, key) })
	return len(routes) > 0 && !slices.ContainsFunc(routes, func(b binding) bool { return b.toExchange() || b.Destination == queue })
}
