package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	usualSize  = 1 << 10
	numberSize = 8
)

// backlog is a run of numbered messages. A body is its number, and then noise.
type backlog struct {
	count int
	size  int
}

func (b backlog) body() []byte {
	body := make([]byte, b.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

func numbered(body []byte, n int) parcel {
	binary.BigEndian.PutUint64(body, uint64(n))
	return parcel{id: strconv.Itoa(n), body: body}
}

func (r *rig) fill(l lane, b backlog) {
	body := b.body()
	for n := range b.count {
		r.must(l.from.send(l.source, numbered(body, n)))
	}
	r.await("the backlog to be stored", func() bool { return l.from.depth(l.source) == b.count })
}

// audit checks that a backlog arrives whole, each message once.
type audit struct {
	ordered bool
	noise   []byte

	mu      sync.Mutex
	seen    []bool
	arrived int
	err     error
}

func newAudit(b backlog, ordered bool) *audit {
	return &audit{ordered: ordered, noise: b.body()[numberSize:], seen: make([]bool, b.count)}
}

// add returns the message's number, or false if anything is amiss.
func (a *audit) add(p parcel) (n int, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	n, err := strconv.Atoi(p.id)
	switch {
	case a.err != nil:
	case err != nil || n < 0 || n >= len(a.seen):
		a.err = fmt.Errorf("no message was sent with the id %q", p.id)
	case len(p.body) < numberSize || binary.BigEndian.Uint64(p.body) != uint64(n) || !bytes.Equal(p.body[numberSize:], a.noise):
		a.err = fmt.Errorf("message %d has another body", n)
	case !p.hasHeaders:
		a.err = fmt.Errorf("message %d lacks a header", n)
	case a.seen[n]:
		a.err = fmt.Errorf("message %d arrived twice", n)
	case a.ordered && n != a.arrived:
		a.err = fmt.Errorf("message %d arrived in the place of %d", n, a.arrived)
	default:
		a.seen[n] = true
		a.arrived++
	}
	return n, a.err == nil
}

func (a *audit) progress() (arrived int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.arrived, a.err
}

func (r *rig) awaitArrivals(a *audit, n int) {
	r.await("every message to arrive", func() bool {
		arrived, err := a.progress()
		r.must(err)
		return arrived >= n
	})
}

// contender is one way to move a backlog, and what was measured of it.
type contender struct {
	name      string
	on        route
	move      mover
	backlog   backlog
	unordered bool
	baseline  *contender // the same turns, taken by the baseline

	rate      series // messages a second
	cpu       series // µs a message
	brokerCPU series
	peak      series // MiB
}

// reading is the state of a drain at one moment.
type reading struct {
	at             time.Time
	arrived        int
	cpu, brokerCPU time.Duration
}

// drain measures from the first arrival, so that no start-up counts, until the source is empty. Kafka's readers
// commit by a timer, so from there it measures until the last arrival.
func (r *rig) drain(c *contender) {
	l := r.newLane(c.on)
	defer l.remove()
	r.fill(l, c.backlog)

	p, stop := c.move(l)
	read := func() reading {
		now := reading{arrived: l.to.depth(l.destination), at: time.Now()}
		if p != nil {
			now.cpu = p.cpu()
		}
		for _, pid := range slices.Compact([]int{l.from.pid(), l.to.pid()}) {
			if pid != 0 {
				now.brokerCPU += r.cpuOf(pid)
			}
		}
		return now
	}
	var first, last reading
	r.await(c.name+" to move the backlog", func() bool {
		last = read()
		// A tiny backlog may be gone between two readings. Then the last one before it must do.
		if first.at.IsZero() || first.arrived == 0 && last.arrived < c.backlog.count {
			first = last
		}
		return last.arrived >= c.backlog.count && (isKafka(l.from) || l.from.depth(l.source) == 0)
	})
	moved := float64(max(last.arrived-first.arrived, 1))
	c.rate.add(moved / max(last.at.Sub(first.at), time.Microsecond).Seconds())
	c.brokerCPU.add(microseconds(last.brokerCPU-first.brokerCPU) / moved)
	if p != nil {
		c.cpu.add(microseconds(last.cpu-first.cpu) / moved)
		c.peak.add(p.peakMiB())
	}
	r.await(c.name+" to settle the backlog", func() bool { return l.from.depth(l.source) == 0 })
	stop()
	r.note("%s, %s: %.0f msg/s, %.1f µs, %.1f µs in brokers, %.0f MiB", c.on, c.name, c.rate, c.cpu, c.brokerCPU, c.peak)

	// A topic's depth counts markers too, but there the audit sees every record.
	if left, stored := l.from.depth(l.source), l.to.depth(l.destination); left > 0 || stored != c.backlog.count && !isKafka(l.to) {
		r.Fatalf("%s, %s: of %d messages, %d arrived and %d are at the source", c.on, c.name, c.backlog.count, stored, left)
	}
	arrivals := newAudit(c.backlog, !c.unordered)
	defer l.to.consume(l.destination, func(p parcel) { arrivals.add(p) })()
	r.awaitArrivals(arrivals, c.backlog.count)
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (r *rig) enter(name string, on route, move mover, messages int) *contender {
	return &contender{name: name, on: on, move: move, backlog: backlog{max(messages, 2), usualSize}}
}

// race has the contenders take turns, and prints how they did against the first.
func (r *rig) race(title string, contenders ...*contender) {
	r.interleave(len(contenders), func(i int) { r.turn(contenders[i]) })
	r.printDrains(title, contenders)
}

// once is race for what is too long to repeat.
func (r *rig) once(title string, contenders ...*contender) {
	for _, c := range contenders {
		r.turn(c)
	}
	r.printDrains(title, contenders)
}

// turn pairs each turn of qbridge with one of the baseline, which goes first every other time.
func (r *rig) turn(c *contender) {
	if r.baseline == "" || !strings.HasPrefix(c.name, "qbridge") {
		r.drain(c)
		return
	}
	if c.baseline == nil {
		c.baseline = &contender{name: "baseline" + strings.TrimPrefix(c.name, "qbridge"), on: c.on, move: c.move, backlog: c.backlog}
	}
	turns := []func(){func() { r.drain(c) }, func() { r.withBaseline(func() { r.drain(c.baseline) }) }}
	if len(c.rate)%2 == 1 {
		slices.Reverse(turns)
	}
	for _, turn := range turns {
		turn()
	}
}

func (r *rig) printDrains(title string, contenders []*contender) {
	r.report.table(title, "Through", "Messages", "msg/s", "CPU, µs each", "Brokers' CPU, µs each", "Peak MiB", "Rate : CPU : memory")
	first := contenders[0]
	rows := slices.Clone(contenders)
	for _, c := range contenders {
		if c.baseline != nil {
			rows = append(rows, c.baseline)
			r.report.atLeast(title+", "+c.name+": rate against the baseline", c.rate.over(c.baseline.rate), 0.9)
		}
	}
	for _, c := range rows {
		r.report.row(c.name, figure(float64(c.backlog.count)), c.rate.String(), c.cpu.String(), c.brokerCPU.String(), c.peak.String(),
			figure(c.rate.over(first.rate))+" : "+figure(c.cpu.over(first.cpu))+" : "+figure(c.peak.over(first.peak)))
	}
}
