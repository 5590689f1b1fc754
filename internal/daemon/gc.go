package daemon

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/qbridge/qbridge/internal/cgroup"
)

const (
	// A busy pipe keeps a few MiB alive and makes garbage fast, so by default Go would collect many times a
	// second. Letting the heap reach this size saves most of that work, and keeps the process within 64 MiB.
	comfortableHeap = 24 << 20

	// Go's smallest heap is 4 MiB for each 100 percent.
	mostGCPercent = comfortableHeap / (4 << 20) * 100

	// A larger heap grows by this much, or by less if it consists of message bodies, which cost little to collect.
	largeGCPercent, leastGCPercent = 50, 20

	// A collection costs the same however little it frees, so a heap near that size may still grow by this much.
	leastGarbage = comfortableHeap / 2

	// With thousands of queues, a share of what is live would be hundreds of MiB. Below a tenth, collecting would cost too much.
	mostGarbage, hugeGCPercent = 48 << 20, 10
)

// TuneCollector makes the process collect garbage seldom while its heap is small, and often while it is large or near
// its container's limit. GOGC or GOMEMLIMIT in the environment turns that off.
func TuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		LimitHeap(math.MaxInt64)
		retune(100)
	}
}

// LimitHeap has garbage collected as often as it takes to stay within so many bytes, and within
// the container's limit. GOMEMLIMIT in the environment turns that off.
func LimitHeap(bytes int64) {
	if limit := cgroup.MemoryLimit(); os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(min(bytes, limit-limit/5)) // the rest is for the program's code and the kernel's buffers
	}
}

// retune runs after each collection.
func retune(current int) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"},
		{Name: "/gc/scan/heap:bytes"},
	}
	metrics.Read(samples)
	wanted := gcPercent(int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64()+samples[2].Value.Uint64()), int64(samples[3].Value.Uint64()))
	if wanted < current*9/10 || wanted > current*5/4 { // each change stops the world
		debug.SetGCPercent(wanted)
		current = wanted
	}
	runtime.AddCleanup(new(*byte), retune, current)
}

// gcPercent inverts Go's rule for the heap's goal: live + (live + roots) × percent / 100.
func gcPercent(live, roots, withPointers int64) int {
	percent := max(comfortableHeap-live, leastGarbage) * 100 / max(live+roots, 1)
	least := min(max(withPointers*100/max(live, 1), leastGCPercent), largeGCPercent)
	least = min(least, max(mostGarbage*100/max(live+roots, 1), hugeGCPercent))
	return int(min(max(percent, least), mostGCPercent))
}
