package pipe

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

const (
	minBackOff = 50 * time.Millisecond
	maxBackOff = 5 * time.Second

	// Each resend after ErrPartial gives the other subscribers a copy, so those are further apart.
	firstPartialWait   = 2 * time.Second
	longestPartialWait = 5 * time.Minute
)

// retry resends the held messages until all are finished and the destination has recovered. It
// does not requeue them, since that would count against their source's delivery limit.
//
// It sends one message at first, and doubles the number after each success. So no message
// overtakes one that is still refused, and a Sink can tell which message broke its channel.
//
// If the source requeues its messages meanwhile, only the next Settle shows that, and ends the
// session. Until then the held copy is sent, since fetching another would count as a redelivery.
func (s *session) retry(failure error) error {
	if !errors.Is(failure, errSettleFirst) {
		s.window.restart()
	}
	if errors.Is(failure, connectors.ErrPartial) { // settle what was confirmed before the long wait
		failure = client.FirstError(s.finishOldest(false), failure)
	}
	var pause backOff
	partialWait, waited := firstPartialWait, false
	for size, first := 1, true; failure != nil || len(s.held) > 0; first = false {
		switch class := connectors.Classify(failure); {
		case s.aborted() != nil:
			return s.aborted()
		case failure == nil && waited && s.waitContext().Err() != nil:
			return errStopping
		case failure == nil:
			size = min(2*size, maxBatch)
		case class == connectors.ClassBehind && (first || size > 1): // the destination has refused nothing
			size = 1
		case s.parkNearLimit(), s.unblockReplies():
			size = 1
		case class == connectors.ClassPartial && len(s.held) > 0:
			s.showFailure(failure)
			if !s.awaitSubscriber(s.waitContext(), partialWait) {
				return failure
			}
			size, partialWait, waited = 1, min(2*partialWait, longestPartialWait), true
		case size > 1, first && class == connectors.ClassInDoubt:
			size = 1
		default:
			s.showFailure(failure)
			if !first && !s.pause(s.waitContext(), pause.next()) {
				return failure
			}
			waited = true
		}
		before := len(s.held)
		failure = s.attempt(size)
		if len(s.held) < before {
			pause, partialWait = backOff{}, firstPartialWait
		}
	}
	s.dropBrokenSinks()
	if waited {
		s.health.clear(true) // a full destination may refuse the very next message
	}
	return nil
}

// waitContext ends at a stop, or at its deadline if the source cannot take the held messages back.
func (s *session) waitContext() context.Context {
	if s.pipe.isVolatile() && len(s.held) > 0 {
		return s.work
	}
	return s.intake
}

func (s *session) showFailure(err error) {
	if s.work.Err() == nil && (s.intake.Err() == nil || len(s.held) > 0) {
		s.health.fail(s.From.Explain(err))
	}
}

func (s *session) dropBrokenSinks() {
	if s.data.DropBroken() {
		s.pipe.meter.reconnected()
	}
}

// attempt settles what it can, and then sends the oldest pending messages. With none held, it probes.
func (s *session) attempt(size int) error {
	hadNone := len(s.held) == 0
	if err := s.reloadParked(); err != nil {
		return err
	}
	if err := s.finishOldest(false); err != nil {
		return err
	}
	s.dropBrokenSinks()
	switch {
	case hadNone && s.Target != nil:
		return s.probe(s.intake)
	case len(s.held) == 0:
		return nil
	}
	s.pipe.meter.holdsSince(s.held[0].TakenAt)
	var next []*convert.Transfer
	for _, t := range s.held {
		if t.IsPending() && len(next) < size {
			t.Conversion, t.Failure = convert.Conversion{}, nil
			next = append(next, t)
		}
	}
	next, err := s.reloadFirst(s.waitContext(), next)
	if err != nil {
		return err
	}
	failure := s.resend(next)
	return client.FirstError(s.finishOldest(false), failure)
}

func (s *session) resend(next []*convert.Transfer) error {
	if err := s.convert(next); err != nil {
		return err
	}
	if err := s.data.Prepare(next); err != nil {
		return err
	}
	// A source settles oldest first, so an at-most-once message is sent only once it is the oldest.
	switch i := slices.IndexFunc(next, func(t *convert.Transfer) bool { return goesAtMostOnce(t) && !t.Settled }); {
	case i > 0:
		next = next[:i]
	case i == 0:
		next = next[:1]
		if err := s.settleFirst(next); err != nil {
			return err
		}
	}
	sent, err := s.sendRecorded(next)
	return client.FirstError(sent.Await(s.confirmLimit(next)), err)
}

// parkNearLimit parks the messages that their source may discard if it must take them back, and
// reports whether there were any. It parks those before them too, since a source settles oldest first.
func (s *session) parkNearLimit() (parked bool) {
	reason := ""
	for _, t := range slices.Backward(s.held) {
		switch {
		case isNearLimit(t) && (t.IsPending() || !t.Settled && reason == ""): // a settled one keeps those behind it waiting
			reason = t.In.NearLimit
			if t.IsPending() {
				t.Park("its source would soon discard it, and its destination did not take it: " + reason)
				parked = true
			}
		case reason != "" && t.IsPending():
			t.Park("its destination did not take it, and its source would soon discard a message behind it: " + reason)
			parked = true
		}
	}
	return parked
}

// awaitSubscriber waits until the delay is over and a probe passes, or a probe passes after one
// has failed. It reports false if ctx ends.
func (s *session) awaitSubscriber(ctx context.Context, delay time.Duration) bool {
	var pause backOff
	for until, wasFull := time.Now().Add(delay), false; s.pause(ctx, pause.next()); {
		s.dropBrokenSinks()
		full := s.held[0].Target != nil && s.data.Probe(ctx, s.held[0].Target) != nil
		if !full && (wasFull || time.Now().After(until)) {
			return true
		}
		wasFull = full
	}
	return false
}

// backOff spaces retries. Its zero value starts short.
type backOff struct{ ceiling time.Duration }

func (b *backOff) next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, minBackOff), maxBackOff)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}
