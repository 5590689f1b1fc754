package main

import (
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const (
	steadyPace = time.Millisecond      // 1,000 msg/s
	lonePace   = 20 * time.Millisecond // each message has arrived long before the next
	quietPace  = 5 * time.Millisecond  // over all quiet queues together
)

// stopwatch times messages from the producer's call to the consumer's, over some lanes in turn.
type stopwatch struct {
	rig     *rig
	lanes   []lane
	body    []byte
	sent    int
	closers []func()

	mu       sync.Mutex
	arrivals *audit
	sentAt   []time.Time
	took     series // ms
}

// newStopwatch returns once each lane has carried a message, so that no start-up counts.
func (r *rig) newStopwatch(lanes ...lane) *stopwatch {
	most := backlog{len(lanes) + int((2*r.span+testbroker.Patience)/steadyPace), usualSize}
	w := &stopwatch{rig: r, lanes: lanes, body: most.body(), arrivals: newAudit(most, len(lanes) == 1)}
	for _, l := range lanes {
		w.closers = append(w.closers, l.to.consume(l.destination, w.arrived))
	}
	w.time(steadyPace, func(sent int) bool { return sent < len(lanes) })
	return w
}

func (w *stopwatch) arrived(p parcel) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if n, ok := w.arrivals.add(p); ok {
		w.took.add(milliseconds(now.Sub(w.sentAt[n])))
	}
}

// time sends at a fixed pace, whatever arrives, for as long as more says.
func (w *stopwatch) time(pace time.Duration, more func(sent int) bool) series {
	for n, started := 0, time.Now(); more(n); n++ {
		time.Sleep(time.Until(started.Add(time.Duration(n) * pace)))
		l := w.lanes[w.sent%len(w.lanes)]
		w.mu.Lock()
		w.sentAt = append(w.sentAt, time.Now())
		w.mu.Unlock()
		w.rig.must(l.from.send(l.source, numbered(w.body, w.sent)))
		w.sent++
	}
	w.rig.awaitArrivals(w.arrivals, w.sent)
	w.mu.Lock()
	defer w.mu.Unlock()
	took := w.took
	w.took = nil
	return took
}

func (w *stopwatch) timeFor(span, pace time.Duration) series {
	return w.time(pace, func(sent int) bool { return sent < max(int(span/pace), 1) })
}

func (w *stopwatch) close() {
	for _, stop := range w.closers {
		stop()
	}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// promptness is what was measured of a mover that keeps up.
type promptness struct {
	median, tail, lone series // ms
	cpu                series // µs a message
}

func (r *rig) trickle(on route, move mover, into *promptness) {
	l := r.newLane(on)
	defer l.remove()
	p, stop := move(l)
	defer stop()
	w := r.newStopwatch(l)
	defer w.close()
	before := p.cpu()
	took := w.timeFor(r.span, steadyPace)
	into.cpu.add(microseconds(p.cpu()-before) / float64(len(took)))
	into.median.add(took.median())
	into.tail.add(took.quantile(0.99))
	into.lone.add(w.timeFor(r.span/4, lonePace).median())
}

func latency(r *rig) {
	r.report.table("Latency at 1,000 msg/s", "Route", "Through", "Median ms", "99th percentile ms", "CPU, µs each", "A lone message, ms")
	for _, on := range r.bothWays() {
		names, movers := []string{"qbridge", "Bare relay"}, []mover{r.bridge(""), r.bareRelay}
		got := make([]promptness, len(movers))
		r.interleave(len(movers), func(i int) { r.trickle(on, movers[i], &got[i]) })
		for i, g := range got {
			r.report.row(on.String(), names[i], g.median.String(), g.tail.String(), g.cpu.String(), g.lone.String())
		}
		r.report.atMost(on.String()+": median latency against the bare relay", got[0].median.over(got[1].median), 1.25)
		r.report.atMost(on.String()+": a lone message's latency against the bare relay", got[0].lone.over(got[1].lone), 1.25)
	}
}

// flood drains a backlog beside quiet queues. To tell the bridge's share of their delay from that of busy brokers and
// cores, it also has a second bridge drain it.
func flood(r *rig) {
	r.report.table("Median latency of "+figure(float64(r.queues/10))+" quiet queues, in ms",
		"Route", "Alone", "Beside a flooded queue", "With the flood in another process")
	for _, on := range r.bothWays() {
		quiet := make([]lane, r.queues/10)
		for i := range quiet {
			quiet[i] = r.newLane(on)
		}
		var alone, flooded [2]series
		r.interleave(len(flooded), func(i int) {
			before, during := r.floodOnce(quiet, i == 1)
			alone[i].add(before)
			flooded[i].add(during)
		})
		r.report.row(on.String(), alone[0].String(), flooded[0].String(), flooded[1].String())
		r.report.atMost(on.String()+": quiet queues' median latency in a flood against before", flooded[0].over(alone[0]), 5)
		for _, l := range quiet {
			l.remove()
		}
	}
}

// floodOnce returns the quiet lanes' median latency before and during a flood.
func (r *rig) floodOnce(quiet []lane, apart bool) (before, during float64) {
	flooded := r.newLane(quiet[0].route)
	defer flooded.remove()
	r.fill(flooded, backlog{r.messages, usualSize})
	bridge := r.startBridge("", quiet...)
	defer bridge.stop()
	bridge.awaitPipes()
	w := r.newStopwatch(quiet...)
	defer w.close()
	before = w.timeFor(r.span/2, quietPace).median()

	if apart {
		defer r.startBridge("", flooded).stop()
	} else {
		bridge.reload(append(slices.Clone(quiet), flooded)...)
	}
	r.await("the flood to begin", func() bool { return flooded.to.depth(flooded.destination) > 0 })
	const lookEvery = 10
	during = w.time(quietPace, func(sent int) bool {
		return (sent+1)%lookEvery != 0 || flooded.to.depth(flooded.destination) < r.messages && sent < int(testbroker.Patience/quietPace)
	}).median()
	r.await("the flood to end", func() bool { return flooded.to.depth(flooded.destination) == r.messages })
	return before, during
}
