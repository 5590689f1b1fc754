package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// flight is errands that were sent together, or could not be.
type flight struct {
	errands []*errand
	legs    []leg
	sentAt  time.Time
	trouble error
}

// flightQueue passes flights from the goroutine that sends to the one that
// confirms. Unlike a channel with room for a whole window, it costs an idle pipe nothing.
type flightQueue struct {
	mu      sync.Mutex
	filled  sync.Cond
	flights []flight
	closed  bool
}

func newFlightQueue() *flightQueue {
	q := &flightQueue{}
	q.filled.L = &q.mu
	return q
}

func (q *flightQueue) push(f flight) {
	q.mu.Lock()
	q.flights = append(q.flights, f)
	q.mu.Unlock()
	q.filled.Signal()
}

func (q *flightQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.filled.Signal()
}

func (q *flightQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.flights) == 0
}

// pop waits for a flight and adds those behind it, up to about limit errands. It
// returns nil once the queue is closed and empty.
func (q *flightQueue) pop(limit int) []flight {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.flights) == 0 && !q.closed {
		q.filled.Wait()
	}
	var popped []flight
	for errands := 0; len(q.flights) > 0 && errands < limit; q.flights = q.flights[1:] {
		errands += len(q.flights[0].errands)
		popped, q.flights[0] = append(popped, q.flights[0]), flight{}
	}
	return popped
}

// stream keeps a window of messages in flight until the first trouble, or until the
// pipe stops. It returns what was taken and not settled, with no receipt open.
func (s *session) stream() (held []*errand, trouble error) {
	reading, halt := context.WithCancelCause(s.taking)
	defer halt(nil)
	flights := newFlightQueue()
	go func() {
		defer flights.close()
		s.read(reading, halt, flights)
	}()

	for {
		group := flights.pop(s.window.flightSize())
		if group == nil {
			break
		}
		if len(held) == 0 {
			s.meter.holdsSince(group[0].errands[0].takenAt)
		}
		for _, f := range group {
			held = append(held, f.errands...)
			if trouble = firstOf(trouble, firstOf(await(f.legs), f.trouble)); trouble != nil {
				halt(trouble)
			} else if f.errands[0].fate == Delivered { // any other fate may have been met without a journey
				s.window.timed(time.Since(f.sentAt))
			}
		}
		if trouble == nil && !endsSession(context.Cause(reading)) && !s.settlesLater(len(held), flights) {
			s.window.resize(len(held), time.Now())
			if held, trouble = s.conclude(held, (*errand).recycle); trouble != nil {
				halt(trouble)
			}
		}
	}
	if cause := context.Cause(reading); endsSession(cause) {
		return held, cause
	}
	return held, trouble
}

// settlesLater reports whether confirmed messages should wait for the flights behind
// them. A page of the journal costs enough to wait a moment for the next flight.
func (s *session) settlesLater(confirmed int, flights *flightQueue) bool {
	const moment = 3 * time.Millisecond
	if s.window.worthSettling(confirmed) {
		return false
	}
	if s.journal != nil && flights.empty() {
		time.Sleep(moment)
	}
	return !flights.empty()
}

// read takes messages and sends them on, until ctx ends.
func (s *session) read(ctx context.Context, halt context.CancelCauseFunc, flights *flightQueue) {
	for ctx.Err() == nil {
		errands, err := s.take(ctx)
		if err != nil && ctx.Err() == nil {
			halt(sourceError{err})
		}
		var trouble error
		for len(errands) > 0 {
			f := flight{errands: s.nextFlight(errands), sentAt: time.Now()}
			errands = errands[len(f.errands):]
			// A stop still sends what was taken. Trouble must not, or these would overtake.
			if trouble == nil && context.Cause(ctx) != context.Cause(s.taking) { //nolint:errorlint // the same cause, not the same kind
				trouble = connectors.ErrBehind
			}
			if trouble == nil {
				f.legs, trouble = s.launch(f.errands)
			}
			f.trouble = trouble
			flights.push(f)
		}
		if trouble != nil {
			return
		}
	}
}

func (s *session) launch(errands []*errand) ([]leg, error) {
	if err := s.prepare(errands); err != nil {
		return nil, err
	}
	if err := s.main.probeIfCold(errands); err != nil {
		return nil, err
	}
	return s.main.dispatch(errands)
}

// prepare converts errands, and is the last look at the lease before they are sent.
func (s *session) prepare(errands []*errand) error {
	if err := s.converter.convert(s.working, errands); err != nil {
		return err
	}
	if !s.owned() {
		return sourceError{errLeaseLost}
	}
	return nil
}

func (s *session) nextFlight(errands []*errand) []*errand {
	n, bytes := 0, int64(0)
	for limit := min(s.window.flightSize(), len(errands)); n < limit && bytes < maxFlightBytes; n++ {
		bytes += errands[n].size
	}
	return errands[:n:n]
}

// take waits for room and then for messages. It may return some with an error.
func (s *session) take(ctx context.Context) ([]*errand, error) {
	demand, err := s.window.awaitRoom(ctx)
	if err != nil {
		return nil, err
	}
	errands, err := s.receive(ctx, demand, nil)
	if err != nil || s.policy.Linger <= 0 {
		return errands, err
	}
	lingering, cancel := context.WithTimeout(ctx, s.policy.Linger)
	defer cancel()
	for err == nil && len(errands) < s.window.flightSize() {
		demand, ok := s.window.room()
		if !ok {
			break
		}
		errands, err = s.receive(lingering, demand, errands)
	}
	if lingering.Err() != nil {
		return errands, nil
	}
	return errands, err
}

func (s *session) receive(ctx context.Context, demand connectors.Demand, errands []*errand) ([]*errand, error) {
	deliveries, err := s.source.Receive(ctx, demand)
	if len(deliveries) == 0 {
		return errands, err
	}
	now, bytes := time.Now(), int64(0)
	taken := make([]*errand, len(deliveries))
	for i, d := range deliveries {
		taken[i] = newErrand(d, now)
		bytes += taken[i].size
	}
	s.window.take(len(taken), bytes)
	s.meter.took(taken)
	s.journal.took(taken)
	if errands == nil {
		return taken, err
	}
	return append(errands, taken...), err
}
