package main

import (
	"fmt"
	"os/exec"
	"time"
)

const (
	busyPipeMiB = 64
	inFlightMiB = 64 // the default limit

	// flat is the most that peak memory may grow and still count as the same. It differs that much between two runs.
	flat = 1.15
)

func longBacklog(r *rig) {
	for _, on := range r.bothWays() {
		short := r.enter("qbridge", on, r.bridge(""), r.messages)
		long := r.enter("qbridge, ten times the backlog", on, r.bridge(""), 10*short.backlog.count)
		r.once(on.String()+", a long backlog", short, long)
		r.report.atMost(on.String()+", ten times the backlog: peak MiB", long.peak.most(), busyPipeMiB)
		r.report.atMost(on.String()+", ten times the backlog: memory against a tenth", long.peak.over(short.peak), flat)
	}
}

func largeMessages(r *rig) {
	roomy := r.newJetStream("max_payload: 9MB")
	for _, on := range []route{{r.rabbit, roomy}, {roomy, r.rabbit}} {
		c := r.enter("qbridge", on, r.bridge(""), r.messages/400)
		c.backlog.size = 8 << 20
		r.once(on.String()+", 8 MiB each", c)
		r.report.atMost(on.String()+", 8 MiB each: memory against the in-flight limit", c.peak.most()/inFlightMiB, 3)
	}
}

// idleQueues has half of its queues at home on each broker.
func idleQueues(r *rig) {
	lanes := make([]lane, r.queues)
	for i := range lanes {
		lanes[i] = r.newLane(r.bothWays()[i%2])
	}
	started := time.Now()
	p := r.startBridge("", lanes...)
	defer p.stop()
	p.awaitPipes()
	ready := time.Since(started)

	time.Sleep(r.span)
	before, started := p.cpu(), time.Now()
	time.Sleep(20 * r.span) // by default, long enough for every periodic chore
	what := figure(float64(r.queues)) + " idle queues: "
	r.report.atMost(what+"seconds until ready", ready.Seconds(), 15)
	r.report.atMost(what+"percent of a core", 100*float64(p.cpu()-before)/float64(time.Since(started)), 2)
	r.report.atMost(what+"peak MiB", p.peakMiB(), 200)
	r.report.atMost(what+"connections", float64(p.sockets()-1), 8) // one socket is the HTTP listener
}

func checkTime(r *rig) {
	counts := []int{r.queues, 10 * r.queues}
	files, took := make([]string, len(counts)), make([]series, len(counts))
	for i, count := range counts {
		lanes := make([]lane, count)
		for n := range lanes {
			lanes[n] = lane{r.bothWays()[n%2], r.unique("in"), r.unique("out")}
		}
		files[i] = r.writeFile(r.catalog("off", "mapping: five", lanes...))
	}
	r.interleave(len(counts), func(i int) {
		started := time.Now()
		if out, err := exec.Command(r.qbridge, "check", "-c", files[i]).CombinedOutput(); err != nil {
			r.Fatalf("check: %v\n%s", err, out)
		}
		took[i].add(milliseconds(time.Since(started)))
	})
	r.report.table("`qbridge check`", "Queues", "ms")
	for i, count := range counts {
		r.report.row(figure(float64(count)), took[i].String())
	}
	r.report.atMost(fmt.Sprintf("`check` on %s queues: time against a tenth", figure(float64(counts[1]))), took[1].over(took[0]), 12)
}
