package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// commitInterval is the least time between two commits, unless many messages are waiting for one.
const commitInterval = 200 * time.Millisecond

// commits is the part of a source that keeps the group's offsets close behind what is settled.
//
// They trail by one window at most, so that after a crash a destination still knows each message that comes again.
type commits struct {
	reader   string
	turn     chan struct{} // held during a commit
	copiedAt time.Time     // owned by whichever of OpenSource, Recheck and Close is running

	// Owned by whoever has the turn.
	transactor *transactor        // see commitFenced; nil after a failure
	inherited  map[int32]position // what the group held at the start, until the source's own commit has been seen

	// Guarded by source.mu.
	window      int64
	uncommitted int64 // messages
	committedAt time.Time
	timer       *time.Timer // starts the next commit; nil if none is due
	urgent      bool        // the timer has been brought forward
}

func (s *source) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	s.advance(n)
	mustWait, fault := s.confirm || s.uncommitted > s.window, s.fault
	if s.ended != nil {
		wait.Signal(s.news)
	}
	s.mu.Unlock()
	for failures := 0; mustWait; failures++ {
		err := s.commit(ctx, true)
		if err == nil || isFinal(err) || !wait.Sleep(ctx, backOff(failures)) {
			return err
		}
	}
	return fault
}

// isFinal tells a commit's failure from one that passes.
func isFinal(err error) bool {
	return connectors.Refused(err) && !errors.Is(err, connectors.ErrUnavailable) || errors.Is(err, errClosed)
}

// advance settles the oldest n messages, and all behind them that is no message. It needs s.mu.
func (s *source) advance(n int) {
	done := 0
	for ; done < len(s.steps) && (n > 0 || !s.steps[done].isMessage); done++ {
		step := &s.steps[done]
		step.cursor.settled.offset, step.cursor.settled.epoch = step.next, step.epoch
		if step.isMessage {
			n, s.uncommitted = n-1, s.uncommitted+1
		}
	}
	if done > 0 {
		s.steps = slices.Delete(s.steps, 0, done)
		if !s.confirm || s.uncommitted == 0 {
			s.scheduleCommit()
		}
	}
}

// scheduleCommit needs s.mu.
func (s *source) scheduleCommit() {
	if s.timer == nil {
		s.timer = time.AfterFunc(commitInterval-time.Since(s.committedAt), s.commitInBackground)
	}
	if !s.urgent && 3*s.uncommitted >= 2*s.window && s.timer.Stop() {
		s.urgent = true
		s.timer.Reset(0)
	}
}

func (s *source) commitInBackground() {
	err := s.commit(s.life, true)
	if err != nil && (isFinal(err) || !wait.Sleep(s.life, time.Second)) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer, s.urgent = nil, false
	if slices.ContainsFunc(s.cursors, func(c *cursor) bool { return c.committed != c.settled.offset }) {
		s.scheduleCommit()
	}
}

// commit stores what is settled, and either renews the claim on the partitions or gives it up.
func (s *source) commit(ctx context.Context, claim bool) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	err := s.fault
	s.mu.Unlock()
	if err == nil {
		err = s.commitSettled(ctx, claim)
	}
	switch {
	case isFinal(err):
		s.fail(err)
	case !claim: // before the next commit has its turn
		s.fail(errClosed)
	}
	return err
}

// checkClaim keeps a source that was frozen, or whose group has been moved, from putting an old offset over a newer.
func (s *source) checkClaim(ctx context.Context) error {
	found, err := s.system.fetchPositions(ctx, s.group, s.topic, committedOffsets, s.topic.numbers(s.address))
	for _, c := range s.cursors {
		at, committed := found[c.partition]
		if at.mark.Reader == s.reader {
			delete(s.inherited, c.partition)
			continue
		}
		if before, known := s.inherited[c.partition]; !committed || known && at == before || c.isLate(at) {
			continue
		}
		if !s.system.env.Replaceable { // no lease will keep the two from taking it from each other for ever
			s.system.ousted.Store(copyKey(s.group, s.topic, c.partition), true)
		}
		return connectors.Mark(connectors.ErrBusy, "someone else has set the offset of group %s in %s", s.group, s.topic.describe(c.partition))
	}
	return err
}

// isLate recognises the plain commit of a process that froze while it was seeding the group. Kafka cannot refuse
// that, so it is overwritten. A successor begins at this reader's offset, and an operator's reset has no mark.
func (c *cursor) isLate(at position) bool {
	return at.mark.Version != 0 && !at.mark.isOfAnother(c.source.topic) && at.offset < c.committed
}

func (s *source) commitSettled(ctx context.Context, claim bool) error {
	s.mu.Lock()
	positions, messages := s.settledPositions(claim), s.uncommitted
	s.mu.Unlock()
	if err := s.commitFenced(ctx, positions); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uncommitted, s.committedAt = s.uncommitted-messages, time.Now()
	for _, c := range s.cursors {
		c.committed = positions[c.partition].offset
	}
	return nil
}

// settledPositions needs s.mu, once the source is open.
func (s *source) settledPositions(claim bool) map[int32]position {
	positions := make(map[int32]position, len(s.cursors))
	for _, c := range s.cursors {
		at := c.settled
		if at.offset >= at.mark.Doubt {
			at.mark.Doubt = 0
		}
		if claim {
			at.mark.Instance, at.mark.Reader, at.mark.At = s.system.env.Instance, s.reader, time.Now().Unix()
		} else {
			at.mark = at.mark.unclaimed()
		}
		positions[c.partition] = at
	}
	return positions
}

// saveCopies writes those that have changed. Reading does not depend on them, so a failure is only logged.
func (s *source) saveCopies(ctx context.Context) {
	s.mu.Lock()
	positions, fault := s.settledPositions(true), s.fault
	s.mu.Unlock()
	s.copiedAt = time.Now()
	for _, c := range s.cursors {
		at := positions[c.partition]
		if at.offset == c.copied || fault != nil {
			continue
		}
		if err := saveCopy(ctx, s.system.copies(s.address), copyKey(s.group, s.topic, c.partition), s.topic, at); err != nil {
			s.system.env.Log.Warn("cannot keep a copy of the offset in the state", "topic", s.topic.name, "error", err)
			return
		}
		c.copied = at.offset
	}
}

// fail ends the source at once.
func (s *source) fail(why error) {
	s.end(why)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault == nil {
		s.fault = why
	}
	wait.Signal(s.news)
}
