package nats

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/spill"
)

// memory is a streamSource's accounting in the budget. A pull for a backlog reserves its bytes
// first, and any other pull stays within Budget.Standing. streamSource.mu guards it.
type memory struct {
	prefetch spill.Prefetch

	// placed has the messages that are accounted for singly: those that an earlier reader left, and
	// those on disk. Once the source has started, only the goroutine that receives uses it.
	placed map[*nats.Msg]*spill.Place

	waiting  int64 // the bytes of the other messages in ready
	reserved int64 // for those, and for the open request

	reserving bool  // a goroutine waits for room for one large message
	granted   int64 // that room, until it is asked for
}

// admit counts an arrival. All that an earlier reader left must be fetched at once, whatever room there is.
func (src *streamSource) admit(m *nats.Msg, leftOver bool) {
	if leftOver {
		src.place(m, src.prefetch.Admit(int64(m.Size())))
	} else {
		src.waiting += int64(m.Size())
	}
}

func (src *streamSource) place(m *nats.Msg, at spill.Place) {
	if src.placed == nil {
		src.placed = map[*nats.Msg]*spill.Place{}
	}
	src.placed[m] = &at
	src.prefetch.Keep(&at, &m.Data) // Size stays what it was on the wire
}

// roomFor returns how many bytes a pull may ask for, and reserves them if they exceed Budget.Standing. Call releaseUnused first.
func (src *streamSource) roomFor(tooFew, expected, most int64) (bytes int64, reserved bool) {
	budget := src.prefetch.Budget
	unreserved := src.waiting - src.reserved
	standing := budget.Standing() - unreserved
	for bytes = min(expected, most); bytes > max(standing, tooFew); bytes /= 2 {
		if budget.TryReserve(unreserved + bytes) {
			src.reserved += unreserved + bytes
			return bytes, true
		}
	}
	if standing < src.lastSize && unreserved > 0 { // Receive wakes the puller
		return 0, false
	}
	return min(standing, most), false
}

// releaseUnused frees what a finished pull had reserved and not used.
func (src *streamSource) releaseUnused() {
	if unused := src.reserved - src.waiting; unused > 0 {
		src.reserved = src.waiting
		src.prefetch.Budget.Release(unused)
	}
}

// reserveForOne waits for room for the next message. The consumer tells only what size it exceeds, so this guesses
// upward. It has a goroutine of its own, since the puller must not stop acknowledging.
func (src *streamSource) reserveForOne() {
	const protocol = 4 << 10 // a delivery's subjects count too
	bytes := min(max(2*src.tooSmall, src.lastSize+src.lastSize/8, protocol), src.link.conn.MaxPayload()+protocol)
	src.reserving = true
	go func() {
		if src.prefetch.Budget.Reserve(src.life, bytes) != nil {
			return
		}
		src.mu.Lock()
		defer src.mu.Unlock()
		src.reserving, src.granted, src.reserved = false, bytes, src.reserved+bytes
		src.work.raise()
	}()
}

// awaitRoomForSpilled gets room for the oldest ready message, if it has none.
func (src *streamSource) awaitRoomForSpilled(ctx context.Context) error {
	src.mu.Lock()
	var at *spill.Place
	if len(src.placed) > 0 && len(src.ready.items) > 0 && src.withRoom(1) == 0 {
		at = src.placed[src.ready.items[0]]
	}
	src.mu.Unlock()
	if at == nil {
		return nil
	}
	err := src.prefetch.Budget.Reserve(ctx, at.Size)
	if err == nil {
		src.prefetch.Granted(at)
	}
	return err
}

// withRoom returns how many of the first n ready messages have room.
func (src *streamSource) withRoom(n int) int {
	for i := 0; i < n && len(src.placed) > 0; i++ {
		if at := src.placed[src.ready.items[i]]; at != nil && !src.prefetch.Claim(at) {
			return i
		}
	}
	return n
}

// passOn returns the bytes reserved for the taken messages, except those in placed. They become the caller's.
func (src *streamSource) passOn(taken []*nats.Msg) int64 {
	var bytes int64
	for _, m := range taken {
		if src.placed[m] == nil {
			bytes += int64(m.Size())
		}
	}
	if len(taken) > 0 && src.open == nil {
		src.work.raise()
	}
	passed := min(bytes, src.reserved)
	src.waiting, src.reserved = src.waiting-bytes, src.reserved-passed
	return passed
}

// loadPlaced brings back the bodies of the taken messages, and returns the room that they had of their own.
func (src *streamSource) loadPlaced() (reserved int64, _ error) {
	for i := 0; i < len(src.taken) && len(src.placed) > 0; i++ {
		m := src.taken[i]
		at := src.placed[m]
		if at == nil {
			continue
		}
		delete(src.placed, m)
		room, err := src.prefetch.Load(at, &m.Data)
		if err != nil {
			return reserved, err
		}
		reserved += room
	}
	return reserved, nil
}

var _ connectors.Spiller = (*streamSource)(nil)

func (src *streamSource) Spill() {
	src.mu.Lock()
	defer src.mu.Unlock()
	for _, m := range src.ready.items {
		if at := src.placed[m]; at != nil {
			src.prefetch.Spill(at, &m.Data)
		} else {
			src.place(m, src.prefetch.Defer(int64(m.Size())))
		}
	}
	freed := min(src.waiting, src.reserved)
	src.waiting, src.reserved = 0, src.reserved-freed
	src.prefetch.Budget.Release(freed)
}
