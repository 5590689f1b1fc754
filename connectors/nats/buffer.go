package nats

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// fifo is a queue that lets go of its memory when it empties.
type fifo[T any] struct{ items []T }

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

// popInto moves the first n items to the end of dst.
func (q *fifo[T]) popInto(dst []T, n int) []T {
	dst = append(dst, q.items[:n]...)
	clear(q.items[:n])
	q.items = q.items[n:]
	if len(q.items) == 0 {
		q.items = nil
	}
	return dst
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// buffer holds what has arrived and Receive has not yet returned.
type buffer struct {
	life    context.Context // its cause is the Source's error
	fail    context.CancelCauseFunc
	arrived signal

	mu    sync.Mutex
	ready fifo[*nats.Msg]

	// Only Receive uses these.
	decoder    decoder
	taken      []*nats.Msg
	deliveries []connectors.Delivery
}

func (b *buffer) init(l *link, d decoder) {
	b.life, b.fail = context.WithCancelCause(l.life)
	b.arrived, b.decoder = newSignal(), d
}

// take waits for messages, and returns those that the demand allows.
func (b *buffer) take(ctx context.Context, demand connectors.Demand) ([]*nats.Msg, error) {
	clear(b.deliveries)
	clear(b.taken)
	err := await(ctx, b.life, b.arrived, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.taken = b.ready.popInto(b.taken[:0], allowed(b.ready.items, demand))
		return len(b.taken) > 0
	})
	return b.taken, err
}

// allowed returns how many of the first messages one Receive may return.
func allowed(messages []*nats.Msg, demand connectors.Demand) (n int) {
	for bytes := int64(0); n < len(messages) && (n == 0 || n < demand.Messages && bytes < demand.Bytes); n++ {
		bytes += int64(messages[n].Size())
	}
	return n
}

// await calls try until it succeeds, once at first and then at each signal. It fails if
// either context ends.
func await(ctx, life context.Context, again signal, try func() bool) error {
	for life.Err() == nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if try() {
			return nil
		}
		select {
		case <-again:
		case <-life.Done():
		case <-ctx.Done():
		}
	}
	return context.Cause(life)
}
