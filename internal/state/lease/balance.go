package lease

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// balance is a manager's view of which names it should own.
type balance struct {
	// owned has only names that a confirmed write of the table gave to this member,
	// and loses them before a write gives them away.
	owned map[string]bool

	shedding  map[string]bool      // being handed over, once their pipes have drained
	freeSince map[string]time.Time // left for an underloaded member
	kept      map[string]bool      // no other member took them, so they are not offered again
	members   []string             // the other members when kept was filled
}

// isQueue tells the catalog's queues from the bridge's own, which are not balanced.
func isQueue(name string) bool { return !strings.HasPrefix(name, "/") }

func (m member) load() (n int) {
	for _, name := range m.Owns {
		if isQueue(name) {
			n++
		}
	}
	return n
}

// decide returns this member's next row, and whether it is sure to own all of that already.
func (s *manager) decide(members table) (me member, certain bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := maps.Clone(members)
	delete(others, s.id)
	s.forgetIfChanged(slices.Sorted(maps.Keys(others)))
	wanted := s.dropIdle()

	taken, anyUnderloaded := map[string]bool{}, false
	for _, other := range others {
		anyUnderloaded = anyUnderloaded || other.Underloaded
		for _, name := range other.Owns {
			taken[name] = true
		}
	}
	total := member{Owns: wanted}.load()
	share := (total + len(others)) / (len(others) + 1)

	me, certain = member{Instance: s.instance}, true
	load := member{Owns: slices.Collect(maps.Keys(s.owned))}.load()
	for _, name := range wanted {
		switch {
		case taken[name]:
			delete(s.freeSince, name)
			if s.owned[name] { // the table was wiped, or this is an old copy of it
				certain = false
			}
		case s.owned[name]:
			me.Owns = append(me.Owns, name)
		case !isQueue(name) || load < share || !anyUnderloaded || s.unclaimedTooLong(name):
			me.Owns, certain = append(me.Owns, name), false
			if isQueue(name) {
				load++
			}
		}
	}
	me.Underloaded = load < share
	s.shedSurplus(me, others)
	return me, certain
}

func (b *balance) forgetIfChanged(members []string) {
	if b.owned == nil {
		b.owned, b.shedding, b.freeSince, b.kept = map[string]bool{}, map[string]bool{}, map[string]time.Time{}, map[string]bool{}
	}
	if !slices.Equal(b.members, members) {
		b.members = members
		clear(b.kept)
	}
}

// dropIdle gives up the names that no pipe works under any more, and returns those
// that are still wanted, sorted.
func (s *manager) dropIdle() []string {
	for name, c := range s.names {
		if c.holders == 0 && (c.waiters == 0 || s.shedding[name]) {
			c.end()
			delete(s.owned, name)
			delete(s.shedding, name)
		}
		if c.holders == 0 && c.waiters == 0 {
			delete(s.names, name)
			delete(s.freeSince, name)
		}
	}
	return slices.Sorted(maps.Keys(s.names))
}

// unclaimedTooLong reports whether a free name has been left to others for long enough.
// During a roll-out they may not know it.
func (s *manager) unclaimedTooLong(name string) bool {
	since, left := s.freeSince[name]
	if !left {
		s.freeSince[name] = time.Now()
	}
	s.kept[name] = left && time.Since(since) > 2*s.timing.beat
	return s.kept[name]
}

// shedSurplus asks pipes to hand over as many names as the underloaded members can take.
func (s *manager) shedSurplus(me member, others table) {
	load, room, sum := me.load(), 0, me.load()
	for _, other := range others {
		sum += other.load()
	}
	ceiling := (sum + len(others)) / (len(others) + 1)
	for _, other := range others {
		if other.Underloaded && other.load() < load-1 {
			room += ceiling - other.load()
		}
	}
	surplus := min(max(load-ceiling, 1), room) - len(s.shedding) - len(s.freeSince)
	for _, name := range slices.Backward(me.Owns) {
		if surplus > 0 && isQueue(name) && s.owned[name] && !s.shedding[name] && !s.kept[name] {
			s.shedding[name] = true
			s.names[name].end()
			surplus--
		}
	}
}

// grant acts on a table that is known to be true of this member.
func (s *manager) grant(members table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owners := map[string]string{}
	clear(s.owned)
	for id, m := range members {
		for _, name := range m.Owns {
			if id == s.id {
				s.owned[name] = true
				delete(s.freeSince, name)
			} else {
				owners[name] = m.Instance
			}
		}
	}
	news := false
	for name, c := range s.names {
		switch {
		case !s.owned[name] && c.term != nil:
			c.term.lost.Store(true)
			c.end()
		case s.owned[name] && c.term == nil && c.holders == 0 && !s.shedding[name] && s.valid():
			c.term, news = &term{ending: make(chan struct{})}, true
		}
		if c.owner != owners[name] {
			c.owner, news = owners[name], true
		}
	}
	if news {
		s.announce()
	}
}
