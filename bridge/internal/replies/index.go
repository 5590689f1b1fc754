package replies

import (
	"context"
	"errors"
	"hash/fnv"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
)

// SearchableLog is a Log in which the records behind a forwarding queue can be found. With any other, tokens go in the ids.
type SearchableLog interface {
	// Span returns the oldest position and the newest.
	Span(ctx context.Context) (first, last uint64, err error)

	// ScanAfter visits the records after a position, oldest first, until visit fails.
	ScanAfter(ctx context.Context, position uint64, visit func(position uint64, data []byte) error) error
}

// generationSize bounds a recent map.
const generationSize = 1 << 16

// recent remembers at least the last generationSize keys, and at most twice as many.
type recent[V any] struct{ young, old map[uint64]V }

func (r *recent[V]) get(key uint64) (V, bool) {
	if value, ok := r.young[key]; ok {
		return value, true
	}
	value, ok := r.old[key]
	return value, ok
}

// put reports whether it forgot other keys.
func (r *recent[V]) put(key uint64, value V) (forgot bool) {
	if r.young == nil || len(r.young) == generationSize {
		forgot, r.old, r.young = r.old != nil, r.young, map[uint64]V{}
	}
	r.young[key] = value
	return forgot
}

// hashOf is stored in notes of answers, so it never changes.
func hashOf(texts ...string) uint64 {
	h := fnv.New64a()
	for _, text := range texts {
		_, _ = h.Write(append([]byte(text), 0)) // it never fails
	}
	return h.Sum64()
}

// index remembers where in the Log the requests through forwarding queues are. It learns of this
// process's own as they are written, and of others by a search. It is safe for concurrent use.
type index struct {
	mu      sync.Mutex
	latest  map[string]*caller // by forwarder: the request that is valid the longest
	pruneAt int
	places  recent[uint64] // by the hash of a forwarder and an id

	// A search that found nothing has added every record up to searched. If some were forgotten
	// since, another may go that far back, but such searches get a tenth of the time at most.
	searched    uint64
	forgot      bool
	searchAgain time.Time
}

func (x *index) add(r *record, now time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i, who := range r.callers {
		if !x.noteLatest(who, now) {
			continue
		}
		for _, id := range who.keys {
			key := hashOf(who.forwarder, id)
			known, _ := x.places.get(key)
			forgot := x.places.put(key, max(known, placeOf(r.position, i)))
			x.forgot = x.forgot || forgot
		}
	}
}

// noteLatest needs x.mu. It reports whether the request is valid, and went through a forwarding queue.
func (x *index) noteLatest(who *caller, now time.Time) bool {
	if who.forwarder == "" || !now.Before(who.expires) {
		return false
	}
	if len(x.latest) >= x.pruneAt {
		x.prune(now)
	}
	if known := x.latest[who.forwarder]; known == nil || who.expires.After(known.expires) {
		x.latest[who.forwarder] = who
	}
	return true
}

func (x *index) prune(now time.Time) {
	if x.latest == nil {
		x.latest = map[string]*caller{}
	}
	maps.DeleteFunc(x.latest, func(_ string, who *caller) bool { return !now.Before(who.expires) })
	x.pruneAt = 2*len(x.latest) + maxForwarders
}

func (x *index) latestThrough(forwarder string) *caller {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.latest[forwarder]
}

// validOn returns, for each forwarding queue on a system, the request that is valid the longest.
func (x *index) validOn(system string, now time.Time) map[string]*caller {
	x.mu.Lock()
	valid := maps.Clone(x.latest)
	x.mu.Unlock()
	maps.DeleteFunc(valid, func(name string, who *caller) bool {
		return !strings.HasPrefix(name, forwarderName(system, "")) || !now.Before(who.expires)
	})
	return valid
}

func (x *index) placeOf(forwarder, id string) (uint64, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.places.get(hashOf(forwarder, id))
}

// floor returns the position after which a search must look.
func (x *index) floor(last uint64, byID bool) uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.searched > last || byID && x.forgot && time.Now().After(x.searchAgain) { // a log that was lost starts again
		x.searched, x.forgot = 0, false
	}
	return x.searched
}

func (x *index) noteSearched(last uint64, took time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.searched == 0 {
		x.searchAgain = time.Now().Add(10 * took)
	}
	x.searched = max(x.searched, last)
}

// search is one look through the Log for a request that the index lacks.
type search struct {
	*store
	searchable SearchableLog
	index      *index
	now        time.Time
	wanted     func(*caller) bool
	found      *caller
}

// readAhead is how many positions a search reads past its request, since replies tend to come in order.
const readAhead = 256

// search returns nil if no request that is still valid passes the test. It goes on from the last one that
// it found, and then back from the newest in growing steps, so its cost follows the request's age.
func (s *store) search(ctx context.Context, x *index, byID bool, now time.Time, wanted func(*caller) bool) (*caller, error) {
	log, ok := s.log.(SearchableLog)
	if !ok {
		return nil, nil //nolint:nilnil // the reply is parked
	}
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	first, last, err := log.Span(limited)
	floor := max(x.floor(last, byID)+1, first) - 1
	look := search{store: s, searchable: log, index: x, now: now, wanted: wanted}
	if err == nil && s.searchedTo > floor {
		err = look.between(ctx, s.searchedTo, min(s.searchedTo+readAhead, last))
	}
	for upTo, step := last, uint64(8); err == nil && look.found == nil && upTo > floor; step *= 4 {
		after := upTo - min(step, upTo-floor)
		err, upTo = look.between(ctx, after, upTo), after
	}
	if err != nil {
		return nil, client.StateError("look for a return address", err)
	}
	if look.found == nil {
		x.noteSearched(last, time.Since(began))
	}
	return look.found, nil
}

var errFarEnough = errors.New("the search has read enough")

func (s *search) between(ctx context.Context, after, upTo uint64) (err error) {
	const fewReads = 8 // cost less than a scan
	visit := func(position uint64, data []byte) error {
		if position > upTo {
			return errFarEnough
		}
		if r, err := decodeRecord(position, data); err == nil {
			s.index.add(r, s.now)
			for _, who := range r.callers {
				if s.found == nil && s.now.Before(who.expires) && s.wanted(who) {
					s.found, upTo = who, min(upTo, position+readAhead)
				}
			}
		}
		return nil
	}
	if upTo > after+fewReads {
		err = s.searchable.ScanAfter(ctx, after, visit)
	} else {
		limited, cancel := context.WithTimeout(ctx, s.timeout)
		defer cancel()
		for position := after + 1; err == nil && position <= upTo; position++ {
			var data []byte
			data, err = s.log.Read(limited, position)
			if err == nil {
				err = visit(position, data)
			}
		}
	}
	if s.found != nil {
		s.searchedTo = upTo
	}
	if errors.Is(err, errFarEnough) {
		return nil
	}
	return err
}
