package pipe

import (
	"cmp"
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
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

	// messageOverhead is about what a message in flight takes besides its own bytes.
	messageOverhead = 1 << 10

	resizeInterval = 100 * time.Millisecond

	// Slow start multiplies the messages in flight by this with each round trip.
	slowStartFactor = 8

	// A confirmation is slow if it takes this long, and several times the shortest round trip.
	slowConfirmation = 2 * time.Second
)

// window bounds what one pipe has in flight. The reader takes, and the run's goroutine does the rest.
//
// If the pipe stops, each message in flight is redelivered, and a source may discard it after a
// few redeliveries. So a window starts at one message, and grows as the destination confirms.
type window struct {
	account         *account
	floor, ceiling  int
	slowStart       bool
	size            atomic.Int64 // what rate and round trip call for
	earned          atomic.Int64 // what slow start allows
	messages, bytes atomic.Int64
	freed           chan struct{}

	lastTaken int64 // the bytes of the last Receive; the reader's

	roundTrip time.Duration // the shortest seen
	measured  time.Time
	settled   int
}

func newWindow(budget *Budget, plan *Plan) *window {
	w := &window{floor: minWindow, ceiling: MaxWindow, freed: make(chan struct{}, 1)}
	w.account = budget.open(cmp.Or(plan.To(), plan.ID()), w.isEmpty)
	if plan.Target != nil && plan.Needs.Deduplicate {
		w.floor = min(max(w.floor, plan.Target.Traits.OnceWindow), w.ceiling)
	}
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

// skipSlowStart is for a source with no delivery limit. The window still falls back if the destination fails or is slow.
func (w *window) skipSlowStart() { w.earned.Store(int64(w.ceiling)) }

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

// room returns the next Demand, and whether it is worth a Receive. After an idle period it asks
// for few bytes, since a source may return bytes that it has not reserved in the budget.
func (w *window) room() (connectors.Demand, bool) {
	allowance, standing := w.account.allowance()
	windowBytes := int64(1) << (bits.Len64(uint64(allowance+allowance/8)) - 1)
	size, messages, bytes := min(w.limit(), windowBytes/messageOverhead), w.messages.Load(), w.bytes.Load()
	next := max(min(allowance-bytes, max(standing, 4*w.lastTaken)), 1)
	demand := connectors.Demand{
		Messages: int(min(size-messages, next/messageOverhead+1)), Bytes: next,
		Window: int(size), WindowBytes: windowBytes,
	}
	return demand, messages == 0 || size-messages >= max(size/8, 1) && bytes < allowance
}

// take counts what one Receive has returned.
func (w *window) take(transfers []*convert.Transfer) {
	w.lastTaken = sizeOf(transfers)
	w.messages.Add(int64(len(transfers)))
	w.bytes.Add(w.lastTaken)
	unreserved := w.lastTaken
	for _, t := range transfers {
		unreserved -= t.In.Reserved
	}
	w.account.count(unreserved)
}

func (w *window) free(transfers []*convert.Transfer) {
	bytes := sizeOf(transfers)
	w.messages.Add(-int64(len(transfers)))
	w.bytes.Add(-bytes)
	w.account.Release(bytes)
	wait.Signal(w.freed)
}

func sizeOf(transfers []*convert.Transfer) (bytes int64) {
	for _, t := range transfers {
		bytes += t.Size + messageOverhead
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
