package bridge

import (
	"context"
	"slices"
	"time"
)

// conclude settles the longest run of oldest errands that have met their fate, once
// their dead letters, reports and journal entries are confirmed too. This is the
// only place where a message leaves its source. It returns the other errands.
func (s *session) conclude(held []*errand, release func(*errand)) (rest []*errand, trouble error) {
	trouble = s.verifyUnroutable(held)
	ended := leading(held, func(e *errand) bool { return e.fate != pending })
	if err := s.parkAll(ended); err != nil {
		trouble = firstOf(trouble, err)
		ended = leading(ended, func(e *errand) bool { return !e.owesPark })
	}
	trouble = firstOf(trouble, s.reportAll(ended))
	done := leading(ended, (*errand).done)
	if err := s.journal.record(s.working, done); err != nil {
		return held, firstOf(trouble, err)
	}
	if len(done) == 0 {
		return held, trouble
	}
	if err := s.settle(done); err != nil {
		return held, sourceError{err}
	}
	for _, e := range done {
		release(e)
	}
	return slices.Delete(held, 0, len(done)), trouble
}

func leading(errands []*errand, test func(*errand) bool) []*errand {
	for i, e := range errands {
		if !test(e) {
			return errands[:i]
		}
	}
	return errands
}

func (s *session) settle(done []*errand) error {
	ctx, cancel := context.WithTimeout(s.closing, s.from.timeout)
	defer cancel()
	if err := s.source.Settle(ctx, len(done)); err != nil {
		return err
	}
	var bytes int64
	for _, e := range done {
		bytes += e.size
	}
	s.meter.settled(done, time.Now())
	s.window.free(len(done), bytes)
	s.progressed = true
	return nil
}

// verifyUnroutable tells a message that nothing is bound for from an exchange or
// stream that is offline, or missing altogether. Those are outages, and the message waits.
func (s *session) verifyUnroutable(errands []*errand) (trouble error) {
	var probed *target
	var outage error
	for _, e := range errands {
		if !e.unroutable {
			continue
		}
		if e.target != probed {
			s.aside.mend()
			probed, outage = e.target, s.aside.probe(s.working, e.target)
		}
		if e.unroutable = false; outage != nil {
			e.reopen()
			trouble = firstOf(trouble, outage)
		}
	}
	return trouble
}
