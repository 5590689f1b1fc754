package faults

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	seed         = flag.Uint64("seed", 1, "chooses the faults")
	faultCount   = flag.Int("faults", 36, "how many faults to inject")
	messageCount = flag.Int("messages", 20_000, "how many confirmed messages to send at least, over all routes")
	patience     = flag.Duration("patience", 90*time.Second, "how long a route may stand still before it fails")
)

const confirmTimeout = 2 * time.Second

func TestNothingIsLostUnderFaults(t *testing.T) { runFaults(t, routes, kinds) }

func runFaults(t *testing.T, routes []route, kinds []*kind) {
	if *faultCount < leastFaults {
		t.Fatalf("-faults must be %d or more, to meet every kind", leastFaults)
	}
	r := &run{rig: newRig(t, routes), tallies: map[*kind]*tally{}}
	r.awaitFlow()
	began, faults := time.Now(), deal(kinds, *seed, *faultCount)

	// The last process lives through the second half, and is measured once it has warmed up.
	warm, n := auditAt(len(faults)), len(faults)
	var (
		before, after usage
		samples       []usage
	)
	for i, f := range faults {
		if i == warm {
			r.healWhere(func(open) bool { return true })
			r.audit()
			before = r.solo.usage().withLeastHeap(samples[i-n/16:])
		}
		r.inject(i, f)
		samples = append(samples, r.solo.usage())
	}
	r.audit()
	err := retry(r.progress, func() error {
		after = r.solo.usage().withLeastHeap(samples[n-n/16:])
		return after.grewSince(before)
	})
	if err != nil {
		t.Error(err)
	}
	r.stopBridges()

	t.Logf("seed %d: %d faults in %v\n\n%s\n%s\n| After fault | Goroutines | Descriptors | Live heap | Resident | After `verify` |\n|---|--:|--:|--:|--:|--:|\n%s%s",
		*seed, n, time.Since(began).Round(time.Second), r.checkRoutes(), r.checkFaults(kinds), before.row(warm, samples[warm-1]), after.row(n, samples[n-1]))
}

// run is a rig and the faults that it has met.
type run struct {
	*rig
	unhealed []open
	tallies  map[*kind]*tally
}

// open is a fault that is yet to be healed.
type open struct {
	target string
	until  int // the last fault that it overlaps
	heal   func()
	tally  *tally
}

type tally struct {
	times, hits int
	spent       time.Duration
}

func (r *run) inject(i int, f fault) {
	r.healWhere(func(o open) bool { return f.alone || o.target == f.target })
	if r.tallies[f.kind] == nil {
		r.tallies[f.kind] = &tally{}
	}
	began, tally := time.Now(), r.tallies[f.kind]
	if f.aim != nil {
		f.aim(r.rig, f)
	}
	for _, flow := range r.flows {
		flow.noteRecoveries()
		total := *messageCount * flow.share / 100
		flow.send(total*(i+1) / *faultCount - total*i / *faultCount)
	}
	hit := f.ownTraffic || r.awaitTraffic(f, tally.hits == 0)
	struck := time.Now()
	r.t.Logf("%s %3d: %v; traffic: %t", struck.Format("15:04:05.000"), i+1, f, hit)
	heal := f.strike(r.rig, f)
	time.Sleep(f.lasts - time.Since(struck))
	tally.times++
	if hit {
		tally.hits++
	}
	tally.spent += time.Since(began)
	if !f.forGood {
		r.unhealed = append(r.unhealed, open{f.target, i + f.overlaps, heal, tally})
	}
	r.healWhere(func(o open) bool { return o.until <= i })
}

// healWhere heals the newest first, since healing an older fault may need the bridge that a newer one has killed.
func (r *run) healWhere(due func(open) bool) {
	for i, o := range slices.Backward(r.unhealed) {
		if due(o) {
			began := time.Now()
			o.heal()
			o.tally.spent += time.Since(began)
			r.unhealed = slices.Delete(r.unhealed, i, i+1)
		}
	}
}

