package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// managementTimeout keeps a management API that does not answer from holding up a pipe.
const managementTimeout = 2 * time.Second

// queueSettings are what decides how a queue can be read without harm.
type queueSettings struct {
	kind       string // "" if the broker does not tell
	autoDelete bool
	unknown    bool // so it may be auto-delete
	expires    time.Duration
	limit      deliveryLimit
	hidden     bool // the login may not declare the queue, even passively
}

// readableSettings fails for a queue that is missing, or that the bridge cannot read.
func (s *system) readableSettings(ctx context.Context, a *address) (queueSettings, error) {
	_, err := s.lookUp(ctx, a.Queue)
	q := queueSettings{limit: noDeliveryLimit, hidden: refusal(err) == amqp.AccessRefused}
	if err != nil && !q.hidden {
		return q, err
	}
	release, err := s.release(ctx)
	switch {
	case err != nil:
		return q, err
	case s.isLavinMQ(ctx):
		return s.lavinSettings(ctx, a, q)
	case release == 0:
		return q, nil
	}
	facts, err := s.redeclare(ctx, a.Queue)
	if err != nil && refusal(err) == 0 {
		return q, err
	}
	q.kind = facts.kind()
	if err != nil {
		q.kind, err = s.queueType(ctx, a.Queue)
		if err != nil {
			return q, err
		}
		if managed, ok := s.managedQueue(ctx, a.Queue); ok {
			facts = managed
		}
	}
	if q.kind == quorum {
		q.limit = defaultLimitOf(release)
	}
	return q.with(&facts), checkKind(a, q.kind)
}

func (q queueSettings) with(facts *queueFacts) queueSettings {
	q.autoDelete = q.autoDelete || facts.AutoDelete
	if q.kind == quorum && facts.has("delivery-limit") {
		q.limit = facts.deliveryLimit()
	}
	if expires, ok := facts.limit("expires"); ok {
		q.expires = time.Duration(expires) * time.Millisecond
	}
	return q
}

// checkKind keeps an address from promising a stream's guarantee for another type of queue.
func checkKind(a *address, kind string) error {
	switch {
	case kind == stream && (a.use != connectors.UseStandIn || a.own):
		return connectors.Mark(errors.ErrUnsupported, "%q is a RabbitMQ stream, which is read only as the stand-in of a queue in the catalog", a.Queue)
	case kind != stream && a.Start != "":
		return connectors.Mark(connectors.ErrUnreadable, "the address has start, which is for a stream, and %q is none", a.Queue)
	}
	return nil
}

// withPolicy adds what the management API knows, if there is one and it answers.
func (s *system) withPolicy(ctx context.Context, a *address, q queueSettings) queueSettings {
	if facts, ok := s.managedQueue(ctx, a.Queue); ok {
		return q.with(&facts)
	}
	return q
}

func (s *system) managedQueue(ctx context.Context, queue string) (facts queueFacts, ok bool) {
	return s.queryQueue(ctx, queue, "")
}

// queryQueue reports false unless there is a management API, and it answers soon.
func (s *system) queryQueue(ctx context.Context, queue, query string) (facts queueFacts, ok bool) {
	if s.settings.ManagementURL == "" {
		return facts, false
	}
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	err := s.get(ctx, "queues", queue, query, &facts)
	return facts, err == nil
}
