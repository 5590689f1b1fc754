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
func (m *manager) decide(members table) (me member, certain bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	others := maps.Clone(members)
	delete(others, m.id)
	m.forgetIfChanged(slices.Sorted(maps.Keys(others)))
	wanted := m.dropIdle()

	taken, anyUnderloaded := map[string]bool{}, false
	for _, other := range others {
		anyUnderloaded = anyUnderloaded || other.Underloaded
		for _, name := range other.Owns {
			taken[name] = true
		}
	}
	total := member{Owns: wanted}.load()
	share := (total + len(others)) / (len(others) + 1)

	me, certain = member{Instance: m.instance}, true
	load := member{Owns: slices.Collect(maps.Keys(m.owned))}.load()
	for _, name := range wanted {
		switch {
		case taken[name]:
			delete(m.freeSince, name)
			if m.owned[name] { // the table was wiped, or this is an old copy of it
				certain = false
			}
		case m.owned[name]:
			me.Owns = append(me.Owns, name)
		case !isQueue(name) || load < share || !anyUnderloaded || m.unclaimedTooLong(name):
			me.Owns, certain = append(me.Owns, name), false
			if isQueue(name) {
				load++
			}
		}
	}
	me.Underloaded = load < share
	m.shedSurplus(me, others)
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
func (m *manager) dropIdle() []string {
	for name, d := range m.names {
		if d.holders == 0 && (d.waiters == 0 || m.shedding[name]) {
			d.end()
			delete(m.owned, name)
			delete(m.shedding, name)
		}
		if d.holders == 0 && d.waiters == 0 {
			delete(m.names, name)
			delete(m.freeSince, name)
		}
	}
	return slices.Sorted(maps.Keys(m.names))
}

// unclaimedTooLong reports whether a free name has been left to others for long enough.
// During a roll-out they may not know it.
func (m *manager) unclaimedTooLong(name string) bool {
	since, left := m.freeSince[name]
	if !left {
		m.freeSince[name] = time.Now()
	}
	m.kept[name] = left && time.Since(since) > 2*m.timing.beat
	return m.kept[name]
}

// shedSurplus asks pipes to hand over as many names as the underloaded members can take.
func (m *manager) shedSurplus(me member, others table) {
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
	surplus := min(max(load-ceiling, 1), room) - len(m.shedding) - len(m.freeSince)
	for _, name := range slices.Backward(me.Owns) {
		if surplus > 0 && isQueue(name) && m.owned[name] && !m.shedding[name] && !m.kept[name] {
			m.shedding[name] = true
			m.names[name].end()
			surplus--
		}
	}
}

// grant acts on a table that is known to be true of this member.
func (m *manager) grant(members table) {
	m.mu.Lock()
	defer m.mu.Unlock()
	owners := map[string]string{}
	clear(m.owned)
	for id, row := range members {
		for _, name := range row.Owns {
			if id == m.id {
				m.owned[name] = true
				delete(m.freeSince, name)
			} else {
				owners[name] = row.Instance
			}
		}
	}
	news := false
	for name, d := range m.names {
		switch {
		case !m.owned[name] && d.term != nil:
			d.term.lost.Store(true)
			d.end()
		case m.owned[name] && d.term == nil && d.holders == 0 && !m.shedding[name] && m.valid():
			d.term, news = &term{ending: make(chan struct{})}, true
		}
		if d.owner != owners[name] {
			d.owner, news = owners[name], true
		}
	}
	if news {
		m.announce()
	}
}
