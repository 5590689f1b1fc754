package ibmmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

	// longestUnit is how long a unit of work stays open while its destination is down. An
	// open one keeps the log from being reused, until the queue manager rolls it back.
	longestUnit = time.Minute
)

// source takes one batch at a time, as one unit of work on a connection of its own.
type source struct {
	system    *system
	from      *address
	confirm   bool          // SourceOptions.ConfirmSettle
	threshold int32         // the queue's BOTHRESH; 0 for none
	unitLimit time.Duration // 0 for none
	budget    connectors.Budget
	closing   atomic.Bool

	calling sync.Mutex // held through every use of the four below
	conn    *mqi.Conn
	queue   *mqi.Queue
	buffer  mqi.Buffer
	overdue *time.Timer // backs out the unit of work

	// Only Receive uses these.
	fetching chan fetched          // not nil while a fetch runs; it outlives a cancelled Receive
	ready    []connectors.Delivery // fetched, and not yet received

	committed chan struct{} // has a value while the next batch may be fetched

	mu        sync.Mutex
	held      []mqi.Selector // the batch's messages that are still on the queue
	settled   int            // how many of those
	backedOut bool           // no unit of work holds them; changed only with calling held too
	claimLost bool           // they were backed out, and others can take them, or they cannot be found again
}

type fetched struct {
	deliveries []connectors.Delivery
	err        error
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
	s.ready = s.ready[n:]
	if len(s.ready) == 0 {
		s.ready = nil // or an idle source would keep its last batch in memory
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
	var reserved int64 // for the next message
	s.buffer.MayGrow = func(length int) bool {
		lacking := max(int64(length)-reserved, 0)
		granted := s.budget.TryReserve(lacking) || len(held) == 0 && s.awaitRoom(lacking)
		if granted {
			reserved += lacking
		}
		return granted
	}
	defer func() {
		s.buffer.MayGrow = nil
		s.budget.Release(reserved)
	}()
	for wait, size := firstWait, int64(0); len(held) == 0 || len(held) < min(demand.Messages, maxUnit) && size < demand.Bytes; {
		if s.closing.Load() {
			return nil, context.Canceled
		}
		m, err := s.queue.Get(&s.buffer, mqi.Take, mqi.Selector{}, wait)
		reason := mqi.ReasonOf(err)
		noRoom := errors.Is(err, mqi.ErrNoRoom)
		if len(held) > 0 && (noRoom || reason == mqi.NoMessage || reason == mqi.SyncpointLimitReached || reason == mqi.DataLengthError) {
			break
		}
		switch {
		case noRoom:
		case reason == mqi.NoMessage:
			s.budget.Release(reserved)
			wait, reserved = min(2*wait, longestWait), 0
			s.buffer.Shrink()
		case err != nil:
			return nil, err
		default:
			d := decode(s.from, &m.Descriptor, m.Data, time.Now())
			d.NearLimit, d.Reserved, reserved = s.nearThreshold(m.BackoutCount), reserved, 0
			deliveries, held = append(deliveries, d), append(held, m.Selector())
			wait, size = 0, size+int64(d.Message.Size())
		}
	}
	if s.unitLimit > 0 {
		s.overdue = time.AfterFunc(s.unitLimit, s.backOutOverdue)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.backedOut, s.claimLost = held, false, false
	return deliveries, nil
}

// awaitRoom gives up after a while, so that fetch notices a Close. Its place in line is kept.
func (s *source) awaitRoom(bytes int64) bool {
	ctx, cancel := context.WithTimeout(context.Background(), longestWait)
	defer cancel()
	return s.budget.Reserve(ctx, bytes) == nil
}

// nearThreshold returns a Delivery's NearLimit. The queue manager ignores BOTHRESH, but a
// JMS reader takes a message that has reached it for poison.
func (s *source) nearThreshold(backouts int32) string {
	if s.threshold <= 0 || backouts == 0 || backouts+1 < s.threshold {
		return ""
	}
	return fmt.Sprintf("its BackoutCount is %d, and the queue's BOTHRESH is %d", backouts, s.threshold)
}

// backOutOverdue leaves the batch on the queue until it is settled.
func (s *source) backOutOverdue() {
	s.calling.Lock()
	defer s.calling.Unlock()
	if s.overdue == nil {
		return
	}
	_ = s.backOut() // a broken connection shows in Settle
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claimLost = s.from.Shared || slices.ContainsFunc(s.held, func(m mqi.Selector) bool { return !m.Exact() })
}

// Recheck has the bridge drop its copy of a batch that it can no longer be sure to remove.
func (s *source) Recheck(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claimLost && s.settled < len(s.held) {
		return connectors.Mark(connectors.ErrBusy, "queue %s: the messages that waited for %v were given back to its readers", s.from, s.unitLimit)
	}
	return nil
}

// backOut is called with calling held.
func (s *source) backOut() error {
	if s.backedOut {
		return nil
	}
	err := s.conn.Backout()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backedOut = true // even if that is in doubt: a commit must not pass for their removal
	return err
}

// Settle waits for the whole batch unless it must confirm, since MQ cannot commit part of one.
func (s *source) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	unsettled := len(s.held) - s.settled
	if n > unsettled {
		s.mu.Unlock()
		return fmt.Errorf("cannot settle %d messages of %d", n, unsettled)
	}
	s.settled += n
	s.mu.Unlock()
	if n == 0 || n < unsettled && !s.confirm {
		return nil
	}
	return awaitDone(ctx, func() error {
		s.calling.Lock()
		defer s.calling.Unlock()
		if err := s.commitSettled(); err != nil {
			return fmt.Errorf("queue %s: %w", s.from, err)
		}
		if n == unsettled {
			s.committed <- struct{}{}
		}
		return nil
	})
}

// unsettled counts the messages that the queue's depth leaves out.
func (s *source) unsettled() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backedOut {
		return 0
	}
	return len(s.held) - s.settled
}

func (s *source) Close(ctx context.Context) error {
	if s.closing.Swap(true) {
		return nil
	}
	return awaitDone(ctx, func() error {
		s.calling.Lock()
		defer s.calling.Unlock()
		defer s.system.forget(s)
		defer s.conn.Disconnect()
		return s.commitSettled()
	})
}

// commitSettled removes the settled messages from the queue. It is called with calling held.
func (s *source) commitSettled() error {
	if s.overdue != nil {
		s.overdue.Stop()
		s.overdue = nil
	}
	s.mu.Lock()
	settled, whole := s.held[:s.settled], s.settled == len(s.held)
	s.held, s.settled = s.held[s.settled:], 0
	s.mu.Unlock()
	if len(settled) == 0 {
		return nil
	}
	if !whole || s.backedOut {
		if err := s.takeAgain(settled); err != nil {
			return err
		}
	}
	return s.conn.Commit()
}

// takeAgain leaves just these messages in the unit of work. One that it cannot find again
// has expired, or may be delivered twice.
func (s *source) takeAgain(messages []mqi.Selector) error {
	if err := s.backOut(); err != nil {
		return err
	}
	for _, selector := range messages {
		found := false
		if selector.Exact() {
			_, err := s.queue.Get(&s.buffer, mqi.Take, selector, 0)
			if err != nil && mqi.ReasonOf(err) != mqi.NoMessage {
				return err
			}
			found = err == nil
		}
		if !found && s.confirm {
			return errors.New("a message that was to be settled is no longer there")
		}
	}
	return nil
}
