package rabbitmq

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// LavinMQ speaks RabbitMQ's protocol, but its refusals name neither a queue's type nor its arguments.
// Only its management API tells those. Any of its queues can have a delivery limit, and none has one by default.

const lavinMaxExpiration = math.MaxInt32 * time.Millisecond

func (s *system) isLavinMQ(ctx context.Context) bool {
	conn, err := s.control.connection(ctx, nil)
	return err == nil && conn.IsLavinMQ()
}

func (s *system) lavinSettings(ctx context.Context, a *address, q queueSettings) (queueSettings, error) {
	facts, known := s.managedQueue(ctx, a.Queue)
	if a.Start != "" || facts.kind() == stream {
		return q, connectors.Mark(errors.ErrUnsupported, "%q cannot be read as a stream: the bridge reads only RabbitMQ's streams, and this is LavinMQ", a.Queue)
	}
	q.unknown = !known && !a.own
	if limit, limited := facts.limit("delivery-limit"); limited {
		q.limit = deliveryLimit(limit)
	}
	return q.with(&facts), nil
}

// checkLavinBrowsable fails unless looking at a queue's messages is known to cost them nothing.
func (s *system) checkLavinBrowsable(ctx context.Context, queue string) error {
	switch facts, known := s.managedQueue(ctx, queue); {
	case !known:
		return connectors.Mark(errors.ErrUnsupported, "looking at %q would use up any delivery limit that it has, and LavinMQ tells that only through a working management_url", queue)
	case facts.kind() == stream:
		return connectors.Mark(errors.ErrUnsupported, "%q is a LavinMQ stream, which the bridge cannot read", queue)
	case facts.has("delivery-limit"):
		return connectors.Mark(errors.ErrUnsupported, "looking at the messages of %q would use up their delivery limit", queue)
	default:
		return nil
	}
}

// withAcceptedExpiry leaves out an expiry that the broker would refuse. A shorter one could cost the message.
func withAcceptedExpiry(out *connectors.Outgoing, on *wire.Conn, now time.Time) *connectors.Outgoing {
	if at := out.Message.ExpiresAt; at.IsZero() || at.Sub(now) <= lavinMaxExpiration || !on.IsLavinMQ() {
		return out
	}
	lasting, m := *out, *out.Message
	m.ExpiresAt, lasting.Message = time.Time{}, &m
	return &lasting
}

// isLowOnDisk recognises how LavinMQ refuses every message where RabbitMQ would block the connection.
func isLowOnDisk(err error) bool {
	return refusal(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), "Server low on disk space")
}
