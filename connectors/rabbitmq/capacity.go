package rabbitmq

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// When one queue behind an exchange refuses a message, the others keep it, and get another
// copy with each retry. So where a queue's length limit is known, the sink counts the queue's
// messages and publishes only what fits.

const (
	// countTTL bounds how long other publishers can fill a queue unnoticed.
	countTTL = time.Second

	// After a partial refusal, so many messages go one at a time, and the next refusal costs one copy.
	singlyAfterRefusal = 1024

	// suspectTimeout bounds the wait for a queue that is only guessed to be the full one.
	suspectTimeout = 30 * time.Second
)

// capacity is what a sink knows of the room at its destinations. It belongs to the goroutine that sends.
type capacity struct {
	limited  map[string][]*limitedQueue // by exchange
	heldBack *route                     // that of the message which is waiting for room
	singly   int                        // how many more messages go one at a time

	suspect      *limitedQueue
	suspectUntil time.Time
}

// limitedQueue is a queue with a length limit, and the room that it had when it was last counted.
type limitedQueue struct {
	lengthLimit
	room    int
	counted time.Time
	checks  int // how many more messages must fit
}

func (q *limitedQueue) applies(r route) bool { return q.checks > 0 && q.receives(r.key) }

// count fails with ErrFull if the queue has no room. A queue that is gone, or hidden, limits nothing.
func (q *limitedQueue) count(ctx context.Context, s *system) error {
	state, err := s.lookUp(ctx, q.queue)
	if err != nil && !connectors.NeedsOperator(err) && !isHidden(err) {
		return err
	}
	q.room, q.counted = q.messages-state.Messages, time.Now()
	if q.room <= 0 {
		return connectors.Mark(connectors.ErrFull, "queue %q is full, with %d messages", q.queue, state.Messages)
	}
	return nil
}

// reserve takes room for one message in every limited queue that it would reach.
func (s *sink) reserve(ctx context.Context, r route, now time.Time) error {
	queues := s.limited[r.exchange]
	for _, q := range queues {
		if !q.applies(r) || q.room > 0 && now.Sub(q.counted) < countTTL {
			continue
		}
		if err := s.drain(ctx); err != nil {
			return err
		}
		if err := q.count(ctx, s.system); err != nil {
			held := r
			s.heldBack = &held
			return s.latch.Note(err)
		}
	}
	for _, q := range queues {
		if q.applies(r) {
			q.room, q.checks = q.room-1, q.checks-1
		}
	}
	return nil
}

// probeCapacity learns the limits that apply to an address, and fails while the message that was refused does not fit.
func (s *sink) probeCapacity(ctx context.Context, to connectors.Address, exchange string) error {
	s.mu.Lock()
	refused := s.refused
	s.refused = nil
	s.mu.Unlock()

	maxAge := limitsTTL
	if refused != nil {
		s.heldBack, maxAge = refused, 0
		s.noteRefusal(ctx, to)
	} else if s.heldBack != nil {
		maxAge = limitsTTLWhileFull
	}
	if exchange != "" {
		s.limited[exchange] = nil
		for _, limit := range s.system.lengthLimits(ctx, maxAge).rejecting[exchange] {
			s.limited[exchange] = append(s.limited[exchange], &limitedQueue{lengthLimit: limit, checks: math.MaxInt})
		}
	} else if a, ok := to.(*address); ok {
		s.guardResends(ctx, a)
	}

	if s.heldBack == nil {
		return nil
	}
	queues := s.limited[s.heldBack.exchange]
	if len(queues) == 0 && s.suspect != nil && time.Now().Before(s.suspectUntil) {
		queues = []*limitedQueue{s.suspect}
	}
	for _, q := range queues {
		if q.applies(*s.heldBack) {
			if err := q.count(ctx, s.system); err != nil {
				return err
			}
		}
	}
	s.heldBack, s.suspect = nil, nil
	return nil
}

// noteRefusal guesses that a home's own queue is the full one, so that the pipe resumes as soon
// as that has drained a little: a quorum queue refuses until it is below 80% of its limit. A wrong
// guess costs one copy, and is not repeated before a message has gone through.
func (s *sink) noteRefusal(ctx context.Context, to connectors.Address) {
	refusedAgain := s.singly == singlyAfterRefusal-1
	s.singly, s.suspect = singlyAfterRefusal, nil
	a, ok := to.(*address)
	if !ok || !a.namesQueue || refusedAgain {
		return
	}
	if state, _ := s.system.lookUp(ctx, a.Queue); state.Messages > 0 {
		limit := lengthLimit{queue: a.Queue, messages: (3*state.Messages + 3) / 4, receives: func(string) bool { return true }}
		s.suspect, s.suspectUntil = &limitedQueue{lengthLimit: limit, checks: 1}, time.Now().Add(suspectTimeout)
	}
}

// guardResends makes in-doubt messages wait for room in a drop-head queue before they are resent.
// The queue may hold them already, and their copies would push older messages out.
func (s *sink) guardResends(ctx context.Context, a *address) {
	resends := s.system.inDoubt.take(a.Queue)
	if resends == 0 || a.reply { // one caller must not hold up the others
		return
	}
	if limit, ok := s.system.dropHeadLimit(ctx, a); ok {
		others := slices.DeleteFunc(s.limited[""], func(q *limitedQueue) bool { return q.checks == 0 })
		s.limited[""] = append(others, &limitedQueue{lengthLimit: limit, checks: resends})
	}
}
