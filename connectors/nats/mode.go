package nats

import "time"

const (
	// An atomic batch costs several syncs of its own, and has at most 1,000 messages.
	smallestAtomic = 16
	largestAtomic  = 1000

	// sample is how many messages show what a way of publishing costs.
	sample = 64

	// slowWrite is a time for each message that suggests a sync to disk.
	slowWrite = 50 * time.Microsecond

	// Single writes that seemed slow are timed again soon, in case that was chance, and then ever more seldom.
	firstResample     = 50 * time.Millisecond
	resampleAfter     = 3 * time.Second
	pauseAfterRefusal = time.Second
)

// modeChooser chooses between atomic batches and single writes. Where a server syncs every
// write, a batch is many times faster; elsewhere it is half as fast. A server does
// not tell its clients which it does, so both are timed.
type modeChooser struct {
	single, atomic time.Duration // for each message; 0 until known
	singleAt       time.Time
	singleValidFor time.Duration
	atomicAt       time.Time
	roundTrip      time.Duration // the shortest known
	refusedAt      time.Time
	noAccountInfo  bool // the account has no limit to check, or will not say
}

// choose returns the way to publish, and how many of the waiting messages.
func (p *modeChooser) choose(waiting int, knownToGain bool) (atomic bool, n int) {
	switch {
	case waiting < smallestAtomic || time.Since(p.refusedAt) < pauseAfterRefusal:
		return false, waiting
	case knownToGain:
		return true, min(waiting, largestAtomic)
	case p.single == 0:
		return false, min(waiting, sample)
	case p.single < slowWrite:
		return false, waiting
	case p.atomic == 0 || time.Since(p.atomicAt) > 4*resampleAfter:
		return waiting >= sample, min(waiting, largestAtomic)
	case p.atomic*3/2 > p.single:
		return false, waiting
	case time.Since(p.singleAt) > p.singleValidFor:
		return false, min(waiting, sample)
	default:
		return true, min(waiting, largestAtomic)
	}
}

func (p *modeChooser) observe(atomic bool, n int, took time.Duration) {
	p.roundTrip = min(p.roundTrip, took)
	switch {
	case n < sample:
	case atomic:
		p.atomic, p.atomicAt = smoothed(p.atomic, took/time.Duration(n)), time.Now()
	default:
		p.single, p.singleAt = smoothed(p.single, (took-p.roundTrip)/time.Duration(n)), time.Now()
		p.singleValidFor = min(max(8*p.singleValidFor, firstResample), resampleAfter)
		if p.single < slowWrite {
			p.singleValidFor = 0
		}
	}
}

// smoothed falls at once and rises by steps, because a busy machine only ever adds time.
func smoothed(old, latest time.Duration) time.Duration {
	const least = slowWrite / 4
	if old > 0 {
		latest = min(latest, old+old/4)
	}
	return max(latest, least)
}

func (p *modeChooser) refused() { p.refusedAt = time.Now() }
