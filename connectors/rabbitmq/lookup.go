package rabbitmq

import (
	"context"
	"errors"
	"sync"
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

// downQueues are the queues whose last look-up timed out.
type downQueues struct {
	mu      sync.Mutex
	pending map[string]bool // true while the broker is still working on that look-up
}

// timeout is 0 if the queue is known to be down.
func (d *downQueues) timeout(queue string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch pending, down := d.pending[queue]; {
	case pending:
		return 0
	case down:
		return lookUpTimeoutDown
	default:
		return lookUpTimeout
	}
}

func (d *downQueues) add(queue string, pending bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		d.pending = map[string]bool{}
	}
	d.pending[queue] = pending
}

func (d *downQueues) remove(queue string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.pending, queue)
}

// watch takes the queue to be down until the broker answers otherwise.
func (d *downQueues) watch(queue string, answer <-chan error) {
	d.add(queue, true)
	go func() {
		if errors.Is(classify(<-answer), connectors.ErrUnavailable) {
			d.add(queue, false)
		} else {
			d.remove(queue)
		}
	}()
}

// lookUp counts a queue's ready messages and its consumers. It fails with ErrUnavailable
// if the broker answers and the queue does not.
func (s *system) lookUp(ctx context.Context, queue string) (amqp.Queue, error) {
	timeout := s.down.timeout(queue)
	if timeout == 0 {
		return amqp.Queue{}, queueDown(queue)
	}
	var state amqp.Queue
	declare := func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}
	err := s.control.runIsolated(ctx, func(ch *wire.Channel) error {
		answer := make(chan error, 1)
		go func() { answer <- ch.Call(s.alive, declare) }()
		for {
			select {
			case err := <-answer:
				s.down.remove(queue)
				return err
			case <-ctx.Done():
				return noAnswer(ctx)
			case <-time.After(timeout):
			}
			if responds(ctx, ch.Conn()) && len(answer) == 0 {
				s.down.watch(queue, answer)
				return queueDown(queue)
			}
		}
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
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
