package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
)

// Scan reads the stream by sequence number, which no consumer notices. Dead letters under
// the former subject come first.
func (s *system) Scan(ctx context.Context, at connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := addressOf(at)
	if a.role != roleDead || a.former == nil {
		return s.scan(ctx, a, visit)
	}
	stopped := false
	formerErr := s.scan(ctx, a.former, func(d connectors.Delivery) (connectors.Verdict, error) {
		verdict, err := visit(d)
		stopped = err != nil || verdict&connectors.Stop != 0
		return verdict, err
	})
	if stopped || formerErr != nil && !errors.Is(formerErr, connectors.ErrNoQueue) {
		return formerErr
	}
	err := s.scan(ctx, a, visit)
	if errors.Is(err, connectors.ErrNoQueue) {
		return formerErr
	}
	return err
}

func (s *system) scan(ctx context.Context, a *address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	if a.isPlain() {
		return connectors.Mark(errors.ErrUnsupported, "%s is a core subject, which stores nothing", a.Subject)
	}
	l, err := s.link(ctx, readConn)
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
	name, next := stream.Config.Name, firstUnsettled(stream, c)
	ahead := readAhead{link: l, stream: name, filter: filterIn(&stream.Config, a), last: stream.State.LastSeq, most: 1}
	if a.role != roleDead { // a dead letter is acted on, and another process may have replayed it meanwhile
		largest := max(min(uint64(l.conn.MaxPayload()), stream.State.Bytes), 1)
		ahead.most = int(min(readAheadBytes/largest, readAheadMessages))
	}
	reader, known := decoder{from: a, stored: true}, origins{}
	for next <= stream.State.LastSeq {
		m, err := ahead.get(ctx, next)
		if m == nil || m.Sequence > stream.State.LastSeq {
			return err
		}
		next = m.Sequence + 1
		var parts []uint64
		if a.role == roleDead {
			if m, parts, err = l.joinParts(ctx, name, m); err != nil {
				return err
			}
		}
		d := reader.decode(m.Subject, "", m.Header, m.Data)
		d.Identity = identity(m.Sequence, m.Time.UnixNano())
		if err := known.label(ctx, l, a, &d); err != nil {
			return err
		}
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

// The answers must stay under the 64 MiB that a server holds for a client before it drops the connection.
const readAheadMessages, readAheadBytes = 32, 32 << 20

// readAhead asks for several sequence numbers at once, so that a scan does not cost a round trip for each message.
// It widens while they yield different messages, and narrows where the filter leaves gaps.
type readAhead struct {
	link           *link
	stream, filter string
	last           uint64
	most, width    int
	held           []*storedMessage
}

// get returns the first message from a sequence number on, or nil. Each call must ask for the number after the last answer's.
func (r *readAhead) get(ctx context.Context, from uint64) (*storedMessage, error) {
	if len(r.held) == 0 {
		if err := r.fill(ctx, from); err != nil || len(r.held) == 0 {
			return nil, err
		}
	}
	m := r.held[0]
	r.held[0], r.held = nil, r.held[1:]
	return m, nil
}

func (r *readAhead) fill(ctx context.Context, from uint64) error {
	answers := make([]*storedMessage, min(uint64(max(r.width, 1)), r.last-from+1))
	var group errgroup.Group
	for i := range answers {
		group.Go(func() (err error) {
			answers[i], err = r.link.get(ctx, r.stream, from+uint64(i), r.filter)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, m := range answers {
		if m != nil && m.Sequence >= from {
			r.held, from = append(r.held, m), m.Sequence+1
		}
	}
	r.width = min(2*len(r.held), r.most)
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
