package bridge

// retry works through held until all is settled. It starts with one message and
// doubles, so that a destination which is still refusing cannot let a later message
// overtake, and one that cannot tell which message hurt it gets to see each alone.
//
// It does not notice if the source takes its messages back meanwhile, and that is
// on purpose: the copy in hand is the only way to learn that a full destination has
// room again without using up another delivery. The next Settle ends the session.
func (s *session) retry(held []*errand) error {
	patience := s.taking
	if s.traits.Volatile {
		patience = s.working // nobody else has these messages
	}
	var pause backOff
	for batch := 1; len(held) > 0; {
		before := len(held)
		var trouble error
		held, trouble = s.attempt(held, batch)
		if len(held) < before {
			pause = backOff{}
		}
		switch {
		case endsSession(trouble):
			return trouble
		case trouble == nil:
			batch = min(2*batch, s.window.flightSize())
		case batch > 1:
			batch = 1
		default:
			if s.working.Err() == nil {
				s.showTrouble(trouble)
			}
			if !pause.sleep(patience) {
				return trouble
			}
		}
	}
	if s.main.mend() > 0 {
		s.meter.reconnected()
	}
	s.showTrouble(nil)
	return nil
}

// attempt settles what it can, and if that reveals no trouble, sends the next batch.
func (s *session) attempt(held []*errand, batch int) (rest []*errand, trouble error) {
	// A Sink that gave up on these may still be reading them, so none is recycled.
	keep := func(*errand) {}
	if held, trouble = s.conclude(held, keep); trouble != nil || len(held) == 0 {
		return held, trouble
	}
	s.meter.holdsSince(held[0].takenAt)
	var next []*errand
	for _, e := range held {
		if e.fate == pending && len(next) < batch {
			e.conversion = conversion{}
			next = append(next, e)
		}
	}
	if s.main.mend() > 0 {
		s.meter.reconnected()
	}
	if trouble = s.prepare(next); trouble == nil {
		trouble = s.main.deliver(next)
	}
	rest, err := s.conclude(held, keep)
	return rest, firstOf(err, trouble)
}
