package nats

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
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

func (s signal) raise() { wait.Signal(s) }

// receiver is the part of Receive that both kinds of source share.
type receiver struct {
	life    context.Context // its cause is the Source's error
	fail    context.CancelCauseFunc
	arrived signal

	// Only Receive uses these.
	decoder    decoder
	taken      []*nats.Msg
	deliveries []connectors.Delivery
}

// take resets deliveries and taken, and waits until pop has put messages into taken.
func (r *receiver) take(ctx context.Context, pop func(taken []*nats.Msg) []*nats.Msg) error {
	clear(r.deliveries)
	clear(r.taken)
	r.deliveries = r.deliveries[:0]
	for r.life.Err() == nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.taken = pop(r.taken[:0])
		if len(r.taken) > 0 {
			return nil
		}
		select {
		case <-r.arrived:
		case <-r.life.Done():
		case <-ctx.Done():
		}
	}
	return context.Cause(r.life)
}

// allowed returns how many of the first messages one Receive may return.
func allowed(messages []*nats.Msg, demand connectors.Demand) (n int) {
	for bytes := int64(0); n < len(messages) && (n == 0 || n < demand.Messages && bytes < demand.Bytes); n++ {
		bytes += int64(messages[n].Size())
	}
	return n
}
