package rabbitmq

import (
	"context"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/spill"
)

// intake puts each message of one channel in memory or on disk. RabbitMQ limits a consumer only
// by a count, so it sends more bytes than were reserved when messages suddenly grow.
type intake struct {
	spill.Prefetch

	// The lock of its reader or cursor guards these.
	next      spill.Place
	announced bool // next is for the message that is arriving
	body      *spill.Body
}

// announce decides before a large body arrives, so that one with no room is never in memory.
func (in *intake) announce(bodySize, propertiesSize int, wanted bool) wire.Diversion {
	in.next, in.announced = in.admit(bodySize+propertiesSize, wanted), true
	in.body = in.Divert(&in.next, bodySize)
	if in.body == nil {
		return nil
	}
	return in
}

func (in *intake) admit(size int, wanted bool) spill.Place {
	if wanted {
		return in.Admit(int64(size))
	}
	return in.Defer(int64(size))
}

func (in *intake) Append(piece []byte) error { return in.body.Append(piece) }

func (in *intake) Abandon(dst []byte, why error) ([]byte, error) {
	in.Undivert(&in.next, why)
	return in.body.Load(dst)
}

// place sets an arrival's place and size.
func (in *intake) place(a *arrival, wanted bool) {
	if in.announced {
		a.place, in.announced = in.next, false
	} else {
		a.place = in.admit(len(a.Body)+len(a.Properties), wanted)
		in.Keep(&a.place, &a.Body)
	}
	a.size = int(a.place.Size)
}

// load brings back the body of a message that is taken.
func (in *intake) load(a *arrival) (err error) {
	a.reserved, err = in.Load(&a.place, &a.Body)
	return err
}

func (in *intake) dropAll(arrivals []arrival) {
	for i := range arrivals {
		in.Drop(&arrivals[i].place)
	}
}

// dropAnnounced releases the room of a message that may never arrive in full.
func (in *intake) dropAnnounced() {
	if in.announced && in.next.HasRoom() {
		in.Drop(&in.next)
		in.next = in.Defer(in.next.Size)
	}
}

// putBack undoes load, for a message whose room has been released.
func (in *intake) putBack(a *arrival) {
	a.place, a.reserved = in.Defer(int64(a.size)), 0
	in.Keep(&a.place, &a.Body)
}

// wantsMore reports whether the next arrival is within the demand, or near it. It needs source.mu.
func (r *reader) wantsMore() bool {
	const slack = 1 << 20
	window := r.source.demand.WindowBytes
	return len(r.waiting) == 0 || r.bytes-slack-window/4 <= window || r.bytes-r.intake.Bytes()-slack-window/4 <= window
}

func (r *reader) announced(bodySize, propertiesSize int) wire.Diversion {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	return r.intake.announce(bodySize, propertiesSize, r.wantsMore())
}

// awaitRoom gets room for the oldest waiting message. Only the goroutine that takes may call it.
func (r *reader) awaitRoom(ctx context.Context) error {
	s := r.source
	s.mu.Lock()
	var size int64
	if len(r.waiting) > 0 && !r.intake.Claim(&r.waiting[0].place) {
		size = r.waiting[0].place.Size
	}
	s.mu.Unlock()
	if size == 0 {
		return nil
	}
	if err := r.intake.Budget.Reserve(ctx, size); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(r.waiting) > 0 { // or the reader has closed
		r.intake.Granted(&r.waiting[0].place)
	}
	return nil
}

var _ connectors.Spiller = (*source)(nil)

func (s *source) Spill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.current; r != nil {
		for i := range r.waiting {
			r.intake.Spill(&r.waiting[i].place, &r.waiting[i].Body)
		}
	}
}
