package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// A busy pipe keeps a few MiB alive and makes garbage fast, so by default Go would collect many times a
	// second. Letting the heap reach this size saves most of that work, and keeps the process within 64 MiB.
	comfortableHeap = 24 << 20

	// Go's smallest heap is 4 MiB for each 100 percent.
	mostGCPercent = comfortableHeap / (4 << 20) * 100

	// Large heaps consist of message bodies, which cost little to collect.
	leastGCPercent = 50
)

// TuneCollector makes the process collect garbage seldom while its heap is small, and often while it is large. GOGC or
// GOMEMLIMIT in the environment turns that off.
func TuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		retune(100)
	}
}

// retune runs after each collection.
func retune(current int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	wanted := gcPercent(int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64()+samples[2].Value.Uint64()))
	if wanted < current*9/10 || wanted > current*5/4 { // each change stops the world
		debug.SetGCPercent(wanted)
		current = wanted
	}
	runtime.AddCleanup(new(*byte), retune, current)
}

// gcPercent inverts Go's rule for the heap's goal: live + (live + roots) × percent / 100.
func gcPercent(live, roots int64) int {
	percent := (comfortableHeap - live) * 100 / max(live+roots, 1)
	return int(min(max(percent, leastGCPercent), mostGCPercent))
}
