package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	firstStreamPrefetch = 8
	maxStreamPrefetch   = 4096

	// streamBudget is the least that a reader may hold of what it has fetched ahead, in bytes.
	streamBudget = 4 << 20
)

// streamReader reads a stream in order, with a prefetch that follows the size of its messages.
type streamReader struct {
	system *system
	queue  string
	memory connectors.Budget // nil for no limit
	cursor *cursor           // nil until it is needed
	next   int64             // where a new cursor begins
	fetch  []arrival         // taken from the cursor, and not yet read
	loaded bool              // the first of those

	prefetch int
	meanSize int64
}

// read returns the next message, or nil if none is at hand. It stays the next until skip.
func (r *streamReader) read(ctx context.Context, budget int64) (*arrival, error) {
	for len(r.fetch) == 0 {
		if r.cursor == nil {
			var err error
			if r.cursor, err = r.system.openCursor(ctx, r.queue, r.next, r.prefetch, budget, r.memory); err != nil {
				return nil, err
			}
		}
		if r.cursor.isSpent(r.prefetch) {
			r.close(ctx)
			continue
		}
		arrivals, err := r.cursor.take()
		if err != nil || len(arrivals) == 0 {
			r.cursor.intake.dropAll(arrivals)
			return nil, err
		}
		r.fetch = arrivals
		r.resize(budget)
	}
	return &r.fetch[0], nil
}

// resize changes the prefetch only when it is far from what fits, since that takes a new cursor.
func (r *streamReader) resize(budget int64) {
	const memory = 32 // messages
	for i := range r.fetch {
		size := int64(r.fetch[i].size)
		r.meanSize = cmp.Or(r.meanSize, size)
		r.meanSize += (size - r.meanSize) / memory
	}
	fits := int(min(max(budget/max(2*r.meanSize, 1), 1), maxStreamPrefetch))
	if 2*fits <= r.prefetch || fits >= 4*r.prefetch {
		r.prefetch = fits
	}
}

// hasRoom reports whether the next message can be loaded now.
func (r *streamReader) hasRoom() bool {
	return r.loaded || r.cursor.intake.Claim(&r.fetch[0].place)
}

// load brings the next message into memory, once there is room.
func (r *streamReader) load(ctx context.Context) error {
	in, a := &r.cursor.intake, &r.fetch[0]
	if !r.hasRoom() {
		if err := in.Budget.Reserve(ctx, a.place.Size); err != nil {
			return err
		}
		in.Granted(&a.place)
	}
	if r.loaded {
		return nil
	}
	r.loaded = true
	err := in.load(a)
	if err != nil {
		r.close(ctx) // the next cursor fetches it again
	}
	return err
}

// spill forgets all that was fetched ahead, which the stream still has.
func (r *streamReader) spill() {
	ctx, cancel := context.WithTimeout(r.system.alive, time.Second)
	defer cancel()
	r.close(ctx)
}

// skip leaves the message's room to the caller.
func (r *streamReader) skip(e *entry) {
	r.loaded = false
	r.fetch[0] = arrival{}
	r.fetch, r.next = r.fetch[1:], e.offset+1
}

// await returns once read may have more to tell.
func (r *streamReader) await(ctx context.Context) error {
	select {
	case <-r.cursor.changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *streamReader) close(ctx context.Context) {
	if r.cursor == nil {
		return
	}
	if r.loaded {
		r.cursor.intake.Budget.Release(r.fetch[0].reserved)
		r.fetch = r.fetch[1:]
	}
	r.cursor.intake.dropAll(r.fetch)
	r.cursor.close(ctx)
	r.cursor, r.fetch, r.loaded = nil, nil, false
}

// scanStream visits all that a stream holds, whether or not it was consumed.
func (s *system) scanStream(ctx context.Context, queue string, visit visitor) error {
	last, err := s.lastEntry(ctx, queue)
	if last == nil || err != nil {
		return err
	}
	r := streamReader{system: s, queue: queue, next: firstMessage, prefetch: firstStreamPrefetch}
	defer r.close(ctx)
	for r.next <= last.offset {
		a, err := r.read(ctx, streamBudget)
		if a == nil && err == nil {
			err = r.await(ctx)
		}
		if err != nil {
			return err
		} else if a == nil {
			continue
		}
		e, err := r.cursor.decode(a)
		if err != nil {
			return err
		}
		r.skip(&e)
		verdict, err := visit(e.Delivery)
		if err == nil && verdict&connectors.Remove != 0 {
			err = connectors.Mark(errors.ErrUnsupported, "no message can be removed from stream %q", queue)
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}
