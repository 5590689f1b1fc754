package faults

import (
	"fmt"
	"slices"
	"testing"
)

// The slack is for what opens on demand: a system's connections for bulk traffic, and the keys that an exactly-once
// pipe remembers.
const (
	goroutineSlack  = 12
	descriptorSlack = 3
	heapSlack       = 8 << 20
)

// grewSince compares two moments at which the bridge was idle.
func (u usage) grewSince(before usage) error {
	if u.goroutines > before.goroutines+goroutineSlack || u.descriptors > before.descriptors+descriptorSlack || u.liveHeap > before.liveHeap+heapSlack {
		return fmt.Errorf("the bridge grew from %v to %v", before, u)
	}
	return nil
}

// withLeastHeap returns u with the least live heap of the samples. The last collection may have counted messages in
// flight, while a leak raises every sample.
func (u usage) withLeastHeap(samples []usage) usage {
	for _, sample := range samples {
		u.liveHeap = min(u.liveHeap, sample.liveHeap)
	}
	return u
}

func TestGrowthIsSeen(t *testing.T) {
	before := usage{goroutines: 80, descriptors: 20, liveHeap: 6 << 20}
	busy := usage{goroutines: 80, descriptors: 20, liveHeap: 30 << 20}
	if err := busy.withLeastHeap([]usage{busy, before}).grewSince(before); err != nil {
		t.Error(err)
	}
	for _, leaked := range []usage{
		{goroutines: 100, descriptors: 20, liveHeap: 6 << 20},
		{goroutines: 80, descriptors: 25, liveHeap: 6 << 20},
		busy.withLeastHeap(slices.Repeat([]usage{busy}, 3)),
	} {
		if leaked.grewSince(before) == nil {
			t.Errorf("%v passes for %v", leaked, before)
		}
	}
}
