// Package sent remembers the latest at-most-once messages, so that none is sent twice.
//
// Settling a message first is not enough. A broker that crashes, or a quorum queue that changes its leader
// or is cut off from a node, may undo a settlement, and AMQP has no request that proves one committed. Nor can
// every redelivered message be dropped, since most were only prefetched. So a message's fingerprint is
// stored before it is sent, and a redelivery that has a stored fingerprint is a repeat.
package sent

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/connectors"
)

// The fingerprints fill a ring of pages, in turn:
//
//	key    "sent ", 32 hexadecimal digits of the SHA-256 of the record's name, " ", and the page's number
//	value  version, the count of all fingerprints ever added, and up to pageSize fingerprints, each in 8 bytes, big-endian
const (
	version  = 1
	pages    = 24
	pageSize = 512
	pageHead = 1 + 8

	// Capacity is how many messages a Record remembers.
	Capacity = pages * pageSize
)

// fingerprint is 0 for a message that has been forgotten, and odd for one that has no id or Identity.
type fingerprint uint64

func fingerprintOf(d *connectors.Delivery) fingerprint {
	m, hash := d.Message, sha256.New()
	if d.Identity != "" {
		hash.Write([]byte(d.Identity))
	} else {
		hash.Write(fmt.Appendf(nil, "%q%q%d:", m.ID, m.CorrelationID, m.SentAt.UnixMicro()))
		hash.Write(m.Body)
	}
	f := fingerprint(binary.BigEndian.Uint64(hash.Sum(nil)))
	if d.Identity == "" && m.ID == "" {
		return f | 1
	}
	return f &^ 1
}

func (f fingerprint) isAnonymous() bool { return f&1 != 0 }

// inherited is the redelivery count of a message that was loaded from the store, and so sent by an earlier reader.
const inherited = -1

// Record is for one reading of a source, and one goroutine at a time.
type Record struct {
	store   connectors.Store // may be nil
	name    string
	timeout time.Duration

	ring         []fingerprint
	redeliveries []int32 // of each message in ring, when it last came
	added        uint64
	unsaved      [pages]bool
	loaded       bool
	caughtUp     bool // a first delivery has come, so no redelivery from an earlier reader is left
}

// NewRecord returns a record without reading it. With no store, it knows nothing of earlier readers.
func NewRecord(store connectors.Store, name string, timeout time.Duration) *Record {
	return &Record{store: store, name: name, timeout: timeout, loaded: store == nil}
}

func (r *Record) key(page int) string {
	sum := sha256.Sum256([]byte(r.name))
	return fmt.Sprintf("sent %x %d", sum[:16], page)
}

// Load must succeed before Admit is called. It reads the store only once.
func (r *Record) Load(ctx context.Context) error {
	if r == nil || r.loaded {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	var ring []fingerprint
	for page := 0; page < pages && len(ring) == page*pageSize; page++ {
		value, err := r.store.Get(ctx, r.key(page))
		if err != nil {
			return client.StateError("read the record of at-most-once messages", err)
		} else if value == nil {
			break
		}
		if size := len(value) - pageHead; size < 0 || value[0] != version || size%8 != 0 || size > 8*pageSize {
			return client.StateError("read the record of at-most-once messages", errors.New("it is damaged, or from a later release"))
		}
		r.added = max(r.added, binary.BigEndian.Uint64(value[1:]))
		for stored := range slices.Chunk(value[pageHead:], 8) {
			ring = append(ring, fingerprint(binary.BigEndian.Uint64(stored)))
		}
	}
	if len(ring) < Capacity { // a crash may have come between two pages
		r.added = uint64(len(ring))
	}
	r.ring, r.redeliveries, r.loaded = ring, slices.Repeat([]int32{inherited}, len(ring)), true
	return nil
}

// Admit reports false if the message may have been sent already. Otherwise it adds it, and it may be sent after Save.
//
// Among identical messages, each recorded one matches a single redelivery, whose count must be higher than its own.
func (r *Record) Admit(d *connectors.Delivery) bool {
	f, redeliveries := fingerprintOf(d), int32(min(d.Redeliveries, math.MaxInt32))
	switch {
	case d.Identity != "":
		if slices.Contains(r.ring, f) {
			return false
		}
	case redeliveries == 0:
		r.caughtUp = true
	default:
		for i, other := range r.ring {
			if other == f && r.redeliveries[i] < redeliveries {
				r.redeliveries[i] = redeliveries
				return false
			}
		}
	}
	if len(r.ring) < Capacity {
		r.ring, r.redeliveries = append(r.ring, 0), append(r.redeliveries, 0)
	}
	i := int(r.added % Capacity)
	r.set(i, f)
	r.redeliveries[i] = redeliveries
	r.added++
	return true
}

func (r *Record) set(i int, f fingerprint) { r.ring[i], r.unsaved[i/pageSize] = f, true }

// Forget undoes Admit, for a message that certainly did not arrive.
func (r *Record) Forget(d *connectors.Delivery) {
	if i := slices.Index(r.ring, fingerprintOf(d)); i >= 0 {
		r.set(i, 0)
	}
}

// ForgetAlike is called when a source has closed cleanly. If its producers send identical messages, prefetched ones
// would be taken for repeats when they are redelivered, so it forgets every fingerprint that could be mistaken.
func (r *Record) ForgetAlike(unsettled []*connectors.Delivery) {
	if len(r.ring) == 0 {
		return
	}
	counts := make(map[fingerprint]int, len(r.ring))
	for _, f := range r.ring {
		counts[f]++
	}
	for _, d := range unsettled {
		if d.Identity == "" && d.Redeliveries == 0 {
			counts[fingerprintOf(d)]++
		}
	}
	anonymousAlike := slices.ContainsFunc(r.ring, func(f fingerprint) bool { return f.isAnonymous() && counts[f] > 1 })
	for i, f := range r.ring {
		alike := f != 0 && counts[f] > 1 || f.isAnonymous() && anonymousAlike
		if alike && (r.caughtUp || r.redeliveries[i] != inherited) {
			r.set(i, 0)
		}
	}
}

// Save stores what has changed. On a nil Record it does nothing, and so does Load.
func (r *Record) Save(ctx context.Context) error {
	if r == nil || r.store == nil {
		return nil
	}
	for page, unsaved := range r.unsaved {
		if !unsaved {
			continue
		}
		value := binary.BigEndian.AppendUint64(append(make([]byte, 0, pageHead+8*pageSize), version), r.added)
		for _, f := range r.ring[page*pageSize : min((page+1)*pageSize, len(r.ring))] {
			value = binary.BigEndian.AppendUint64(value, uint64(f))
		}
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		err := r.store.Put(ctx, r.key(page), value)
		cancel()
		if err != nil {
			return client.StateError("record at-most-once messages", err)
		}
		r.unsaved[page] = false
	}
	return nil
}
