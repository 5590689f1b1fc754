package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// probeTTL is how long a right, or a queue's type or arguments, is taken to stay as it was.
const probeTTL = 30 * time.Second

func (s *sink) Probe(ctx context.Context, to connectors.Address) error {
	s.recheckKeyed(ctx, to)
	s.latch.Reset()
	var err error
	switch a, _ := to.(*address); {
	case a == nil || a.Exchange != "":
	case a.reply:
		return nil // one caller's queue must not hold up the replies to others
	case a.deadLetters != nil:
		err = s.system.probeDeadLetters(ctx, a)
	default:
		_, err = s.system.lookUp(ctx, a.Queue)
	}
	if err != nil && !isHidden(err) { // a login may write to a queue that it may not look at
		return err
	}
	// At the limit of channels, a sink that has its own can still publish.
	if err := s.system.mayPublish(ctx, to); err != nil && (s.publisher == nil || refusedAt(err) == 0) {
		return err
	}
	if a, ok := to.(*address); ok {
		if a.Exchange != "" && a.hasQueue() { // any other queue that is bound would have its messages confirmed
			if _, err := s.system.lookUp(ctx, a.Queue); err != nil && !isHidden(err) {
				return err
			}
			if err := s.system.checkBound(ctx, a, limitsTTL); err != nil {
				return err
			}
		}
		if err := s.system.restoreHeld(ctx, a); err != nil {
			return err
		}
	}
	exchange, _ := exchangeOf(to)
	return s.probeCapacity(ctx, to, exchange)
}

// checkHome fails if a home behind an exchange is missing or unbound, since a sink that is in use is not probed. Any other failure is left to the send.
func (s *sink) checkHome(ctx context.Context, a *address) error {
	const seenFor = 5 * time.Second
	if err := s.latch.Err(); err != nil {
		return err
	}
	_, err := s.system.homeSeen.get(ctx, a.Queue, seenFor, func(ctx context.Context) (struct{}, error) {
		err := s.system.lookUpExchange(ctx, a.Exchange)
		if !errors.Is(err, connectors.ErrNoQueue) {
			_, err = s.system.lookUp(ctx, a.Queue)
		}
		if !errors.Is(err, connectors.ErrNoQueue) {
			err = s.system.checkBound(ctx, a, seenFor)
		}
		return struct{}{}, err
	})
	return s.latch.Note(err)
}

// exchangeOf returns the exchange of an address and one of its keys, or "" for a plain queue.
func exchangeOf(to connectors.Address) (exchange, key string) {
	if t, ok := to.(*topic); ok {
		return t.Exchange, t.Keys[0]
	}
	if a, ok := to.(*address); ok && a.Exchange != "" {
		return a.Exchange, a.defaultKey()
	}
	return "", ""
}

// mayPublish fails if the address's exchange is missing, or the login may not write to it.
func (s *system) mayPublish(ctx context.Context, to connectors.Address) error {
	exchange, key := exchangeOf(to)
	if exchange != "" { // the right is remembered, but the exchange may have gone since
		if err := s.lookUpExchange(ctx, exchange); err != nil && !isHidden(err) {
			return err
		}
	}
	conn, err := s.publishing.connection(ctx, nil)
	if err != nil {
		return err
	}
	if reason := conn.Blocked(); reason != "" {
		return connectors.Mark(connectors.ErrFull, "%s", reason)
	}
	_, err = s.rights.get(ctx, fmt.Sprintf("%q %q", exchange, key), probeTTL, func(ctx context.Context) (struct{}, error) {
		err := s.tryPublish(ctx, exchange, key)
		if refusal(err) == amqp.AccessRefused && to.Traits().RoutesPerMessage && strings.Contains(err.Error(), "to topic") {
			err = nil // a topic permission may refuse the pattern, and allow the keys that it stands for
		}
		return struct{}{}, err
	})
	return err
}

// tryPublish publishes in a transaction that it rolls back: the broker checks the
// exchange and the right to write to it, and stores nothing.
func (s *system) tryPublish(ctx context.Context, exchange, key string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	onBlocked := func(reason string) { cancel(connectors.Mark(connectors.ErrFull, "%s", reason)) }
	return callOnce(ctx, &s.publishing, wire.Handler{Blocked: onBlocked}, func(ch *amqp.Channel) error {
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.Publish(exchange, key, false, false, amqp.Publishing{}); err != nil {
			return err
		}
		return ch.TxRollback()
	})
}

// queueType asks for a consumer with arguments that no type of queue supports. RabbitMQ refuses
// before the queue hears of it, so nothing is delivered and no auto-delete queue is deleted. The
// refusal names the type, and shows that the login may read the queue. Other products would start
// the consumer, so they are not asked. It returns "" for an unknown type.
func (s *system) queueType(ctx context.Context, queue string) (string, error) {
	if release, err := s.release(ctx); release == 0 {
		return "", err
	}
	err := s.call(ctx, func(ch *amqp.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": 0, "x-stream-offset": "next"})
		return err
	})
	if refusal(err) != amqp.PreconditionFailed {
		return "", err
	}
	for _, name := range [...]string{classic, quorum, stream} {
		if strings.HasSuffix(err.Error(), "rabbit_"+name+"_queue") {
			return name, nil
		}
	}
	return "", nil
}
