package bridge

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// A window that sizes itself stays between these. The least leaves room to read on
	// while a destination stores a batch of 1,000.
	minWindow = 1536
	maxWindow = 8192

	// A flight is at most this large, so that the first of a big batch are confirmed
	// while the last are still being sent.
	maxFlight      = 256
	maxFlightBytes = 1 << 20

	// minAllowance keeps a pipe moving while stalled ones hold the whole budget.
	minAllowance = 32 << 10

	resizeInterval = 100 * time.Millisecond
)

// budget is the bytes that all pipes may have in flight together.
type budget struct{ limit, held atomic.Int64 }

// allowance lets a pipe hold half of what the others leave. Busy pipes so converge
// on equal shares, and however many of them stall, some room is left for the rest.
func (b *budget) allowance(own int64) int64 {
	return max((b.limit.Load()-b.held.Load()+own)/2, minAllowance)
}

// window bounds what one pipe has in flight. One goroutine takes and another frees.
type window struct {
	budget          *budget
	floor, ceiling  int
	size            atomic.Int64
	messages, bytes atomic.Int64
	freed           chan struct{}

	// For the goroutine that frees.
	roundTrip time.Duration // the shortest seen
	measured  time.Time
	settled   int
}

func (p *pipe) newWindow() *window {
	w := &window{budget: &p.bridge.budget, floor: minWindow, ceiling: maxWindow, freed: make(chan struct{}, 1)}
	if p.policy.Window > 0 {
		w.floor, w.ceiling = p.policy.Window, p.policy.Window
	}
	limits := []int{p.traits.MaxWindow}
	if p.target != nil {
		limits = append(limits, p.target.traits.MaxWindow)
	} else {
		for _, home := range p.bridge.world.Load().homes {
			if p.role == RoleInlet && home.policy.Delivery != "" {
				limits = append(limits, home.traits.MaxWindow)
			}
		}
	}
	for _, limit := range limits {
		if limit > 0 {
			w.floor, w.ceiling = min(w.floor, limit), min(w.ceiling, limit)
		}
	}
	w.size.Store(int64(w.floor))
	return w
}

// flightSize is how many messages travel, and are settled, together.
func (w *window) flightSize() int { return min(max(int(w.size.Load())/4, 1), maxFlight) }

// worthSettling reports whether so many confirmed messages should be settled before
// more are confirmed. In a flood they wait, since each settlement costs the source, and
// each page of the journal a sync to disk.
func (w *window) worthSettling(confirmed int) bool {
	const flood, longestRun = 16, 512
	return confirmed >= min(int(w.size.Load())/3, longestRun) || w.messages.Load() < flood
}

// awaitRoom waits until the window has room worth filling.
func (w *window) awaitRoom(ctx context.Context) (connectors.Demand, error) {
	for ctx.Err() == nil {
		if demand, ok := w.room(); ok {
			return demand, nil
		}
		select {
		case <-w.freed:
		case <-ctx.Done():
		}
	}
	return connectors.Demand{}, ctx.Err()
}

func (w *window) room() (connectors.Demand, bool) {
	size, messages, bytes := w.size.Load(), w.messages.Load(), w.bytes.Load()
	allowance := w.budget.allowance(bytes)
	demand := connectors.Demand{
		Messages: int(size - messages), Bytes: max(allowance-bytes, 1),
		Window: int(size), WindowBytes: 1 << (bits.Len64(uint64(allowance+allowance/8)) - 1),
	}
	return demand, messages == 0 || size-messages >= max(size/8, 1) && bytes < allowance
}

func (w *window) take(messages int, bytes int64) {
	w.messages.Add(int64(messages))
	w.bytes.Add(bytes)
	w.budget.held.Add(bytes)
}

func (w *window) free(messages int, bytes int64) {
	w.take(-messages, -bytes)
	select {
	case w.freed <- struct{}{}:
	default:
	}
}

func (w *window) freeAll() { w.free(int(w.messages.Load()), w.bytes.Load()) }

func (w *window) timed(roundTrip time.Duration) {
	if w.roundTrip == 0 || roundTrip < w.roundTrip {
		w.roundTrip = roundTrip
	}
}

// resize keeps four times the product of rate and round trip in flight: a message may
// wait for the batch before its own, and to be settled with the batch behind. It goes
// by the shortest round trip, since a longer one is only the window's own queue.
func (w *window) resize(settled int, now time.Time) {
	w.settled += settled
	elapsed := now.Sub(w.measured)
	if elapsed < resizeInterval {
		return
	}
	wanted := int64(4*float64(w.settled)*w.roundTrip.Seconds()/elapsed.Seconds()) + int64(w.floor/2)
	size := w.size.Load()
	switch {
	case wanted > size:
		size *= 2
	case wanted < size/4:
		size /= 2
	}
	w.size.Store(min(max(size, int64(w.floor)), int64(w.ceiling)))
	w.measured, w.settled = now, 0
}
