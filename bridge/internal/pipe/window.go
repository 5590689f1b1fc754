package pipe

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

const (
	// MaxWindow and minWindow bound a window that sizes itself. The least leaves room to read on
	// while a destination stores a batch of 1,000.
	MaxWindow = 8192
	minWindow = 1536

	// A batch is at most this large, so that the first messages of a burst are confirmed
	// while the last are still being sent.
	maxBatch      = 256
	maxBatchBytes = 1 << 20

	// minAllowance keeps a pipe moving while stalled ones hold the whole budget.
	minAllowance = 32 << 10

	resizeInterval = 100 * time.Millisecond

	// Slow start multiplies the messages in flight by this with each round trip.
	slowStartFactor = 8

	// A confirmation is slow if it takes this long, and several times the shortest round trip.
	slowConfirmation = 2 * time.Second
)

// Budget is the bytes that all pipes may have in flight together.
type Budget struct{ limit, held atomic.Int64 }

// SetLimit may be called at any time.
func (b *Budget) SetLimit(bytes int64) { b.limit.Store(bytes) }

// allowance lets a pipe hold half of what the others leave. Busy pipes therefore tend
// toward equal shares, and however many of them stall, some room is left for the rest.
func (b *Budget) allowance(own int64) int64 {
	return max((b.limit.Load()-b.held.Load()+own)/2, minAllowance)
}

// window bounds what one pipe has in flight. The reader takes, and the run's goroutine does the rest.
//
// Each message in flight spends one of its deliveries if the pipe stops, and a source may discard
// it after a few of those. So a window starts at one message, and opens as the destination confirms.
type window struct {
	budget          *Budget
	floor, ceiling  int
	slowStart       bool
	size            atomic.Int64 // what rate and round trip call for
	earned          atomic.Int64 // what slow start allows
	messages, bytes atomic.Int64
	freed           chan struct{}

	roundTrip time.Duration // the shortest seen
	measured  time.Time
	settled   int
}

func newWindow(budget *Budget, plan *Plan) *window {
	w := &window{budget: budget, floor: minWindow, ceiling: MaxWindow, freed: make(chan struct{}, 1)}
	if plan.Policy.Window > 0 {
		w.floor, w.ceiling = plan.Policy.Window, plan.Policy.Window
	}
	for _, limit := range []int{plan.Traits.MaxWindow, plan.Needs.MaxWindow} {
		if limit > 0 {
			w.floor, w.ceiling = min(w.floor, limit), min(w.ceiling, limit)
		}
	}
	// The replies queues that the bridge creates have no delivery limit, and one slow caller must not hold up the rest.
	unlimited := plan.Traits.Volatile || plan.Traits.Spooled || plan.Traits.PushOnly || plan.Replies != nil && !plan.Traits.Optional
	w.slowStart = !unlimited
	w.size.Store(int64(w.floor))
	w.restart()
	return w
}

// restart begins slow start anew.
func (w *window) restart() {
	if w.slowStart {
		w.earned.Store(1)
	} else {
		w.earned.Store(int64(w.ceiling))
	}
}

func (w *window) limit() int64  { return min(w.size.Load(), w.earned.Load()) }
func (w *window) isEmpty() bool { return w.messages.Load() == 0 }

// batchSize is how many messages are sent together.
func (w *window) batchSize() int { return min(max(int(w.size.Load())/4, 1), maxBatch) }

func (w *window) nextBatch(transfers []*convert.Transfer) []*convert.Transfer {
	n, bytes := 0, int64(0)
	for limit := min(w.batchSize(), len(transfers)); n < limit && bytes < maxBatchBytes; n++ {
		bytes += transfers[n].Size
	}
	return transfers[:n:n]
}

// worthSettling reports whether so many confirmed messages should be settled before
// more are confirmed. In a flood they wait, since each settlement costs the source, and
// each page of the journal a sync to disk.
func (w *window) worthSettling(confirmed int) bool {
	const flood, longestRun = 16, 512
	return confirmed >= min(int(w.limit())/3, longestRun) || w.messages.Load() < flood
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
	size, messages, bytes := w.limit(), w.messages.Load(), w.bytes.Load()
	allowance := w.budget.allowance(bytes)
	demand := connectors.Demand{
		Messages: int(size - messages), Bytes: max(allowance-bytes, 1),
		Window: int(size), WindowBytes: 1 << (bits.Len64(uint64(allowance+allowance/8)) - 1),
	}
	return demand, messages == 0 || size-messages >= max(size/8, 1) && bytes < allowance
}

func (w *window) take(transfers []*convert.Transfer) { w.add(int64(len(transfers)), sizeOf(transfers)) }
func (w *window) free(transfers []*convert.Transfer) {
	w.add(-int64(len(transfers)), -sizeOf(transfers))
}
func (w *window) freeAll() { w.add(-w.messages.Load(), -w.bytes.Load()) }

func (w *window) add(messages, bytes int64) {
	w.messages.Add(messages)
	w.bytes.Add(bytes)
	w.budget.held.Add(bytes)
	if messages < 0 {
		select {
		case w.freed <- struct{}{}:
		default:
		}
	}
}

func sizeOf(transfers []*convert.Transfer) (bytes int64) {
	for _, t := range transfers {
		bytes += t.Size
	}
	return bytes
}

// confirmed notes a batch that the destination has answered. A slow answer means that more
// is in flight than the destination can take.
func (w *window) confirmed(messages int, roundTrip time.Duration) {
	if w.roundTrip == 0 || roundTrip < w.roundTrip {
		w.roundTrip = roundTrip
	}
	switch {
	case !w.slowStart:
	case roundTrip > max(slowConfirmation, 4*w.roundTrip):
		w.earned.Store(max(w.limit()-int64(messages+1)/2, 1))
	default:
		w.earned.Store(min(w.earned.Load()+int64(messages)*(slowStartFactor-1), int64(w.ceiling)))
	}
}

// resize aims at a window of 4 × rate × round trip, since a message may wait both for the batch
// before its own and for the one behind. It uses the shortest round trip: a longer one includes
// queuing that the window itself caused.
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
