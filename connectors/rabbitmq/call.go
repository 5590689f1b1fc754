package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// maxCalls keeps a thousand starting pipes from opening a channel each at once.
const maxCalls = 32

// call runs f on a channel of its own, since any refusal closes the channel.
func (s *system) call(ctx context.Context, f func(*amqp.Channel) error) error {
	return s.callOn(ctx, &s.reading, f)
}

func (s *system) callOn(ctx context.Context, p *pool, f func(*amqp.Channel) error) error {
	select {
	case s.calls <- struct{}{}:
		defer func() { <-s.calls }()
	case <-ctx.Done():
		return fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
	}
	return callOnce(ctx, p, wire.Handler{}, f)
}

func callOnce(ctx context.Context, p *pool, handler wire.Handler, f func(*amqp.Channel) error) error {
	ch, err := p.channel(ctx, handler)
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close(ctx) }() // f's outcome is known already
	return classify(ch.Call(ctx, f))
}

// lookUp counts a queue's ready messages and its consumers.
func (s *system) lookUp(ctx context.Context, queue string) (amqp.Queue, error) {
	var state amqp.Queue
	err := s.call(ctx, func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
}

func (s *system) lookUpExchange(ctx context.Context, exchange string) error {
	return s.call(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(exchange, amqp.ExchangeTopic, false, false, false, false, nil)
	})
}

// refusal returns the broker's code for closing a channel, or 0.
func refusal(err error) int {
	var r *wire.ChannelError
	if errors.As(err, &r) {
		return r.Code
	}
	return 0
}

func classify(err error) error {
	switch refusal(err) {
	case amqp.NotFound:
		if !strings.HasPrefix(err.Error(), "NOT_FOUND - no ") {
			// It exists, with its messages, on a node that is down. A refusal to publish there has this class too.
			return connectors.Mark(connectors.ErrFull, "%w", err)
		}
		return connectors.Mark(connectors.ErrNoQueue, "%w", err)
	case amqp.AccessRefused:
		return connectors.Mark(connectors.ErrDenied, "%w", err)
	case amqp.ResourceLocked:
		return connectors.Mark(connectors.ErrBusy, "%w", err)
	default:
		return err
	}
}