// awaitTraffic waits for the fault to have messages in flight to hurt, on a pipe that has recovered from the last.
// Unless it must, it does not wait long, and faults then overlap.
func (r *run) awaitTraffic(f fault, must bool) bool {
	limit := time.Second
	if must {
		limit = *patience
	}
	exposed := slices.DeleteFunc(r.exposedTo(f.target), func(flow *flow) bool { return flow.stuck })
	began, fed := time.Now(), time.Now()
	for len(exposed) > 0 && time.Since(began) < limit {
		pipes := r.solo.pipes()
		if exposed[0].bridge == pair {
			pipes[exposed[0].name] = exposed[0].pipe()
		}
		if slices.ContainsFunc(exposed, func(flow *flow) bool { return pipes[flow.name].busy() }) {
			return true
		}
		if time.Since(fed) > 200*time.Millisecond && pipes[exposed[0].name].State == "running" && exposed[0].producer.owes() == 0 {
			exposed[0].send(200)
			fed = time.Now()
		}
		time.Sleep(4 * time.Millisecond)
	}
	return false
}

// checkRoutes fails the test for each broken guarantee, and returns a table for docs/guarantees.md.
func (r *run) checkRoutes() string {
	var table strings.Builder
	table.WriteString("| Route | Guarantee | Confirmed | Lost | Duplicated | Reordered | Altered | Parked and replayed | `verify` |\n")
	table.WriteString("|---|---|--:|--:|--:|--:|--:|--:|---|\n")
	total := 0
	for _, f := range r.flows {
		confirmed, d := int(f.producer.stored.Load()), f.checker.result(f.producer.sent())
		total += confirmed
		lost, reordered := count(len(d.lost)), count(len(d.reordered))
		if f.unordered {
			reordered = "not promised"
		}
		allow := func(during spans, when string) {
			before := len(d.reordered)
			if i := slices.IndexFunc(d.reordered, during.contain); i >= 0 && !f.unordered {
				r.t.Logf("%s: %s, its home stored %v", f.name, when, f.checker.around(d.reordered[i]))
			}
			if d.reordered = slices.DeleteFunc(d.reordered, during.contain); len(d.reordered) < before && !f.unordered {
				reordered += fmt.Sprintf(", %d of them %s", before-len(d.reordered), when)
			}
		}
		if f.warnedOfOrder() {
			allow(f.crashLoops, "in a crash loop")
		}
		if f.from == rabbit {
			allow(f.elections, "at a change of the source's leader")
		}
		if f.from == rabbit && f.lostLeader && !f.unordered { // a member that was stopped can miss deliveries for a while after
			allow(f.checker.reversed(d.reordered), "reversed after a change of the source's leader")
		}
		if f.purged {
			if len(d.lost) == 0 {
				r.t.Errorf("%s: the checker did not notice the purge", f.name)
			}
			d.lost, lost = nil, lost+" purged"
		}
		fmt.Fprintf(&table, "| %s | %s | %s | %s | %s | %s | %d | %d | %s |\n", f.name, f.guarantee,
			count(confirmed), lost, count(len(d.duplicated)), reordered, len(d.altered), len(f.checker.replayed), f.verdict)
		if breaches := d.breaches(f.route); breaches != "" {
			r.t.Errorf("%s: %s", f.name, breaches)
		}
		if len(d.reordered) > 0 && !f.unordered {
			r.t.Logf("%s: its home stored %v", f.name, f.checker.around(d.reordered[0]))
		}
	}
	fmt.Fprintf(&table, "| All | | %s | | | | | | |\n", count(total))
	return table.String()
}

// checkFaults fails the test if the faults met too little traffic to prove anything, and returns their table.
func (r *run) checkFaults(kinds []*kind) string {
	var table strings.Builder
	table.WriteString("| Fault | Times | With messages in flight | Seconds |\n|---|--:|--:|--:|\n")
	hits := 0
	for _, k := range kinds {
		tally := r.tallies[k]
		hits += tally.hits
		fmt.Fprintf(&table, "| %s | %d | %d | %.0f |\n", k.name, tally.times, tally.hits, tally.spent.Seconds())
		if tally.hits == 0 {
			r.t.Errorf("%q never met messages in flight", k.name)
		}
	}
	if hits < *faultCount/2 {
		r.t.Errorf("only %d faults met messages in flight, which proves too little", hits)
	}
	return table.String()
}

func count(n int) string { return humanize.Comma(int64(n)) }
