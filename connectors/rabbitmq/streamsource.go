package rabbitmq

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// streamSource reads a stream from the bridge's position. Settle stores the position, so that
// is never ahead of what the destination has confirmed.
type streamSource struct {
	system  *system
	address *address
	memory  connectors.Budget

	// These belong to the goroutine that receives.
	reader   streamReader
	ahead    streamPosition // after the last message that was received
	unproved bool           // the stream was empty, so it may not be the one that was read before
	first    int64          // the stream's first offset, at firstAt or later
	firstAt  time.Time
	batch    []connectors.Delivery

	mu        sync.Mutex
	unsettled []streamPosition // after each message that was received
}

var _ connectors.Rechecker = (*streamSource)(nil)

func (s *system) openStream(ctx context.Context, a *address, memory connectors.Budget) (connectors.Source, error) {
	src := &streamSource{system: s, address: a, memory: memory}
	if err := src.begin(ctx); err != nil {
		return nil, err
	}
	if _, err := src.reader.read(ctx, streamBudget); err != nil {
		src.reader.close(ctx)
		return nil, err
	}
	return src, nil
}

// begin finds the position. Nothing may be unsettled.
func (s *streamSource) begin(ctx context.Context) error {
	queue := s.address.Queue
	v, err := s.system.streamStatus(ctx, s.address)
	if err != nil {
		return err
	}
	if v.Stream != v.saved.Stream || v.gaps != v.saved.gaps {
		if err := s.system.savePosition(ctx, queue, &v.streamPosition); err != nil {
			return err
		}
	}
	if v.saved.Version == 0 {
		s.system.env.Log.Info("reading a stream for the first time", "queue", queue, "offset", v.Next)
	} else if v.Stream != v.saved.Stream {
		s.system.env.Log.Warn("the stream no longer has the message that was read last, so it is read from its start", "queue", queue)
	}
	s.logGaps(v.saved.gaps, v.gaps)
	s.reader.close(ctx)
	s.reader = streamReader{system: s.system, queue: queue, memory: s.memory, next: v.oldest(), prefetch: firstStreamPrefetch}
	s.ahead, s.unproved = v.streamPosition, v.last == nil && v.Next > 0
	if v.last == nil {
		s.reader.next = firstMessage
	}
	return nil
}

func (s *streamSource) logGaps(before, after gaps) {
	log := s.system.env.Log.With("queue", s.address.Queue)
	if lost := after.Lost - before.Lost; lost > 0 {
		log.Error("the stream's retention has removed messages that the bridge had not read", "at_most", lost)
	}
	if before.Unreadable == 0 && after.Unreadable > 0 {
		log.Warn("the stream has offsets that AMQP 0-9-1 cannot read: consumers' stored offsets, or compressed batches, which do not cross")
	}
}

func (s *streamSource) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	clear(s.batch)
	s.batch = s.batch[:0]
	for bytes := int64(0); len(s.batch) == 0 || len(s.batch) < demand.Messages && bytes < demand.Bytes; {
		a, err := s.reader.read(ctx, max(demand.WindowBytes, streamBudget))
		switch {
		case len(s.batch) > 0 && (a == nil || !s.reader.hasRoom()):
			return s.batch, nil // the next call meets any error again
		case err != nil:
		case a == nil:
			err = s.reader.await(ctx)
		case s.unproved:
			err = s.begin(ctx)
		default:
			bytes += int64(a.size)
			err = s.take(ctx, a)
		}
		if err != nil && len(s.batch) == 0 {
			return nil, err
		} else if err != nil {
			break
		}
	}
	return s.batch, nil
}

// take adds a message to the batch, unless it has been carried already. With an error it changes nothing.
func (s *streamSource) take(ctx context.Context, a *arrival) error {
	if err := s.reader.load(ctx); err != nil {
		return err
	}
	e, err := s.reader.cursor.decode(a)
	if err == nil && e.offset > s.ahead.oldest() {
		err = s.explainGap(ctx, e.offset, a.at)
	}
	if err != nil {
		return err
	}
	e.Reserved = a.reserved
	s.reader.skip(&e)
	if e.offset < s.ahead.oldest() {
		s.memory.Release(e.Reserved)
		return nil
	}
	s.ahead.pass(&e)
	m := e.Message
	m.Native.Set(offsetPrefix+s.ahead.Stream, message.Int64(e.offset))
	m.Arrival = append(slices.Clip(m.Arrival), message.Field{Name: fieldStream, Value: message.String(s.ahead.Stream)})
	if s.address.Start != "" {
		e.Identity = s.ahead.Stream + "-" + strconv.Itoa(s.ahead.Turn) + "-" + strconv.FormatInt(e.offset, 10)
	}
	s.batch = append(s.batch, e.Delivery)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled = append(s.unsettled, s.ahead)
	return nil
}

// explainGap counts and logs the offsets that the broker skipped before it delivered offset.
func (s *streamSource) explainGap(ctx context.Context, offset int64, arrived time.Time) error {
	if s.firstAt.Before(arrived) {
		asked := time.Now()
		first, err := s.system.firstOffset(ctx, s.address.Queue)
		if err != nil {
			return err
		}
		s.first, s.firstAt = first, asked
	}
	before := s.ahead.gaps
	s.ahead.miss(offset, s.first)
	s.logGaps(before, s.ahead.gaps)
	return nil
}

func (s *streamSource) Settle(ctx context.Context, n int) error {
	if n == 0 {
		return nil
	}
	s.mu.Lock()
	if received := len(s.unsettled); n > received {
		s.mu.Unlock()
		return fmt.Errorf("cannot settle %d messages of stream %q, with only %d received", n, s.address.Queue, received)
	}
	settled := s.unsettled[n-1]
	s.unsettled = s.unsettled[n:]
	s.mu.Unlock()
	return s.system.savePosition(ctx, s.address.Queue, &settled)
}

func (s *streamSource) Spill() { s.reader.spill() }

func (*streamSource) RedeliversFreely() bool { return true }

func (s *streamSource) Recheck(ctx context.Context) error { return s.system.rebind(ctx, s.address) }

func (s *streamSource) Close(ctx context.Context) error {
	s.reader.close(ctx)
	return nil
}
