package ibmmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

const (
	// maxUnit bounds a unit of work, which holds the queue manager's log and locks.
	maxUnit = 200

	// A waiting get cannot be interrupted, so these bound how long Close takes.
	firstWait   = 50 * time.Millisecond
	longestWait = time.Second
)

// source takes one batch at a time, as one unit of work on a connection of its own.
type source struct {
	from    *address
	onClose func()
	closing atomic.Bool

	calling sync.Mutex // held through every use of the three below
	conn    *mqi.Conn
	queue   *mqi.Queue
	buffer  mqi.Buffer

	// Only Receive uses these.
	fetching chan fetched          // not nil while a fetch runs; it outlives a cancelled Receive
	ready    []connectors.Delivery // fetched, and not yet received

	committed chan struct{} // has a value while the next batch may be fetched

	mu      sync.Mutex
	held    []mqi.Selector // the unit of work's messages
	settled int            // how many of those
}

type fetched struct {
	deliveries []connectors.Delivery
	err        error
}

func newSource(from *address, conn *mqi.Conn, queue *mqi.Queue) *source {
	s := &source{from: from, conn: conn, queue: queue, committed: make(chan struct{}, 1), onClose: func() {}}
	s.committed <- struct{}{}
	return s
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	if len(s.ready) == 0 {
		if err := s.refill(ctx, demand); err != nil {
			return nil, err
		}
	}
	n, size := 0, int64(0)
	for n == 0 || n < len(s.ready) && n < demand.Messages && size < demand.Bytes {
		size += int64(s.ready[n].Message.Size())
		n++
	}
	batch := s.ready[:n]
	if s.ready = s.ready[n:]; len(s.ready) == 0 {
		s.ready = nil
	}
	return batch, nil
}

func (s *source) refill(ctx context.Context, demand connectors.Demand) error {
	if s.fetching == nil {
		select {
		case <-s.committed:
		case <-ctx.Done():
			return ctx.Err()
		}
		done := make(chan fetched, 1)
		s.fetching = done
		go func() {
			deliveries, err := s.fetch(demand)
			done <- fetched{deliveries, queueError(s.from, "+get on it", err)}
		}()
	}
	select {
	case f := <-s.fetching:
		s.fetching, s.ready = nil, f.deliveries
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fetch waits for one message, and adds those that are at hand.
func (s *source) fetch(demand connectors.Demand) (deliveries []connectors.Delivery, err error) {
	s.calling.Lock()
	defer s.calling.Unlock()
	var held []mqi.Selector
	for wait, size := firstWait, int64(0); len(held) == 0 || len(held) < min(demand.Messages, maxUnit) && size < demand.Bytes; {
		if s.closing.Load() {
			return nil, context.Canceled
		}
		m, err := s.queue.Get(&s.buffer, mqi.Take, mqi.Selector{}, wait)
		reason := mqi.ReasonOf(err)
		if len(held) > 0 && (reason == mqi.NoMessage || reason == mqi.SyncpointLimitReached || reason == mqi.DataLengthError) {
			break
		}
		switch {
		case reason == mqi.NoMessage:
			wait = min(2*wait, longestWait)
			s.buffer.Shrink()
		case err != nil:
			return nil, err
		default:
			d := decode(s.from, &m.Descriptor, m.Data, time.Now())
			deliveries, held = append(deliveries, d), append(held, m.Selector())
			wait, size = 0, size+int64(d.Message.Size())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = held
	return deliveries, nil
}

// Settle commits once the whole batch is settled: MQ cannot commit part of one.
func (s *source) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	unsettled := len(s.held) - s.settled
	switch {
	case n > unsettled:
		s.mu.Unlock()
		return fmt.Errorf("cannot settle %d messages of %d", n, unsettled)
	case n < unsettled || n == 0:
		s.settled += n
		s.mu.Unlock()
		return nil
	}
	s.held, s.settled = nil, 0
	s.mu.Unlock()

	s.calling.Lock() // here, so that Close cannot back out first
	return awaitDone(ctx, func() error {
		defer s.calling.Unlock()
		if err := s.conn.Commit(); err != nil {
			return fmt.Errorf("queue %s: %w", s.from, err)
		}
		s.committed <- struct{}{}
		return nil
	})
}

func (s *source) unsettled() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held) - s.settled
}

func (s *source) Close(ctx context.Context) error {
	if s.closing.Swap(true) {
		return nil
	}
	return awaitDone(ctx, func() error {
		s.calling.Lock()
		defer s.calling.Unlock()
		defer s.onClose()
		defer s.conn.Disconnect()
		return s.commitSettled()
	})
}

// commitSettled removes the settled part of a batch, by giving all of it back and
// taking those messages again. What it cannot find again is delivered twice.
func (s *source) commitSettled() error {
	s.mu.Lock()
	settled := s.held[:s.settled]
	s.mu.Unlock()
	if len(settled) == 0 {
		return nil
	}
	if err := s.conn.Backout(); err != nil {
		return err
	}
	for _, selector := range settled {
		if !selector.Exact() {
			continue
		}
		if _, err := s.queue.Get(&s.buffer, mqi.Take, selector, 0); err != nil && mqi.ReasonOf(err) != mqi.NoMessage {
			return err
		}
	}
	return s.conn.Commit()
}
