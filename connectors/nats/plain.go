package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// What a plain subscription may hold. Nothing can slow its senders, so it drops the rest.
const (
	plainMessages = 64 << 10
	plainBytes    = 32 << 20
)

// plainSource reads a subject that stores nothing.
type plainSource struct {
	buffer
	link *link
	sub  *nats.Subscription

	// replies is false where a reply subject is where the sender awaits a stream's acknowledgment.
	replies bool

	// Guarded by buffer.mu.
	bytes    int
	dropped  int
	warnedAt time.Time
}

func (s *system) subscribe(ctx context.Context, l *link, a *address, group string, replies bool) (_ connectors.Source, err error) {
	src := &plainSource{link: l, replies: replies}
	src.init(l, decoder{from: a})
	if src.sub, err = l.subscribe(ctx, a.Subject, group, src.onMessage); err != nil {
		src.fail(err)
		return nil, err
	}
	return src, nil
}

func (src *plainSource) onMessage(m *nats.Msg) {
	src.mu.Lock()
	defer src.mu.Unlock()
	if len(src.ready.items) < plainMessages && src.bytes < plainBytes {
		src.ready.push(m)
		src.bytes += m.Size()
		src.arrived.raise()
		return
	}
	if src.dropped++; time.Since(src.warnedAt) > 10*time.Second {
		src.link.log.Warn("a plain subject brings more than the pipe carries, so messages are lost",
			"subject", src.decoder.from.Subject, "lost", src.dropped)
		src.warnedAt = time.Now()
	}
}

func (src *plainSource) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	taken, err := src.take(ctx, demand)
	if err != nil {
		return nil, err
	}
	src.deliveries = src.deliveries[:0]
	bytes := 0
	for _, m := range taken {
		bytes += m.Size()
		reply := m.Reply
		if !src.replies {
			reply = ""
		}
		src.deliveries = append(src.deliveries, src.decoder.decode(m.Subject, reply, m.Header, m.Data))
	}
	src.mu.Lock()
	src.bytes -= bytes
	src.mu.Unlock()
	return src.deliveries, nil
}

func (src *plainSource) Settle(context.Context, int) error { return context.Cause(src.life) }

func (src *plainSource) Close(ctx context.Context) error {
	src.fail(errSourceClosed)
	return within(ctx, func() error {
		if src.sub.Unsubscribe() != nil {
			return nil //nolint:nilerr // the subscription has gone with its connection
		}
		return src.link.flush(ctx)
	})
}
