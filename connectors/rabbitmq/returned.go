package rabbitmq

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// A quorum queue puts what it takes back behind what it took back earlier. So a reader that
// is cut off when it has fetched only some of those leaves the oldest messages last. They
// have then gone back more often than the others, by which the next reader knows them.

// longestStride bounds how many new messages a search for returned ones fetches as well.
const longestStride = 512

// timesReturned is 0 unless a quorum queue has taken the message back.
func timesReturned(c *wire.Content) (times uint64) {
	if !c.Redelivered {
		return 0
	}
	for _, name := range [...]string{headerAcquiredCount, headerDeliveryCount} {
		const long, size = "l", 8
		if _, value, found := strings.Cut(c.Properties, name+long); found && len(value) >= size {
			for i := range size {
				times = times<<8 | uint64(value[i])
			}
			return times
		}
	}
	return 0
}

func (s *source) setRestoring(restoring bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restoring = restoring
	signal(s.wake)
}

// restoreOrder takes as long as it needs, since any message that it has not seen may be the oldest.
func (s *source) restoreOrder(ctx context.Context) {
	defer s.setRestoring(false)
	s.gatherReturned(ctx, 10*time.Second)
	s.mu.Lock()
	amidReturned := s.amidReturned && len(s.waiting) > 0
	s.mu.Unlock()
	if amidReturned {
		s.hasBacklog(ctx) // the answer that none was left may have overtaken the last deliveries
	}

	oldestFirst := func(a, b arrival) int { return cmp.Compare(b.returns, a.returns) }
	s.mu.Lock()
	inOrder := slices.IsSortedFunc(s.waiting, oldestFirst)
	s.mu.Unlock()
	if inOrder {
		return
	}
	if kind, _ := s.system.queueType(ctx, s.queue); kind == classic {
		return // the counts came with the messages, from some other queue
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortStableFunc(s.waiting, oldestFirst)
	for i, a := range s.waiting {
		s.sizes[i], s.shuffled = a.size, append(s.shuffled, a.tag)
	}
}

// acknowledgeShuffled sends, before a close, what acknowledge has held back.
func (s *source) acknowledgeShuffled() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settled < uint64(len(s.shuffled)) {
		for _, tag := range s.shuffled[:s.settled] {
			_ = s.channel.Ack(tag, false) // the close reports a channel that has ended
		}
		s.acked = s.settled
	}
}

// gatherReturned fetches all that the queue has taken back. Before a close, that lets them go back in their turn.
// It gives up after patience with no delivery, as when another consumer has precedence.
func (s *source) gatherReturned(ctx context.Context, patience time.Duration) {
	var seen uint64
	for progressed := time.Now(); ctx.Err() == nil; {
		s.mu.Lock()
		more := s.amidReturned && s.err == nil
		if more && s.mayResize() {
			s.resize(min(8*s.consumer.prefetch, longestStride))
		}
		if last := s.lastTag(); last > seen {
			seen, progressed = last, time.Now()
		}
		resizing := s.resizing
		s.mu.Unlock()

		if resizing != nil {
			select {
			case <-resizing: // which also sends any acknowledgement that it held back
			case <-ctx.Done():
			}
		} else if !more || time.Since(progressed) > patience || !s.hasBacklog(ctx) {
			return
		}
	}
}
