// Package faults proves that the built binary loses nothing while it, its brokers and its connections fail.
//
// A seed fixes the faults, their order and their length, but not how the processes interleave. With -artifacts, go
// test keeps the bridge's configuration and log.
package faults

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var (
	seed         = flag.Uint64("seed", 1, "chooses the faults")
	faultCount   = flag.Int("faults", 32, "how many faults to inject")
	messageCount = flag.Int("messages", 40_000, "how many confirmed messages to send, over all routes")
)

const confirmTimeout = 2 * time.Second

func TestNothingIsLostUnderFaults(t *testing.T) {
	if *faultCount < 16 {
		t.Fatal("-faults must be 16 or more, to meet every kind")
	}
	r := newRig(t)
	r.awaitCalm()
	began, faults := time.Now(), deal(*seed, *faultCount)

	// The last process lives through the second half, and is measured once it has warmed up.
	warm, n := len(faults)*5/8, len(faults)
	var (
		before  usage
		samples []usage
		hits    int
	)
	for i, f := range faults {
		if i == warm {
			r.awaitCalm()
			before = r.bridge.usage().withLeastHeap(samples[i-n/16:])
		}
		strike, heal := r.aim(f)
		r.allow(*messageCount * (i + 1) / n)
		hit := r.awaitTraffic(f)
		strike()
		t.Logf("%s %3d: %v; traffic: %t", time.Now().Format("15:04:05.000"), i+1, f, hit)
		time.Sleep(f.lasts)
		heal()
		if samples = append(samples, r.bridge.usage()); hit {
			hits++
		}
	}
	r.awaitCalm()
	var after usage
	testbroker.Eventually(t, func() error {
		after = r.bridge.usage().withLeastHeap(samples[n-n/16:])
		return after.grewSince(before)
	})
	r.stopProducers()
	r.stopDrained()

	t.Logf("seed %d: %d faults in %v, of which %d met messages in flight: %s",
		*seed, n, time.Since(began).Round(time.Second), hits, summarize(faults))
	t.Logf("after fault %d: %v", warm, before)
	t.Logf("after fault %d: %v", n, after)
	if hits < n/4 {
		t.Errorf("only %d faults met messages in flight, which proves too little", hits)
	}
	r.checkHomes()
}

// awaitTraffic waits a while for the fault to have messages in flight to hurt, on a pipe that has recovered from the
// last. Where none comes, faults overlap.
func (r *rig) awaitTraffic(f fault) bool {
	const patience = 3 * time.Second
	for began := time.Now(); time.Since(began) < patience; time.Sleep(3 * time.Millisecond) {
		for _, p := range r.bridge.pipes() {
			exposed := slices.ContainsFunc(routes, func(r route) bool { return r.name == p.Queue && f.concerns(r) })
			if exposed && p.State == "running" && p.InFlight > 0 {
				return true
			}
		}
	}
	return false
}

func summarize(faults []fault) string {
	counts := map[string]int{}
	for _, f := range faults {
		if f.kind == killBroker {
			counts["kill "+f.target]++
		} else {
			counts[string(f.kind)]++
		}
	}
	return strings.TrimPrefix(fmt.Sprint(counts), "map")
}

func (r *rig) checkHomes() {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "route\texactly once\tconfirmed\tlost\tduplicated\treordered\taltered")
	for i, route := range routes {
		p := r.producers[i]
		d := r.check(route, p.confirmed)
		fmt.Fprintf(table, "%s\t%t\t%d\t%d\t%d\t%d\t%d\n",
			route.name, route.exactlyOnce, p.stored.Load(), len(d.lost), len(d.duplicated), len(d.reordered), len(d.altered))
		if breaches := d.breaches(route.exactlyOnce); breaches != "" {
			r.t.Errorf("%s: %s", route.name, breaches)
		}
	}
	_ = table.Flush() // to memory
	r.t.Logf("\n%s", &text)
}
