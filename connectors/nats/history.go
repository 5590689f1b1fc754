package nats

import (
	"encoding/hex"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// digest is an Outgoing.DedupKey as bytes.
type digest [20]byte

func digestOf(key string) (d digest, ok bool) {
	var text [2 * len(d)]byte
	if len(key) != len(text) {
		return d, false
	}
	copy(text[:], key)
	_, err := hex.Decode(d[:], text[:])
	return d, err == nil
}

// keyHistory remembers the keys that a pipe has lately stored in one stream. The stream
// remembers them too, but only for its duplicate window. A nil keyHistory, for messages
// with no key, remembers nothing.
type keyHistory struct {
	created  time.Time // the stream's
	capacity int

	recent, older map[digest]struct{}
	recentSince   time.Time

	// After a restart, the messages that were stored and not settled come first.
	// Until one turns out to be new, each needs an answer of its own.
	lastWasNew, lastWasDuplicate bool
}

func (k *sink) historyFor(it *item) (*keyHistory, error) {
	if it.key == "" {
		return nil, nil
	}
	name := it.stream.config.Name + " " + it.to.Subject
	history := k.histories[name]
	if history != nil && history.created.Equal(it.stream.created) {
		return history, nil
	}
	history = &keyHistory{created: it.stream.created, capacity: 2 * max(k.options.Window, 1), recentSince: time.Now()}
	var err error
	if history.older, err = k.lookBack(it, history.capacity); err != nil {
		it.stream.stale.Store(true)
		return nil, err
	}
	if k.histories == nil {
		k.histories = map[string]*keyHistory{}
	}
	k.histories[name] = history
	return history, nil
}

func (b *keyHistory) has(key string) bool {
	d, ok := digestOf(key)
	if !ok {
		return false
	}
	if _, ok = b.recent[d]; !ok {
		_, ok = b.older[d]
	}
	return ok
}

// split returns the messages at the front that are all known to be stored, or all not.
func (b *keyHistory) split(round []*item) (front []*item, stored bool) {
	if b == nil {
		return round, false
	}
	stored = b.has(round[0].key)
	if !stored && !b.lastWasNew && !b.lastWasDuplicate {
		return round[:1], false
	}
	n := 1
	for n < len(round) && b.has(round[n].key) == stored && round[n].key != round[n-1].key {
		n++
	}
	return round[:n], stored
}

func (b *keyHistory) inDoubt() bool { return b != nil && !b.lastWasNew }

func (b *keyHistory) record(round []*item, results []error) {
	if b == nil {
		return
	}
	// A slow pipe has few messages unsettled, so it need not fill its keyHistory.
	const fewest, longest = 256, 2 * time.Minute
	if len(b.recent) >= b.capacity || len(b.recent) >= fewest && time.Since(b.recentSince) > longest {
		b.recent, b.older, b.recentSince = make(map[digest]struct{}, len(b.recent)), b.recent, time.Now()
	}
	if b.recent == nil {
		b.recent = map[digest]struct{}{}
	}
	for i, it := range round {
		if errors.Is(results[i], errNotSent) {
			continue
		}
		b.lastWasNew, b.lastWasDuplicate = results[i] == nil, errors.Is(results[i], connectors.ErrDuplicate)
		if d, ok := digestOf(it.key); ok && (b.lastWasNew || b.lastWasDuplicate) {
			b.recent[d] = struct{}{}
		}
	}
}
