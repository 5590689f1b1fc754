package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// splitReplyAddress reads Spring's form of address, "exchange/key", or "/queue".
func splitReplyAddress(replyTo string) (route, bool) {
	exchange, key, found := strings.Cut(replyTo, "/")
	return route{exchange: exchange, key: key, mandatory: true, reply: true}, found && !strings.HasPrefix(replyTo, directReplyTo)
}

// replyRoute says where a reply goes whose address has a slash: to the queue of that name, if there is one.
// It tries the exchange first, since a refusal would close the channel under the replies to other callers.
func (s *system) replyRoute(ctx context.Context, replyTo string, through route) (route, error) {
	toQueue := route{key: replyTo, mandatory: true}
	_, lookUpErr := s.lookUp(ctx, replyTo)
	hidden := refusal(lookUpErr) == amqp.AccessRefused
	if !hidden && !errors.Is(lookUpErr, connectors.ErrNoQueue) {
		if isHidden(lookUpErr) || lookUpErr == nil {
			return toQueue, nil
		}
		return route{}, lookUpErr
	}
	ownQueue := connectors.IsBridgeQueueName(s.env.Bridge, through.key) || through.key == s.settings.DeadLetter
	if isKeyedExchange(through.exchange) || through.exchange == "" && ownQueue {
		return route{}, rejected("%q leads to one of the bridge's own queues or exchanges", replyTo)
	}
	switch err := s.tryPublish(ctx, through.exchange, through.key); {
	case err == nil:
		return through, nil
	case errors.Is(err, connectors.ErrNoQueue), hidden && errors.Is(err, connectors.ErrDenied):
		return toQueue, nil
	case errors.Is(err, connectors.ErrDenied):
		return route{}, rejected("%s", err.Error())
	default: // a broker that is blocked is no fault of this caller's
		return route{}, fmt.Errorf("trying the exchange %q: %s", through.exchange, err.Error())
	}
}

// inspectSplit describes what a reply address leads to, where it is not the name of a queue.
func (s *system) inspectSplit(ctx context.Context, through route) (connectors.QueueInfo, error) {
	if through.exchange == "" {
		return s.Inspect(ctx, &address{Queue: through.key})
	}
	return s.inspectExchange(ctx, &address{Exchange: through.exchange, RoutingKey: through.key})
}
