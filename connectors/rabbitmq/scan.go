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
	if kind != classic {
		return notBrowsable(a.Queue)
	}
	state, err := s.lookUp(ctx, a.Queue)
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

// rotate moves each message that stays to the back of its queue, which leaves them in
// order once all have gone round. It is fit only for messages that the bridge wrote.
func (s *system) rotate(ctx context.Context, on *pool, queue string, visit visitor) error {
	a, back := &address{Queue: queue}, s.newSink(nil)
	defer func() { _ = back.Close(ctx) }()
	if err := back.Probe(ctx, a); err != nil {
		return err
	}
	g, err := openGetter(ctx, on, queue, connectors.Unknown) // a look-up gives 0 for a quorum queue that is slow to answer
	if err != nil {
		return err
	}
	return cmp.Or(g.rotate(ctx, back, a, visit), g.channel.Close(ctx))
}

func (g *getter) rotate(ctx context.Context, back *sink, a *address, visit visitor) error {
	var visitErr error
	for stopped := false; ; {
		d, tag, err := g.next(ctx)
		if tag == 0 {
			return cmp.Or(visitErr, err)
		}
		unchanged, verdict := d.Message.Clone(), connectors.Keep
		if !stopped {
			verdict, visitErr = visit(d)
			stopped = visitErr != nil || verdict&connectors.Stop != 0
		}
		if visitErr != nil || verdict&connectors.Remove == 0 {
			if err := connectors.SendOne(ctx, back, connectors.Outgoing{To: a, Message: &unchanged}); err != nil {
				return err
			}
		}
		if err := g.channel.Ack(tag, false); err != nil {
			return err
		}
	}
}

// getter takes messages one by one without becoming a consumer.
type getter struct {
	channel   *wire.Channel
	queue     string
	left      int               // connectors.Unknown to go by the count that comes with the first message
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
		if g.left == connectors.Unknown {
			g.left = int(content.Remaining)
		} else {
			g.left--
		}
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
