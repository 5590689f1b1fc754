package nats

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// digest is an Outgoing.DedupKey as bytes.
type digest [20]byte

func digestOf(key string) (d digest, ok bool) {
	var text [2 * len(d)]byte
	if len(key) != len(text) {
		return digest{}, false
	}
	copy(text[:], key)
	if _, err := hex.Decode(d[:], text[:]); err != nil {
		return digest{}, false
	}
	return d, true
}

const (
	// Keys older than keysKeptFor are forgotten, if fewestKeys newer ones remain: a slow pipe has few messages unsettled.
	keysKeptFor = 2 * time.Minute
	fewestKeys  = 256

	// historyValidFor is well within a stream's usual duplicate window, which covers
	// what another instance has stored since the history was loaded.
	historyValidFor = time.Minute
)

// keyHistory remembers the keys that a pipe has lately stored at one address. The stream
// remembers them too, but only for its duplicate window. A nil history, for messages
// with no key, remembers nothing.
type keyHistory struct {
	created  time.Time   // the stream's
	receipts *receiptLog // nil where none can be kept
	loadedAt time.Time   // zero once a message has been sent

	keys     []digest // oldest first
	known    map[digest]struct{}
	loaded   int // how many of the keys were loaded; those stay known
	capacity int
	older    int // how many of the keys were there at olderAt
	olderAt  time.Time

	sentSince   int  // messages sent since the last compaction
	storedSince bool // one of them was stored
	compactNow  bool

	// After a restart, the messages that were stored and not settled come first.
	// Until one turns out to be new, each needs an answer of its own.
	lastWasNew, lastWasDuplicate bool

	refused map[digest]struct{} // keys that a full stream refused, and has not stored since
}

// historyFor returns the history of an address in a stream, loading it if need be.
func (k *sink) historyFor(ctx context.Context, a *address, s *stream) (*keyHistory, error) {
	name := s.config.Name + " " + a.Subject
	if h := k.histories[name]; h != nil && h.created.Equal(s.created) {
		return h, nil
	}
	h := &keyHistory{
		created: s.created, loadedAt: time.Now(), olderAt: time.Now(),
		capacity: 2 * max(k.options.Window, 1), known: map[digest]struct{}{},
	}
	if err := k.load(ctx, h, a, s); err != nil {
		s.stale.Store(true)
		return nil, err
	}
	if k.histories == nil {
		k.histories = map[string]*keyHistory{}
	}
	k.histories[name] = h
	return h, nil
}

// historyOf returns the history for a message that is about to be sent, or nil if it has no key.
func (k *sink) historyOf(it *item) (*keyHistory, error) {
	if it.key == "" {
		return nil, nil
	}
	h, err := k.historyFor(k.life, it.to, it.stream)
	if err != nil {
		return nil, err
	}
	if !h.loadedAt.IsZero() && time.Since(h.loadedAt) > historyValidFor {
		if err := k.load(k.life, h, it.to, it.stream); err != nil {
			return nil, err
		}
	}
	h.loadedAt = time.Time{}
	k.compactIfDue(k.life, h)
	return h, nil
}

// load adds the keys that the receipts prove, and looks in the stream itself for those that they leave open.
func (k *sink) load(ctx context.Context, h *keyHistory, a *address, s *stream) error {
	info, err := k.link.stream(ctx, s.config.Name)
	if err != nil {
		return err
	}
	h.receipts, err = k.openReceipts(ctx, a, s, info.State.LastSeq)
	if err != nil || info.State.LastSeq == 0 {
		return err
	}
	found, timeLimit := evidence{searchFrom: 1}, fullSearchTime
	if h.receipts != nil {
		if found, err = h.receipts.read(ctx, k.options.OnProgress); err != nil {
			return err
		}
		timeLimit = briefSearchTime
	}
	held, err := k.lookBack(ctx, a, info, found.searchFrom, h.capacity, timeLimit)
	if err != nil {
		return err
	}
	for _, d := range append(found.keys, held...) {
		h.add(d)
	}
	h.loaded = len(h.keys)
	h.sentSince, h.compactNow = found.receipts, found.searchFrom <= info.State.LastSeq
	k.compactIfDue(ctx, h)
	return nil
}

