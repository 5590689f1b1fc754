package rabbitmq

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) ReviewExchange(ctx context.Context, exchange connectors.Exchange) (found []connectors.Drift, _ error) {
	name := exchange.Address.String()
	if err := s.lookUpExchange(ctx, name); err != nil && !isHidden(err) {
		return nil, err
	}
	t, unread := s.topologyWith(ctx, exchange)
	if err := s.checkType(ctx, t, exchange); err != nil {
		return nil, err
	}
	if t == nil {
		return []connectors.Drift{{Description: fmt.Sprintf("its bindings cannot be compared with the file: %v", unread)}}, nil
	}
	for _, b := range exchange.Bindings {
		if keys := t.missingKeys(exchange, b); len(keys) > 0 {
			found = append(found, connectors.Drift{Queue: b.Queue, Misroutes: true,
				Description: fmt.Sprintf("%s is not bound%s: 'qbridge provision' binds it", b.Queue, forKeys(exchange, keys))})
		}
	}
	extra := t.extraKeys(exchange)
	for _, queue := range slices.Sorted(maps.Keys(extra)) {
		found = append(found, connectors.Drift{Description: fmt.Sprintf(
			"it also routes to %s%s, which the file does not say, so that misses such events from other systems: add the binding, or remove it there",
			queue, forKeys(exchange, extra[queue]))})
	}
	if alternate, ok := t.alternates[name]; ok {
		found = append(found, connectors.Drift{Description: fmt.Sprintf(
			"it has the alternate exchange %s, while other systems drop an event that matches no binding: bind a queue for the keys that it should catch", alternate)})
	}
	return found, nil
}

func forKeys(exchange connectors.Exchange, keys []string) string {
	if exchange.Type == connectors.ExchangeFanout {
		return ""
	}
	return fmt.Sprintf(" for %q", keys)
}

// extraKeys returns, by queue, the binding keys that bring it events which the exchange's own bindings do not.
func (t *topology) extraKeys(exchange connectors.Exchange) map[string][]string {
	name, wanted, extra := exchange.Address.String(), map[string]connectors.Binding{}, map[string][]string{}
	for _, b := range exchange.Bindings {
		wanted[b.Address.String()] = b
	}
	intends := func(queue, routingKey string) bool {
		b, bound := wanted[queue]
		return bound && (exchange.Type == connectors.ExchangeFanout ||
			slices.ContainsFunc(b.Keys, func(key string) bool { return binding{Key: key}.routes(string(exchange.Type), routingKey) }))
	}
	for _, source := range slices.Sorted(maps.Keys(t.reach(name, nil).exchanges)) {
		for _, b := range t.boundFrom[source] {
			if source == name && !b.toExchange() && slices.Contains(wanted[b.Destination].Keys, b.Key) {
				continue
			}
			for _, sample := range sampleKeys(t.exchangeTypes[source], b.Key) {
				for _, queue := range t.reachedBy(b, name, sample) {
					if !intends(queue, sample) && !slices.Contains(extra[queue], b.Key) {
						extra[queue] = append(extra[queue], b.Key)
					}
				}
			}
		}
	}
	return extra
}

// reachedBy returns the queues to which a binding brings an event that is published on an exchange.
func (t *topology) reachedBy(b binding, exchange, routingKey string) []string {
	keys := []string{routingKey}
	switch {
	case !t.reach(exchange, keys).exchanges[b.Source] || b.Source == t.alternates[exchange]:
		return nil
	case b.toExchange():
		return t.reach(b.Destination, keys).queues
	default:
		return []string{b.Destination}
	}
}
