package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
)

// A batch of dead letters has at most so many, and stops at the one that reaches so many bytes.
const scanMessages, scanBytes = 256, 4 << 20

func (s *system) Scan(ctx context.Context, at connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	return s.scanAll(ctx, addressOf(at), 1, connectors.OneByOne(visit))
}

func (s *system) ScanBatches(ctx context.Context, at connectors.Address, visit connectors.BatchVisitor) error {
	return s.scanAll(ctx, addressOf(at), scanMessages, visit)
}

// scanAll reads the stream by sequence number, which no consumer notices. Dead letters under
// the former subject come first.
func (s *system) scanAll(ctx context.Context, a *address, most int, visit connectors.BatchVisitor) error {
	if a.role != roleDead || a.former == nil {
		return s.scan(ctx, a, most, visit)
	}
	stopped := false
	formerErr := s.scan(ctx, a.former, most, func(batch []connectors.Delivery, verdicts []connectors.Verdict) error {
		err := visit(batch, verdicts)
		stopped = err != nil || connectors.Stops(verdicts)
		return err
	})
	if stopped || formerErr != nil && !errors.Is(formerErr, connectors.ErrNoQueue) {
		return formerErr
	}
	err := s.scan(ctx, a, most, visit)
	if errors.Is(err, connectors.ErrNoQueue) {
		return formerErr
	}
	return err
}

func (s *system) scan(ctx context.Context, a *address, most int, visit connectors.BatchVisitor) error {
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
	r := scanner{from: a, next: firstUnsettled(stream, c), decoder: decoder{from: a, stored: true}}
	r.readAhead = readAhead{link: l, stream: stream.Config.Name, filter: filterIn(&stream.Config, a), last: stream.State.LastSeq}
	largest := max(min(uint64(l.conn.MaxPayload()), stream.State.Bytes), 1)
	r.most = int(min(readAheadBytes/largest, readAheadMessages))
	for width := 1; ; width = min(2*width, most) {
		batch, sequences, err := r.nextBatch(ctx, width)
		if len(batch) == 0 || err != nil {
			return err
		}
		verdicts := make([]connectors.Verdict, len(batch))
		err = visit(batch, verdicts)
		var removed []uint64
		for i, verdict := range verdicts {
			if verdict&connectors.Remove != 0 {
				removed = append(removed, sequences[i]...)
			}
		}
		if err := errors.Join(err, l.remove(ctx, r.stream, removed...)); err != nil || connectors.Stops(verdicts) {
			return err
		}
	}
}

type scanner struct {
	readAhead
	from    *address
	next    uint64
	decoder decoder
	origins origins
}

// nextBatch also returns each message's sequence number, and those of its parts. It reads no dead letter
// beyond the batch: a letter is acted on, and another process may have replayed it meanwhile.
func (r *scanner) nextBatch(ctx context.Context, most int) (batch []connectors.Delivery, sequences [][]uint64, _ error) {
	dead := r.from.role == roleDead
	for bytes := 0; r.next <= r.last && len(batch) < most && bytes < scanBytes; {
		if dead {
			r.width = min(r.width, most-len(batch))
		}
		m, err := r.get(ctx, r.next)
		if err != nil {
			return nil, nil, err
		}
		if m == nil || m.Sequence > r.last {
			r.next = r.last + 1
			break
		}
		r.next = m.Sequence + 1
		var parts []uint64
		if dead {
			if m, parts, err = r.link.joinParts(ctx, r.stream, m); err != nil {
				return nil, nil, err
			}
		}
		d := r.decoder.decode(m.Subject, "", m.Header, m.Data)
		d.Identity = identity(m.Sequence, m.Time.UnixNano())
		if err := r.origins.label(ctx, r.link, r.from, &d); err != nil {
			return nil, nil, err
		}
		batch, sequences, bytes = append(batch, d), append(sequences, append([]uint64{m.Sequence}, parts...)), bytes+len(m.Data)
	}
	if dead {
		r.held = nil
	}
	return batch, sequences, nil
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
