package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// RabbitMQ takes a minute to fail a look-up of a classic queue whose node is down.
const (
	lookUpTimeout     = 5 * time.Second
	lookUpTimeoutDown = 200 * time.Millisecond // for a queue whose last look-up timed out
)

// watchDown takes a queue to be down until the broker answers otherwise. While the broker is
// still working on that look-up, others fail at once.
func (s *system) watchDown(queue string, answer <-chan error) {
	s.down.Store(queue, time.Duration(0))
	go func() {
		if errors.Is(classify(<-answer), connectors.ErrUnavailable) {
			s.down.Store(queue, lookUpTimeoutDown)
		} else {
			s.down.Delete(queue)
		}
	}()
}

// lookUp counts a queue's ready messages and its consumers. It fails with ErrUnavailable
// if the broker answers and the queue does not.
func (s *system) lookUp(ctx context.Context, queue string) (amqp.Queue, error) {
	timeout := lookUpTimeout
	if shorter, down := s.down.Load(queue); down {
		timeout, _ = shorter.(time.Duration)
	}
	if timeout == 0 {
		return amqp.Queue{}, queueDown(queue)
	}
	var state amqp.Queue
	err := s.control.runIsolated(ctx, func(ch *wire.Channel) error {
		answer := make(chan error, 1)
		go func() { answer <- ch.Call(s.alive, declarePassive(queue, &state)) }()
		for {
			select {
			case err := <-answer:
				s.down.Delete(queue)
				return err
			case <-ctx.Done():
				return noAnswer(ctx)
			case <-time.After(timeout):
			}
			if responds(ctx, ch.Conn()) && len(answer) == 0 {
				s.watchDown(queue, answer)
				return queueDown(queue)
			}
		}
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
}

func declarePassive(queue string, state *amqp.Queue) func(*amqp.Channel) error {
	return func(ch *amqp.Channel) (err error) {
		*state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}
}

func queueDown(queue string) error {
	return connectors.Mark(connectors.ErrUnavailable, "queue %q is unreachable: RabbitMQ answers but the queue does not, so its node may be down", queue)
}

func (s *system) lookUpExchange(ctx context.Context, exchange string) error {
	return s.request(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(exchange, amqp.ExchangeTopic, false, false, false, false, nil)
	})
}

// isHidden reports whether a look-up failed only because the login may not look at the queue or exchange.
func isHidden(lookUpErr error) bool {
	return refusal(lookUpErr) == amqp.AccessRefused || refusal(lookUpErr) == amqp.ResourceLocked
}
