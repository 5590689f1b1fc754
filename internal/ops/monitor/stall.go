package monitor

import (
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const stallTime = time.Minute

// isStalled finds what a pipe cannot notice by itself: a source that holds messages and hands over none, as Kafka does
// behind an open transaction. A count from before the pipe's last message proves nothing, since that may have emptied the queue.
func (p *Pipe) isStalled(now time.Time) bool {
	return p.State == bridge.Running && p.OldestAge >= stallTime.Seconds() && (p.Backlog == nil || p.CountedAt.After(p.LastMessage)) &&
		now.Sub(p.Since) >= stallTime && now.Sub(p.LastMessage) >= stallTime
}

// standstill is where the reader of a partition stands with records ahead of it, and when it was first seen there.
type standstill struct {
	next  int64
	since time.Time // zero if nothing waits
}

// recordPartitions follows each partition of a log by itself, since the pipe's counts hide one that is stuck among others that flow.
func (g *gauge) recordPartitions(log *connectors.Log) {
	before := g.partitions
	g.partitions = nil
	if log == nil || !g.holds() {
		return
	}
	g.partitions = make([]standstill, len(log.Partitions))
	for n, p := range log.Partitions {
		switch {
		case p.Position() >= p.End:
		case n < len(before) && before[n].next == p.Next && !before[n].since.IsZero():
			g.partitions[n] = before[n]
		default:
			g.partitions[n] = standstill{p.Next, g.asked}
		}
	}
}

// describePartitions speaks as of the count, since a partition may have moved by now.
func (g *gauge) describePartitions(p *Pipe) {
	ranLongEnough := p.State == bridge.Running && g.asked.Sub(p.Since) >= stallTime
	for n, at := range g.partitions {
		if at.since.IsZero() {
			continue
		}
		waited := g.asked.Sub(at.since)
		p.OldestAge = max(p.OldestAge, waited.Seconds())
		if ranLongEnough && waited >= stallTime {
			p.StalledPartitions = append(p.StalledPartitions, n)
		}
	}
}
