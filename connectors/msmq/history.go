package msmq

import (
	"crypto/sha256"
	"sync"
	"time"
)

// What MSMQ itself remembers to drop repeats.
const (
	rememberedIDs = 10_000
	rememberedFor = 30 * time.Minute
)

// A history knows the messages that this process has lately spooled. The spool
// knows them too, even after a crash, but not for long once they are forwarded.
type history struct {
	mu            sync.Mutex
	recent, older map[historyKey]int64 // when each arrived, in Unix seconds
}

type historyKey [16]byte

func keyOf(queue *address, identity string) historyKey {
	sum := sha256.Sum256([]byte(queue.Key() + "/" + identity))
	return historyKey(sum[:])
}

func (h *history) has(queue *address, identity string, now time.Time) bool {
	key := keyOf(queue, identity)
	h.mu.Lock()
	defer h.mu.Unlock()
	return now.Sub(time.Unix(max(h.recent[key], h.older[key]), 0)) < rememberedFor
}

func (h *history) add(queue *address, identity string, now time.Time) {
	if identity == "" {
		return
	}
	key := keyOf(queue, identity)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.recent == nil || len(h.recent) == rememberedIDs {
		h.recent, h.older = map[historyKey]int64{}, h.recent
	}
	h.recent[key] = now.Unix()
}
