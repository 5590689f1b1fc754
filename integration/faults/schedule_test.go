package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// kind is a kind of fault.
type kind struct {
	name    string
	targets []string // systems, bridges or routes, of which each fault has one

	// aim, if set, does what takes too long to do while messages are in flight.
	aim func(*rig, fault)

	// strike causes the fault, and fails the test unless it can show that it has.
	strike func(*rig, fault) (heal func())

	per500 int // how many of 500 faults are of this kind, if it is costly
	weight int // otherwise, its share of the rest
	phase  phase

	overlaps   int  // how many of the next faults strike before this one is healed
	endsRun    bool // the last of this kind is among the run's last faults, and is never healed
	alone      bool // all earlier faults are healed first
	silent     bool // connections stay open, so now and then it outlasts confirm_timeout
	ownTraffic bool // strike makes the backlog that it needs
}

// phase says where in a run a kind may come. One process lives through the second half, in which a leak can build up.
type phase int

const (
	anyTime   phase = iota
	firstHalf       // it kills that process
	atAudit         // it destroys messages, as soon as verify has passed their route
	late            // it makes RabbitMQ forget the counters by which verify proves, so it comes after those
)

// auditAt is how many of n faults come before the first audit.
func auditAt(n int) int { return n * 5 / 8 }

type fault struct {
	*kind
	target  string
	lasts   time.Duration // before the next fault
	forGood bool
}

func (f fault) String() string { return fmt.Sprintf("%s (%s)", f.name, f.target) }

// leastFaults leaves room for every kind in its phase.
const leastFaults = 28

// deal returns the seed's n faults, among them every kind.
func deal(kinds []*kind, seed uint64, n int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	faults, end := make([]fault, n), n
	place := func(k *kind, from, to int) {
		slots := random.Perm(to - from)
		faults[from+slots[slices.IndexFunc(slots, func(i int) bool { return faults[from+i].kind == nil })]].kind = k
	}
	firstLate := auditAt(n)
	for _, k := range kinds {
		if k.endsRun {
			end--
			faults[end] = fault{kind: k, forGood: true}
		} else if k.phase == atAudit {
			faults[firstLate].kind = k
			firstLate++
		}
	}
	var cheap []*kind
	for _, span := range []struct {
		phase    phase
		from, to int
	}{{firstHalf, 0, n / 2}, {late, firstLate, end}, {anyTime, 0, end}} {
		for _, k := range kinds {
			if k.phase != span.phase {
				continue
			}
			cheap = append(cheap, slices.Repeat([]*kind{k}, k.weight)...)
			times := max(1, k.per500*n/500)
			if k.endsRun {
				times--
			}
			for range times {
				place(k, span.from, span.to)
			}
		}
	}
	turns := map[*kind]int{}
	for i := range faults {
		f := &faults[i]
		if f.kind == nil {
			f.kind = cheap[random.IntN(len(cheap))]
		}
		if turns[f.kind] == 0 {
			turns[f.kind] = 1 + random.IntN(100)
		}
		turns[f.kind]++
		f.target, f.lasts = f.targets[turns[f.kind]%len(f.targets)], time.Duration(20+random.IntN(300))*time.Millisecond
		if f.silent && random.IntN(8) == 0 {
			f.lasts += confirmTimeout
		}
	}
	return faults
}

func TestASeedGivesItsOwnSchedule(t *testing.T) {
	if faults := deal(kinds, 1, 32); !slices.Equal(faults, deal(kinds, 1, 32)) || slices.Equal(faults, deal(kinds, 2, 32)) {
		t.Error("the schedule does not follow from the seed")
	}
	for seed := range uint64(50) {
		for _, n := range []int{leastFaults, 500} {
			faults := deal(kinds, seed, n)
			for _, k := range kinds {
				if !slices.ContainsFunc(faults, func(f fault) bool { return f.kind == k }) {
					t.Errorf("seed %d: %d faults lack %q", seed, n, k.name)
				}
			}
			for i, f := range faults {
				if f.phase == firstHalf && i >= n/2 || f.phase >= atAudit && i < auditAt(n) {
					t.Errorf("seed %d: %v is number %d of %d", seed, f, i+1, n)
				}
			}
		}
	}
}
