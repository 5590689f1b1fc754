package connectors

import (
	"context"
	"time"
)

// LogSystem is a System whose queues are logs, which move and verify handle by their offsets.
type LogSystem interface {
	// ReadLog visits the messages in a span of each partition, and moves no position. It fails if
	// a transaction is open within a span, or retention removes part of one meanwhile.
	ReadLog(ctx context.Context, address Address, spans []Span, visit func(partition int, offset int64, d Delivery)) error

	// Seed commits a starting offset for the home's consumer group on each partition that has none.
	// Without one, a consumer that starts late would skip what has arrived before.
	Seed(ctx context.Context, home Address, dryRun bool) (Seeding, error)

	// Overlap returns the most messages that applications would get twice if they resumed from the
	// bridge's committed offset, which lags if its reader did not stop cleanly. It waits up to the
	// timeout for a running bridge to commit past them, or to show that its reader is alive.
	Overlap(ctx context.Context, standIn Address, timeout time.Duration) (int64, error)
}

// Log describes a queue whose partitions keep their records after they are read. Its reader has one position in
// each, which passes between the applications and the bridge at a move. Not every offset need hold a message, so
// QueueInfo.Ready is the most that can be waiting.
//
// The state store keeps it, so the JSON names are part of its format.
type Log struct {
	ID         string         `json:"id"`                // another if the queue is made anew
	Group      string         `json:"group,omitempty"`   // the applications' name as readers; "" if the address gives none
	Members    int            `json:"members,omitempty"` // how many of them are reading
	Partitions []LogPartition `json:"partitions"`        // by number

	// Compacted: a record may go as soon as a later one has its key. Only Examine tells.
	Compacted bool `json:"-"`

	// SkipsGaps: the bridge reads on where retention has removed unread records.
	SkipsGaps bool `json:"-"`

	// Unreadable, if set, says why the bridge would not know where to begin.
	Unreadable string `json:"-"`
}

// LogPartition holds the offsets from First up to End.
type LogPartition struct {
	First int64 `json:"first"`
	Next  int64 `json:"next"` // the reader's position, or Unknown if it has none
	End   int64 `json:"end"`

	// Skipped counts the offsets that the bridge has passed over because retention had removed them.
	Skipped int64 `json:"skipped,omitempty"`

	// Stable is where the oldest open transaction begins, or else End. Only Examine tells.
	Stable int64 `json:"-"`
}

// Partition returns an empty one for a number that the log does not have yet.
func (l *Log) Partition(n int) LogPartition {
	if n < len(l.Partitions) {
		return l.Partitions[n]
	}
	return LogPartition{}
}

// Waiting counts the offsets that are still to be read.
func (l *Log) Waiting() (n int64) {
	for _, p := range l.Partitions {
		n += max(p.End-p.Position(), 0)
	}
	return n
}

// Lost counts the offsets that retention has removed ahead of the reader.
func (l *Log) Lost() (n int64) {
	for _, p := range l.Partitions {
		n += p.Lost()
	}
	return n
}

// Skipped adds up that of the partitions.
func (l *Log) Skipped() (n int64) {
	for _, p := range l.Partitions {
		n += p.Skipped
	}
	return n
}

// Position is the first offset that is still there and unread.
func (p LogPartition) Position() int64 { return max(p.Next, p.First) }

// Lost counts the offsets that retention has removed ahead of the reader.
func (p LogPartition) Lost() int64 {
	if p.Next == Unknown {
		return 0
	}
	return max(p.First-p.Next, 0)
}

// Log returns nil unless the queue is one.
func (i *QueueInfo) Log() *Log {
	if i.Counters == nil {
		return nil
	}
	return i.Counters.Log
}

// Span is the offsets of one partition from From, up to but not including To.
type Span struct{ From, To int64 }

// Seeding has sentences about what Seed did or would do.
type Seeding struct {
	Note  string
	Risks []string // how consumers may still miss messages, which needs the operator's consent
}
