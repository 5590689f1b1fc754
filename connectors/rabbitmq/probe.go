package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

const (
	rightMemory  = 30 * time.Second
	rightTimeout = 30 * time.Second
)

func (s *sink) Probe(ctx context.Context, to connectors.Address) error {
	if a, ok := to.(*address); ok && a.Traits().Temporary {
		return nil // it is another connection's, and may not be looked at
	}
	if a, ok := to.(*address); ok && a.Exchange == "" {
		// A login may write to a queue that it may not look at.
		if _, err := s.system.lookUp(ctx, a.Queue); err != nil && refusal(err) != amqp.AccessRefused && refusal(err) != amqp.ResourceLocked {
			return err
		}
	}
	return s.system.mayPublish(ctx, to)
}

// mayPublish publishes in a transaction that it rolls back: the broker checks the
// exchange and the right to write to it, and stores nothing.
func (s *system) mayPublish(ctx context.Context, to connectors.Address) error {
	var exchange, key string
	switch to := to.(type) {
	case *topic:
		exchange, key = to.Exchange, to.Keys[0]
	case *address:
		exchange = to.Exchange
		if exchange != "" {
			key = to.defaultKey()
		}
	}
	if exchange != "" { // the right is remembered, but the exchange may have gone since
		if err := s.lookUpExchange(ctx, exchange); err != nil && refusal(err) != amqp.AccessRefused {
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
	return s.rights.check(ctx, fmt.Sprintf("write %q %q", exchange, key), func(ctx context.Context) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		onBlocked := func(reason string) { cancel(connectors.Mark(connectors.ErrFull, "%s", reason)) }
		err := callOnce(ctx, &s.publishing, wire.Handler{Blocked: onBlocked}, func(ch *amqp.Channel) error {
			if err := ch.Tx(); err != nil {
				return err
			}
			if err := ch.Publish(exchange, key, false, false, amqp.Publishing{}); err != nil {
				return err
			}
			return ch.TxRollback()
		})
		if refusal(err) == amqp.AccessRefused && to.Traits().RoutesPerMessage && strings.Contains(err.Error(), "to topic") {
			return nil // a topic permission may refuse the pattern, and allow the keys that it stands for
		}
		return err
	})
}

// queueType asks for a consumer that no type of queue supports. The refusal names
// the type, and shows that the login may read the queue. It returns "" for an unknown type.
func (s *system) queueType(ctx context.Context, queue string) (string, error) {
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

// rights remembers for a while what the broker has allowed, so that many pipes ask once.
type rights struct {
	asking  singleflight.Group
	granted sync.Map // right to time.Time
}

func (r *rights) check(ctx context.Context, right string, ask func(context.Context) error) error {
	known, _ := r.granted.Load(right)
	if at, ok := known.(time.Time); ok && time.Since(at) < rightMemory {
		return nil
	}
	answer := r.asking.DoChan(right, func() (any, error) {
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), rightTimeout, errors.New("no answer"))
		defer cancel()
		err := ask(ctx)
		if err == nil {
			r.granted.Store(right, time.Now())
		}
		return nil, err
	})
	select {
	case result := <-answer:
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
	}
}
