package monitor

import (
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// AnyQueue stands for all queues, where their dead letters are not counted apart.
const AnyQueue = "*"

// Snapshot is a bridge and its brokers at one moment. A count that is not known is nil.
type Snapshot struct {
	Time   time.Time // of the pipes' own counts
	Pipes  []Pipe
	Health map[string]Health // by system
	Homes  map[string]Home   // by queue

	// Counting: some counts are absent only because their broker has yet to be asked.
	Counting bool
}

// Pipe is a pipe's status, with what lies at its two ends.
type Pipe struct {
	bridge.PipeStatus

	// Backlog counts what the source still holds for the pipe, in flight or not.
	Backlog *int64 `json:"backlog,omitempty"`

	// OldestAge is how many seconds the oldest of those has waited: at least so many, unless AgeExact.
	OldestAge float64 `json:"oldest_age_seconds,omitempty"`
	AgeExact  bool    `json:"oldest_age_exact,omitempty"`

	// Stalled: the pipe runs and messages wait, but none has moved for a minute. On a log, one partition is enough.
	Stalled           bool  `json:"stalled,omitempty"`
	StalledPartitions []int `json:"stalled_partitions,omitempty"`

	// These two are the queue's Home, so all its pipes have the same.
	AtHome    *int64 `json:"at_home,omitempty"`
	Consumers *int   `json:"consumers,omitempty"`

	// DeadLetters are parked now. Those of a queue's pipes add up to the queue's.
	DeadLetters *int64 `json:"dead_letters,omitempty"`

	CountedAt time.Time              `json:"counted_at,omitzero"` // the earlier of Backlog and AtHome
	Spool     *connectors.SpoolUsage `json:"spool,omitempty"`     // that holds the source

	Readers  *int          `json:"-"` // applications that read the source
	Shared   bool          `json:"-"` // they may, so the pipe need not see every message
	TimeLeft time.Duration `json:"-"` // until Backlog is gone; 0 unless that is shrinking
}

// Home is what a queue's home holds.
type Home struct {
	System    string
	Messages  *int64 // that no consumer has acknowledged, as far as the broker tells
	Consumers *int
}

// Health describes a system.
type Health struct {
	Unreachable string                 `json:"unreachable,omitempty"` // why
	DeadLetters *int64                 `json:"dead_letters,omitempty"`
	Spool       *connectors.SpoolUsage `json:"spool,omitempty"`

	Asked   bool             `json:"-"` // so that no Unreachable means that it is up
	ByQueue map[string]int64 `json:"-"` // DeadLetters
}

// DeadLettersOf counts a queue's on the system.
func (h Health) DeadLettersOf(queue string) *int64 {
	if _, merged := h.ByQueue[AnyQueue]; merged || h.ByQueue == nil {
		return nil
	}
	return new(h.ByQueue[queue])
}

// snapshot needs m.mu.
func (m *Monitor) snapshot(statuses []bridge.PipeStatus, query Query) Snapshot {
	now := time.Now()
	shot := Snapshot{Time: now, Pipes: make([]Pipe, len(statuses)), Health: map[string]Health{}, Homes: make(map[string]Home, len(m.homes))}
	for name, s := range m.systems {
		h := Health{Unreachable: s.unreachable, Spool: s.spool, ByQueue: s.deadLetters(parkedOn(name, statuses))}
		h.Asked = s.unreachable != "" || s.dead.answered || s.dead.refused
		if m.isCountedElsewhere(s) {
			clear(h.ByQueue)
		}
		if h.ByQueue != nil {
			h.DeadLetters = new(sum(h.ByQueue))
		}
		shot.Health[name] = h
		shot.Counting = shot.Counting || s.census.scan.isRunning() && h.ByQueue == nil
	}
	for queue, g := range m.homes {
		home := Home{System: g.system, Consumers: g.applications()}
		if g.isCounted() {
			home.Messages = new(g.messages())
		}
		shot.Homes[queue], shot.Counting = home, shot.Counting || g.isAwaited()
	}
	for i := range statuses {
		g := m.sourceOf(&statuses[i], query)
		p := g.describe(statuses[i], now)
		p.Stalled = p.isStalled(now) || len(p.StalledPartitions) > 0
		if home := shot.Homes[p.Queue]; p.Role == bridge.RoleStandIn && home.System == p.To {
			p.AtHome, p.Consumers = home.Messages, home.Consumers
			if p.AtHome != nil && (p.CountedAt.IsZero() || m.homes[p.Queue].asked.Before(p.CountedAt)) {
				p.CountedAt = m.homes[p.Queue].asked
			}
		}
		p.Spool = shot.Health[p.From].Spool
		shot.Pipes[i], shot.Counting = p, shot.Counting || g.isAwaited()
	}
	shot.shareOutDeadLetters()
	return shot
}

func (g *gauge) isAwaited() bool { return g != nil && !g.stale && !g.failed && !g.isFresh() }

// shareOutDeadLetters credits each to the first pipe of its queue that reads where it is parked. After a
// move none may, and then the queue's first pipe has it.
func (shot *Snapshot) shareOutDeadLetters() {
	type source struct{ queue, system string }
	read, first := map[source]bool{}, map[string]*int64{}
	for i := range shot.Pipes {
		p := &shot.Pipes[i]
		p.DeadLetters = shot.Health[p.From].DeadLettersOf(p.Queue)
		if p.DeadLetters == nil {
			continue
		}
		if read[source{p.Queue, p.From}] {
			*p.DeadLetters = 0
		}
		read[source{p.Queue, p.From}] = true
		if first[p.Queue] == nil {
			first[p.Queue] = p.DeadLetters
		}
	}
	for system, health := range shot.Health {
		for queue, n := range health.ByQueue {
			if count := first[queue]; count != nil && !read[source{queue, system}] {
				*count += n
			}
		}
	}
}
