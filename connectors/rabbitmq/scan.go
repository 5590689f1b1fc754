package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

type visitor = func(connectors.Delivery) (connectors.Verdict, error)

// Scan holds each message until the end, when a classic queue puts them all back in
// their places. Any other type would count that against its delivery limit.
func (s *system) Scan(ctx context.Context, at connectors.Address, visit visitor) error {
	a, err := queueAt(at)
	if err != nil {
		return err
	}
	kind, err := s.queueType(ctx, a.Queue)
	if err != nil {
		return err
	}
	if kind != classic && (kind == stream || !a.deadLetters) {
		return connectors.Mark(errors.ErrUnsupported,
			"%q is not a classic queue, and looking at a quorum queue's messages would use up their delivery limit", a.Queue)
	}
	state, err := s.lookUp(ctx, a.Queue)
	if err != nil {
		return err
	}
	g, err := s.openGetter(ctx, a.Queue, state.Messages)
	if err != nil {
		return err
	}
	if kind == classic {
		err = g.browse(ctx, visit)
	} else {
		err = s.rotate(ctx, g, a, visit)
	}
	return cmp.Or(err, g.channel.Close(ctx))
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
func (s *system) rotate(ctx context.Context, g *getter, a *address, visit visitor) error {
	back := &sink{system: s, acceptedBody: safeBody}
	defer func() { _ = back.Close(ctx) }()
	if err := back.Probe(ctx, a); err != nil {
		return err
	}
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
	left      int
	answers   chan wire.Content // with no tag if the queue is empty
	ended     chan struct{}
	converter converter
}

func (s *system) openGetter(ctx context.Context, queue string, messages int) (g *getter, err error) {
	g = &getter{queue: queue, left: messages, answers: make(chan wire.Content, 1), ended: make(chan struct{}, 1)}
	g.channel, err = s.reading.channel(ctx, wire.Handler{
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
	g.left--
	if err := g.channel.Get(g.queue); err != nil {
		return d, 0, classify(err)
	}
	select {
	case content := <-g.answers:
		if content.Tag != 0 {
			d = g.converter.delivery(&content, time.Now())
		}
		return d, content.Tag, nil
	case <-g.ended:
		return d, 0, classify(g.channel.Err())
	case <-ctx.Done():
		return d, 0, fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
	}
}