// compactIfDue forgets the oldest keys, and replaces the receipts with a list of the rest.
func (k *sink) compactIfDue(ctx context.Context, h *keyHistory) {
	if !h.compactNow && h.sentSince < max(fewestKeys, min(len(h.keys), h.capacity)/2) {
		return
	}
	excess := max(len(h.keys)-h.capacity, 0)
	if time.Since(h.olderAt) > keysKeptFor && len(h.keys)-h.older >= fewestKeys {
		excess, h.older, h.olderAt = max(excess, h.older), len(h.keys), time.Now()
	}
	for _, d := range h.keys[min(h.loaded, excess):excess] {
		delete(h.known, d)
	}
	h.keys, h.older, h.loaded = slices.Delete(h.keys, 0, excess), max(h.older-excess, 0), max(h.loaded-excess, 0)
	h.sentSince, h.storedSince, h.compactNow = 0, false, false
	if h.receipts == nil {
		return
	}
	err := h.receipts.checkpoint(ctx, h.keys)
	if err != nil && ctx.Err() == nil {
		k.warnOfNoReceipts(h.receipts.home, err)
	}
	if errors.Is(err, connectors.ErrDenied) {
		h.receipts = nil
	}
}

func (h *keyHistory) add(d digest) {
	before := len(h.known)
	h.known[d] = struct{}{}
	if len(h.known) > before {
		h.keys = append(h.keys, d)
	}
}

func (h *keyHistory) has(it *item) bool {
	_, ok := h.known[it.digest]
	return ok && it.digest != digest{}
}

// split returns the messages at the front that are all known to be stored, or all not.
func (h *keyHistory) split(round []*item) (front []*item, stored bool) {
	if h == nil {
		return round, false
	}
	stored = h.has(round[0])
	if !stored && !h.lastWasNew && !h.lastWasDuplicate {
		return round[:1], false
	}
	n := 1
	for n < len(round) && h.has(round[n]) == stored && round[n].key != round[n-1].key {
		n++
	}
	return round[:n], stored
}

func (h *keyHistory) inDoubt() bool { return h != nil && !h.lastWasNew }

func (h *keyHistory) receiptLog() *receiptLog {
	if h == nil {
		return nil
	}
	return h.receipts
}

// record takes note of a round's results, and may turn one into errNotSent.
func (h *keyHistory) record(round []*item, results []error) {
	if h == nil {
		return
	}
	h.sentSince += len(round)
	for i, it := range round {
		err := results[i]
		if errors.Is(err, errNotSent) {
			continue
		}
		h.lastWasNew, h.lastWasDuplicate = err == nil, errors.Is(err, connectors.ErrDuplicate)
		if h.lastWasNew || h.lastWasDuplicate {
			h.add(it.digest)
			h.storedSince = true
			delete(h.refused, it.digest)
		} else {
			results[i] = h.noteFailure(it, err)
		}
	}
}

// noteFailure works around replicated streams before release 2.12, which remember a refused
// message's id for the whole duplicate window. Such a message is resent under another id.
func (h *keyHistory) noteFailure(it *item, err error) error {
	_, wasRefused := h.refused[it.digest]
	switch {
	case errors.Is(err, connectors.ErrFull):
		if h.refused == nil || len(h.refused) > h.capacity { // those that were parked are never deleted
			h.refused = map[digest]struct{}{}
		}
		h.refused[it.digest] = struct{}{}
		h.compactNow = h.compactNow || h.storedSince && errors.Is(err, errStorageFull) // the receipts take up room too
	case errors.Is(err, errIDReserved) && wasRefused:
		delete(h.refused, it.digest)
		it.setMessageID(keyPrefix + it.key + "." + rand.Text()[:6])
		return errNotSent
	}
	return err
}

func (it *item) setMessageID(id string) {
	for i := 0; i < len(it.pairs); i += 2 {
		if it.pairs[i] == headerMsgID {
			it.size += len(id) - len(it.pairs[i+1])
			it.pairs[i+1] = id
		}
	}
}
