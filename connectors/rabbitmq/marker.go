package rabbitmq

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// A queue's marker is a binding, since RabbitMQ deletes those with the queue. Its exchange
// is internal, so it routes nothing. Only the management API can list bindings.
const markersSuffix = ".verify-markers"

var _ connectors.QueueMarker = (*system)(nil)

func (s *system) markersExchange() string { return s.settings.LegalName(s.env.Bridge + markersSuffix) }

// isBridgeExchange recognises those of any bridge.
func isBridgeExchange(name string) bool {
	return isKeyedExchange(name) || strings.HasSuffix(name, markersSuffix)
}

func (s *system) MarkQueue(ctx context.Context, at connectors.Address) error {
	a, ok := at.(*address)
	if !ok || !a.hasQueue() || s.settings.ManagementURL == "" {
		return errors.ErrUnsupported
	}
	exchange := s.markersExchange()
	return s.request(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeDirect, true, false, true, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(a.Queue, a.Queue, exchange, false, nil)
	})
}

func (s *system) IsQueueMarked(ctx context.Context, at connectors.Address) (bool, error) {
	a, err := queueAt(at)
	if err != nil {
		return false, err
	}
	exchange := s.markersExchange()
	if t := s.topology.last("").value; t != nil && slices.Contains(t.bridgeExchanges[a.Queue], exchange) {
		return true, nil
	}
	var bindings []binding // since the listing may be older than the marker
	err = s.getPath(ctx, s.pathOf("bindings", "")+"/e/"+url.PathEscape(exchange)+"/q/"+url.PathEscape(a.Queue), &bindings)
	return len(bindings) > 0, err
}
