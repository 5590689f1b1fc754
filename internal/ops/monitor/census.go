package monitor

import (
	"context"
	"maps"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

const (
	// No more dead letters than these are read just to count them.
	mostLetters = 10_000
	mostBytes   = 256 << 20

	// A census is taken again after so long, while the length of its queue does and does not bear it out.
	provenCensusTTL = time.Hour
	censusTTL       = time.Minute
)

// census counts a system's dead letters by queue. Only reading them tells, which on some brokers
// means publishing them again. So it adds what the pipes park, and reads only when the length of
// the dead-letter queue says that something else has happened.
type census struct {
	scan *task

	letters map[string]int64 // by queue; nil if not known
	leastID string           // of those read. Two systems that have the same one name one broker.
	length  int64            // of the dead-letter queue then, or Unknown
	parked  map[string]int64 // by the pipes until then
	takenAt time.Time
	inexact bool // some were parked during the scan, and may or may not have been read
	stale   bool

	reviewedAt     time.Time
	parkedAtReview int64
}

// parkedOn leaves out the bridge's own pipes, whose dead letters may bear any queue's name.
func parkedOn(system string, pipes []bridge.PipeStatus) map[string]int64 {
	parked := map[string]int64{}
	for i := range pipes {
		if p := &pipes[i]; p.From == system && p.To != "" && p.Parked > 0 {
			parked[p.Queue] += p.Parked
		}
	}
	return parked
}

func sum(counts map[string]int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

// RecountDeadLetters is for after a replay or a drop.
func (m *Monitor) RecountDeadLetters() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.systems {
		s.census.stale = true
	}
}

// reviewCensus takes what the pipes had parked before the dead-letter queue was counted. It needs m.mu.
func (m *Monitor) reviewCensus(s *system, parked map[string]int64) {
	c, length := &s.census, int64(connectors.Unknown)
	if s.dead.isCounted() {
		length = s.dead.messages()
	}
	parking := sum(parked) != c.parkedAtReview && time.Since(c.reviewedAt) < 5*roundRest
	c.reviewedAt, c.parkedAtReview = time.Now(), sum(parked)
	switch {
	case c.scan.isRunning():
	case s.dead.missing, length == 0 && sum(c.letters) == 0: // a queue that had letters may only seem empty, while a command reads it
		c.letters, c.leastID, c.length = map[string]int64{}, "", 0
		c.parked, c.takenAt, c.inexact, c.stale = parked, time.Now(), false, false
	case !s.dead.answered, length > mostLetters:
		c.letters, c.stale = nil, true
	case c.isDue(length, parked, parking):
		c.stale = false
		c.scan = m.start(func() { m.takeCensus(s, length, parked) })
	}
}

func (c *census) isDue(length int64, parked map[string]int64, parking bool) bool {
	const restPerScanTime = 10
	age, expected := time.Since(c.takenAt), c.length+sum(parked)-sum(c.parked)
	switch {
	case c.scan != nil && time.Since(c.scan.ended) < restPerScanTime*c.scan.ended.Sub(c.scan.began):
		return false
	case c.stale:
		return true
	case length == connectors.Unknown, parking && length >= expected: // the pipes count a letter only after it is stored
		return age > censusTTL
	case length == expected && c.length != connectors.Unknown && !c.inexact:
		return age > provenCensusTTL
	default:
		return true
	}
}

func (m *Monitor) takeCensus(s *system, length int64, parked map[string]int64) {
	const grace = time.Second // a scan that is cut short may leave copies of the letters that it was publishing again
	watch, letters := ops.NewWatchdog(context.WithoutCancel(m.alive)), map[string]int64{}
	defer watch.Stop()
	defer context.AfterFunc(m.alive, func() { time.AfterFunc(grace, watch.Stop) })()
	var read, bytes int64
	var leastID string
	tooMany := func() bool { return read > mostLetters || bytes > mostBytes }
	err := m.bridge.DeadLettersOn(watch.Context, s.name, func(letter bridge.DeadLetter) bridge.DeadAction {
		watch.Reset()
		letters[letter.Queue]++
		if read == 0 || letter.ID < leastID {
			leastID = letter.ID
		}
		read, bytes = read+1, bytes+int64(len(letter.Message.Body))
		if tooMany() {
			return bridge.DeadStop
		}
		return bridge.DeadKeep
	})
	parkedSince := parkedOn(s.name, m.bridge.Status())
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &s.census
	if leastID != c.leastID {
		m.recountAlike(s, length, leastID)
	}
	c.letters, c.leastID, c.length, c.parked, c.takenAt = letters, leastID, length, parkedSince, time.Now()
	c.inexact = !maps.Equal(parked, parkedSince) || read > length
	switch {
	case err != nil:
		c.letters, c.length = nil, connectors.Unknown
	case tooMany():
		c.letters = nil
	}
}

// recountAlike has the systems read again whose dead-letter queue may be that of s. It needs m.mu.
func (m *Monitor) recountAlike(s *system, length int64, leastID string) {
	for _, other := range m.systems {
		if other != s && other.dead.isCounted() && other.dead.messages() == length && other.census.leastID != leastID {
			other.census.stale = true
		}
	}
}

// isCountedElsewhere reports whether a system of an earlier name has the same dead letters. It needs m.mu.
func (m *Monitor) isCountedElsewhere(s *system) bool {
	for _, other := range m.systems {
		if other.name < s.name && s.census.leastID != "" && other.census.leastID == s.census.leastID {
			return true
		}
	}
	return false
}

// deadLetters returns a system's by queue. Where they are too many to read, it gives only the total, under AnyQueue.
func (s *system) deadLetters(parked map[string]int64) map[string]int64 {
	c := &s.census
	if c.letters == nil {
		length := s.dead.messages()
		if tooMany := length > mostLetters || length > 0 && length == c.length; tooMany && s.dead.isCounted() && !s.dead.address.Traits().AppendOnly {
			return map[string]int64{AnyQueue: length}
		}
		return nil
	}
	letters := maps.Clone(c.letters)
	for queue, n := range parked {
		letters[queue] += max(n-c.parked[queue], 0)
	}
	return letters
}
