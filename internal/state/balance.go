package state

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// balance is a steward's view of which names it should own.
type balance struct {
	// owned has only names that a confirmed write of the table gave to this member,
	// and loses them before a write gives them away.
	owned map[string]bool

	shedding  map[string]bool      // being handed over, once their pipes have drained
	freeSince map[string]time.Time // left for a member that is short
	unwanted  map[string]bool      // were left in vain, so they stay here
	members   []string             // among whom they were unwanted
}

func counts(name string) bool { return !strings.HasPrefix(name, "/") }

func (m member) load() (n int) {
	for _, name := range m.Owns {
		if counts(name) {
			n++
		}
	}
	return n
}

// decide returns this member's next row, and whether it is sure to own all of that already.
func (s *steward) decide(members table) (me member, certain bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := maps.Clone(members)
	delete(others, s.id)
	s.forgetIfChanged(slices.Sorted(maps.Keys(others)))
	wanted := s.dropIdle()

	taken, anyShort := map[string]bool{}, false
	for _, other := range others {
		anyShort = anyShort || other.Short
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
		case !counts(name) || load < share || !anyShort || s.leftInVain(name):
			me.Owns, certain = append(me.Owns, name), false
			if counts(name) {
				load++
			}
		}
	}
	me.Short = load < share
	s.shedSurplus(me, others)
	return me, certain
}

func (b *balance) forgetIfChanged(members []string) {
	if b.owned == nil {
		b.owned, b.shedding, b.freeSince, b.unwanted = map[string]bool{}, map[string]bool{}, map[string]time.Time{}, map[string]bool{}
	}
	if !slices.Equal(b.members, members) {
		b.members = members
		clear(b.unwanted)
	}
}

// dropIdle gives up the names that no pipe works under any more, and returns those
// that are still wanted, sorted.
func (s *steward) dropIdle() []string {
	for name, c := range s.claims {
		if c.holders == 0 && (c.waiters == 0 || s.shedding[name]) {
			c.end()
			delete(s.owned, name)
			delete(s.shedding, name)
		}
		if c.holders == 0 && c.waiters == 0 {
			delete(s.claims, name)
			delete(s.freeSince, name)
		}
	}
	return slices.Sorted(maps.Keys(s.claims))
}

// leftInVain reports whether a free name has been left to others for long enough.
// During a roll-out they may not know it.
func (s *steward) leftInVain(name string) bool {
	since, left := s.freeSince[name]
	if !left {
		s.freeSince[name] = time.Now()
	}
	s.unwanted[name] = left && time.Since(since) > 2*s.timing.beat
	return s.unwanted[name]
}

// shedSurplus asks pipes to hand over as many names as the members that are short can take.
func (s *steward) shedSurplus(me member, others table) {
	load, room, sum := me.load(), 0, me.load()
	for _, other := range others {
		sum += other.load()
	}
	ceiling := (sum + len(others)) / (len(others) + 1)
	for _, other := range others {
		if other.Short && other.load() < load-1 {
			room += ceiling - other.load()
		}
	}
	surplus := min(max(load-ceiling, 1), room) - len(s.shedding) - len(s.freeSince)
	for _, name := range slices.Backward(me.Owns) {
		if surplus > 0 && counts(name) && s.owned[name] && !s.shedding[name] && !s.unwanted[name] {
			s.shedding[name] = true
			s.claims[name].end()
			surplus--
		}
	}
}

// grant acts on a table that is known to be true of this member.
func (s *steward) grant(members table) {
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
	for name, c := range s.claims {
		switch {
		case !s.owned[name] && c.tenure != nil:
			c.tenure.lost.Store(true)
			c.end()
		case s.owned[name] && c.tenure == nil && c.holders == 0 && !s.shedding[name] && s.valid():
			c.tenure, news = &tenure{ending: make(chan struct{})}, true
		}
		if c.owner != owners[name] {
			c.owner, news = owners[name], true
		}
	}
	if news {
		s.announce()
	}
}
