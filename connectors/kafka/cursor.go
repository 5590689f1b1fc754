package kafka

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// cursor is a source's progress in one partition.
type cursor struct {
	source    *source
	partition int32
	fetcher   atomic.Pointer[fetcher] // nil while its leader is being looked for

	received position // all before it has left Receive; owned by Receive
	copied   int64    // the offset in the state, or -1

	// Guarded by source.mu.
	from      position // where the next fetch begins
	settled   position
	committed int64
	behind    bool  // the partition has more than was fetched
	reserved  int64 // room in the budget for the next fetch
	refused   bool  // the last fetch was dropped for lack of room

	// Owned by its fetcher, or by relocate.
	topic        *topic
	servedAt     time.Time
	failures     int
	failingSince time.Time
}

func newCursor(s *source, where *start, at position) *cursor {
	at.mark = at.mark.unclaimed()
	at.mark.Owner = shortID()
	if where.copied != nil {
		at.mark.Owner = where.copied.mark.Owner
	}
	return &cursor{source: s, partition: where.partition, received: at, from: at, settled: at, committed: at.offset, copied: -1, behind: true}
}

// wakeFetchers says that there may be room for more.
func (s *source) wakeFetchers() {
	for _, c := range s.cursors {
		if f := c.fetcher.Load(); f != nil {
			wait.Signal(f.wake)
		}
	}
}

// ask returns where to fetch from, and how many bytes. With 0, the partition is left out.
func (c *cursor) ask() (from position, room int64) {
	s := c.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil || s.needs > 0 || 2*s.queued >= s.ahead {
		return c.from, 0
	}
	standing := min(s.budget.Standing(), s.ahead)
	for size := s.ahead; c.behind && c.reserved == 0 && size > standing; size /= 2 {
		if s.budget.TryReserve(size) {
			c.reserved = size
		}
	}
	return c.from, max(c.reserved, standing-s.queued, 0)
}

// accept queues what was fetched from an offset, and reports whether there was anything.
// If the answer is shared, it is copied, so that one source does not hold on to the others' records.
func (c *cursor) accept(answer *kmsg.FetchResponseTopicPartition, from int64, shared bool) bool {
	f, s := newFetched(answer, from), c.source
	c.failures = 0
	if f != nil {
		c.servedAt = time.Now()
		if shared {
			f.data = bytes.Clone(f.data)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil || s.ahead == 0 || c.from.offset != from {
		return f != nil
	}
	if f == nil {
		c.behind = answer.LastStableOffset > from
		if !c.behind {
			s.budget.Release(c.reserved)
			c.reserved = 0
		}
		return false
	}
	size, reserved := int64(len(f.data)), c.reserved
	c.reserved = 0
	wait.Signal(s.news)
	switch {
	case size <= reserved:
		s.budget.Release(reserved - size)
		reserved = size
	case size-reserved+s.queued <= s.budget.Standing():
	case s.budget.TryReserve(size - reserved):
		reserved = size
	default:
		s.budget.Release(reserved)
		s.needs, c.refused = max(s.needs, size), true
		return true
	}
	s.queue, s.queued = append(s.queue, &chunk{f, c, reserved}), s.queued+size
	c.from, c.behind = f.end, answer.LastStableOffset > f.end.offset
	return true
}

// relocate follows the partition to its leader after a failed fetch. If that does not help, it ends
// the source, and the next OpenSource finds out what has happened to the partition.
func (c *cursor) relocate(cause error) {
	const (
		retryFor  = 15 * time.Second // longer than a cluster takes to replace a dead leader
		freshness = 50 * time.Millisecond
	)
	s, system := c.source, c.source.system
	if c.failures == 0 {
		c.failingSince = time.Now()
	}
	for canPass(cause) && time.Since(c.failingSince) < retryFor {
		c.failures++
		if !wait.Sleep(s.life, backOff(c.failures)) || s.hasEnded() {
			break
		}
		t, err := system.topic(s.life, s.topic.name, freshness)
		if err == nil && t.id != s.topic.id {
			err = unreadable("topic %s was deleted and made anew", t.name)
		}
		if err == nil {
			_, err = t.leader(c.partition)
		}
		if err == nil {
			system.attach(c, t)
			return
		}
		if connectors.InDoubt(err) && time.Since(c.failingSince) > time.Second { // the whole cluster is out of reach
			s.end(err)
			return
		}
		cause = err
	}
	s.end(system.explain(cause, subject{verb: "read", topic: s.topic.name}))
}

func (s *source) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended != nil
}

// canPass reports whether a request may succeed if it is simply made again, at the partition's present leader.
func canPass(err error) bool {
	if answer, ok := errors.AsType[*kerr.Error](err); ok {
		return answer.Retriable
	}
	return !isFinal(err) && !errors.Is(err, kgo.ErrClientClosed)
}
