package monitor

import (
	"time"

	"github.com/qbridge/qbridge/bridge"
)

const stallTime = time.Minute

// isStalled finds what a pipe cannot notice by itself: a source that holds messages and hands over none, as Kafka does
// behind an open transaction. A count from before the pipe's last message proves nothing, since that may have emptied the queue.
func (p *Pipe) isStalled(now time.Time) bool {
	return p.State == bridge.Running && p.OldestAge >= stallTime.Seconds() && (p.Backlog == nil || p.CountedAt.After(p.LastMessage)) &&
		now.Sub(p.Since) >= stallTime && now.Sub(p.LastMessage) >= stallTime
}
