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
	actual, wanted := t.flatten(name), map[string][]string{}
	for _, b := range exchange.Bindings {
		wanted[b.Address.String()] = b.Keys
		if keys := missingKeys(exchange, b, actual.keys); len(keys) > 0 {
			found = append(found, connectors.Drift{Queue: b.Queue, Misroutes: true,
				Description: fmt.Sprintf("%s is not bound%s: 'qbridge provision' binds it", b.Queue, forKeys(exchange, keys))})
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(actual.keys)) {
		keys, listed := wanted[queue]
		if extra := keysBeyond(exchange.Type, actual.keys[queue], keys); len(extra) > 0 || !listed {
			found = append(found, connectors.Drift{Description: fmt.Sprintf(
				"it also routes to %s%s, which the file does not say, so that misses such events from other systems: add the binding, or remove it there",
				queue, forKeys(exchange, extra))})
		}
	}
	for _, text := range actual.inexact {
		found = append(found, connectors.Drift{Description: text})
	}
	if alternate, ok := t.alternates[name]; ok {
		found = append(found, connectors.Drift{Description: fmt.Sprintf(
			"it has the alternate exchange %s, while other systems drop an event that matches no binding: %s", alternate, insteadOfAlternate)})
	}
	return found, nil
}

func forKeys(exchange connectors.Exchange, keys []string) string {
	if exchange.Type == connectors.ExchangeFanout {
		return ""
	}
	return fmt.Sprintf(" for %q", keys)
}
