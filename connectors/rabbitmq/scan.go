package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

type visitor = func(connectors.Delivery) (connectors.Verdict, error)

func (s *system) Scan(ctx context.Context, at connectors.Address, visit visitor) error {
	a, err := queueAt(at)
	if err != nil {
		return err
	}
	if a.deadLetters != nil {
		return s.scanDeadLetters(ctx, a, visit)
	}
	kind, err := s.queueType(ctx, a.Queue)
	if err != nil {
		return err
	}
	if kind == stream {
		return s.scanStream(ctx, a.Queue, visit)
	}
	if kind != classic && !s.isLavinMQ(ctx) {
		return notBrowsable(a.Queue)
	}
	state, err := s.lookUp(ctx, a.Queue)
	if err == nil && kind != classic {
		err = s.checkLavinBrowsable(ctx, a.Queue)
	}
	if err != nil {
		return err
	}
	private := &pool{system: s, purpose: "browsing"}
	defer private.close(ctx)
	return browse(ctx, private, a.Queue, state.Messages, visit)
}

func notBrowsable(queue string) error {
	return connectors.Mark(errors.ErrUnsupported,
		"%q is not a classic queue, and looking at a quorum queue's messages would use up their delivery limit", queue)
}

// browse holds each message until the end, when a classic queue puts them all back in
// their places. Any other type would count that against its delivery limit.
func browse(ctx context.Context, on *pool, queue string, messages int, visit visitor) error {
	if messages == 0 {
		return nil
	}
	g, err := openGetter(ctx, on, queue, messages)
	if err != nil {
		return err
	}
	return cmp.Or(g.browse(ctx, visit), g.channel.Close(ctx))
}

func (g *getter) browse(ctx context.Context, visit visitor) error {
	for {
		d, tag, err := g.next(ctx)
		if tag == 0 {
			return err
		}
		verdict, err := visit(d)
		if err == nil && verdict&connectors.Remove != 0 {
			err = g.channel.Ack(tag, false)
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
}

// getter takes messages one by one without becoming a consumer.
type getter struct {
	channel   *wire.Channel
	queue     string
	left      int               // how many more to take
	remaining int               // how many the queue had left at the last one
	answers   chan wire.Content // with no tag if the queue is empty
	ended     chan struct{}
	converter converter
}

func openGetter(ctx context.Context, on *pool, queue string, messages int) (g *getter, err error) {
	g = &getter{queue: queue, left: messages, answers: make(chan wire.Content, 1), ended: make(chan struct{}, 1)}
	g.channel, err = on.channel(ctx, wire.Handler{
		Delivered: func(c wire.Content) { g.answers <- c },
		Empty:     func() { g.answers <- wire.Content{} },
		Ended:     func(error) { signal(g.ended) },
	})
	return g, err
}

// next returns the tag 0 at the end, and with an error.
func (g *getter) next(ctx context.Context) (d connectors.Delivery, tag uint64, err error) {
	if g.left == 0 {
		return d, 0, nil
	}
	if err := g.channel.Get(g.queue); err != nil {
		return d, 0, classify(err)
	}
	select {
	case content := <-g.answers:
		g.left, g.remaining = g.left-1, int(content.Remaining)
		if content.Tag != 0 {
			d = g.converter.delivery(&content, time.Now())
		}
		return d, content.Tag, nil
	case <-g.ended:
		return d, 0, classify(g.channel.Err())
	case <-ctx.Done():
		return d, 0, noAnswer(ctx)
	}
}
