package monitor

import (
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const (
	// countTTL is how long a count is shown for want of a newer one, once that is due.
	countTTL = 5 * time.Minute

	// trendSpan is how far back the pace of a drain is measured.
	trendSpan = 30 * time.Second

	maxMarks = 32
)

// gauge is what a Monitor knows of one native queue.
type gauge struct {
	system  string
	address connectors.Address

	interval time.Duration // between two questions
	asked    time.Time
	stale    bool // it is due whatever the interval
	failed   bool // the last question had an error
	refused  bool // and that concerned only this queue
	missing  bool // which does not exist

	answered    bool // the next five are valid
	ready, held int64
	consumers   int
	shared      bool
	oldest      time.Time

	marks []backlogMark // oldest first
	trend []reading     // likewise

	partitions []standstill // of a log, by number
}

// backlogMark bounds the age of messages on a broker that does not tell it: a queue is first in, first out, so until the
// pipe has taken all that were there at some moment, one of them still waits.
type backlogMark struct {
	at      time.Time
	through int64 // what the pipe will have taken when the last of them is gone
}

type reading struct {
	at       time.Time
	messages int64
}

func taken(p *bridge.PipeStatus) int64 { return p.Taken - p.Returned }

// forget keeps the marks: messages go on waiting while their broker is out of reach.
func (g *gauge) forget() { g.answered, g.missing, g.stale = false, false, true }

// isFresh works on a nil gauge too.
func (g *gauge) isFresh() bool {
	return g != nil && g.answered && time.Since(g.asked) <= g.interval+countTTL
}

func (g *gauge) isCounted() bool { return g.isFresh() && g.ready != connectors.Unknown }
func (g *gauge) messages() int64 { return max(g.ready, 0) + max(g.held, 0) }
func (g *gauge) holds() bool     { return g.answered && g.messages() > 0 }

// applications is nil if their number is not known.
func (g *gauge) applications() *int {
	if !g.isFresh() || g.consumers == connectors.Unknown {
		return nil
	}
	return new(g.consumers)
}

// record takes what the pipe had taken before the broker was asked, which errs toward younger messages.
func (g *gauge) record(info connectors.QueueInfo, taken int64) {
	g.answered, g.stale, g.missing = true, false, false
	g.ready, g.held, g.consumers, g.shared, g.oldest = info.Ready, info.Unsettled, info.Consumers, info.Shared, info.Oldest
	for len(g.trend) > 1 && g.asked.Sub(g.trend[0].at) > trendSpan {
		g.trend = g.trend[1:]
	}
	g.trend = append(g.trend, reading{g.asked, g.messages()})
	if !g.holds() {
		g.trend = nil
	}
	g.recordPartitions(info.Log())

	through := taken + max(info.Ready, 0)
	g.marks = slices.DeleteFunc(g.marks, func(seen backlogMark) bool {
		return seen.through <= taken || seen.through > through // gone through the pipe, or by another way
	})
	if info.Ready <= 0 || len(g.marks) > 0 && g.marks[len(g.marks)-1].through == through {
		return
	}
	if len(g.marks) == maxMarks {
		for i := range maxMarks / 2 {
			g.marks[i] = g.marks[2*i]
		}
		g.marks = g.marks[:maxMarks/2]
	}
	g.marks = append(g.marks, backlogMark{g.asked, through})
}

// describe works on a nil gauge too.
func (g *gauge) describe(status bridge.PipeStatus, now time.Time) Pipe {
	p := Pipe{PipeStatus: status}
	if !status.OldestInFlight.IsZero() {
		p.OldestAge = now.Sub(status.OldestInFlight).Seconds()
	}
	if g == nil {
		return p
	}
	if i := slices.IndexFunc(g.marks, func(seen backlogMark) bool { return seen.through > taken(&status) }); i >= 0 {
		p.OldestAge = max(p.OldestAge, now.Sub(g.marks[i].at).Seconds())
	}
	p.Readers, p.Shared = g.applications(), g.shared
	if !g.isCounted() {
		return p
	}
	p.CountedAt, p.Backlog = g.asked, new(max(g.ready+g.held, status.InFlight))
	if g.held == connectors.Unknown {
		p.Backlog = new(g.ready + status.InFlight)
	}
	g.describePartitions(&p)
	if !g.oldest.IsZero() { // as of the count, since that message may be gone by now
		p.OldestAge, p.AgeExact = max(g.asked.Sub(g.oldest).Seconds(), 0), true
	}
	if status.State == bridge.Running {
		p.TimeLeft = g.timeLeft(status.Since)
	}
	return p
}

// timeLeft goes by how fast the queue has shrunk, so it allows for what producers add. It is 0 unless it has.
func (g *gauge) timeLeft(runningSince time.Time) time.Duration {
	i := slices.IndexFunc(g.trend, func(r reading) bool { return r.at.After(runningSince) })
	if i < 0 {
		return 0
	}
	first, last := g.trend[i], g.trend[len(g.trend)-1]
	if last.messages >= first.messages {
		return 0
	}
	const longest = 1000 * 24 * time.Hour
	return time.Duration(min(float64(last.at.Sub(first.at))*float64(last.messages)/float64(first.messages-last.messages), float64(longest)))
}
