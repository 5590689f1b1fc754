package pipe

import (
	"hash/maphash"
	"sync"

	"github.com/qbridge/qbridge/bridge/internal/convert"
)

// rememberedMessages is more than a source can have settled and not yet stored as settled.
const rememberedMessages = 8192

var hashSeed = maphash.MakeSeed()

// settledMessages remembers the latest at-most-once messages, by id and body. A quorum
// queue that loses its leader forgets its last acks, and delivers those messages again.
type settledMessages struct {
	mu           sync.Mutex
	newer, older map[uint64]struct{}
}

// dropRepeats takes transfers that have just been settled. It passes over messages
// with no id, since two of those may be alike and both be wanted.
func (s *settledMessages) dropRepeats(transfers []*convert.Transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range transfers {
		m := t.In.Message
		if m.ID == "" || !t.IsPending() || !goesAtMostOnce(t) {
			continue
		}
		key := maphash.Comparable(hashSeed, [2]uint64{maphash.String(hashSeed, m.ID), maphash.Bytes(hashSeed, m.Body)})
		_, isNewer := s.newer[key]
		_, isOlder := s.older[key]
		if t.In.Redelivered && (isNewer || isOlder) {
			t.Drop("at most once: its source delivered it again after it was acknowledged")
		}
		if s.newer == nil || len(s.newer) == rememberedMessages {
			s.newer, s.older = map[uint64]struct{}{}, s.newer
		}
		s.newer[key] = struct{}{}
	}
}
