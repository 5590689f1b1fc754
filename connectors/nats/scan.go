package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// Scan reads the stream by sequence number, which no consumer notices.
func (s *system) Scan(ctx context.Context, at connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := addressOf(at)
	if a.isPlain() {
		return connectors.Mark(errors.ErrUnsupported, "%s is a core subject, which stores nothing", a.Subject)
	}
	l, err := s.link(ctx, laneRead)
	if err != nil {
		return err
	}
	stream, err := l.streamOf(ctx, a)
	if err != nil {
		return err
	}
	c, err := s.positionIn(ctx, l, stream, a)
	if err != nil {
		return err
	}
	name, filter, next := stream.Config.Name, filterIn(&stream.Config, a), firstUnsettled(stream, c)
	reader := decoder{from: a, stored: true}
	for next <= stream.State.LastSeq {
		m, err := l.get(ctx, name, next, filter)
		if m == nil || m.Sequence > stream.State.LastSeq {
			return err
		}
		next = m.Sequence + 1
		var parts []uint64
		if a.role == roleDead {
			if m, parts, err = l.joinParts(ctx, name, m, m.header()); err != nil {
				return err
			}
		}
		d := reader.decode(m.Subject, "", m.header(), m.Data)
		d.Identity = identity(m.Sequence, m.Time.UnixNano())
		verdict, err := visit(d)
		if err == nil && verdict&connectors.Remove != 0 {
			for _, sequence := range append([]uint64{m.Sequence}, parts...) {
				err = errors.Join(err, l.remove(ctx, name, sequence))
			}
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

// positionIn returns the consumer that says what is left of a stream with a history, or nil.
func (s *system) positionIn(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address) (*jetstream.ConsumerInfo, error) {
	name := s.positionName(a)
	if name == "" || stream.Config.Retention == jetstream.WorkQueuePolicy {
		return nil, nil
	}
	return l.consumer(ctx, stream.Config.Name, name)
}

// positionName returns the name of the consumer that an address implies, or "".
func (s *system) positionName(a *address) string {
	if a.Consumer == "" && a.Start != "" {
		return s.ownConsumer(a, false)
	}
	return a.Consumer
}

func firstUnsettled(stream *jetstream.StreamInfo, c *jetstream.ConsumerInfo) uint64 {
	switch first := max(stream.State.FirstSeq, 1); {
	case c == nil:
		return first
	case c.NumAckPending == 0:
		return max(first, c.Delivered.Stream+1)
	default:
		return max(first, c.AckFloor.Stream+1)
	}
}
