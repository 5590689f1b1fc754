package pipe

import (
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// State is what a pipe is doing.
type State string

// The states.
const (
	Running State = "running"
	Waiting State = "waiting" // something is in the way; it keeps trying
	Paused  State = "paused"
	Standby State = "standby" // another instance has the queue, or an optional queue is missing
)

// Status describes a pipe at one moment.
type Status struct {
	Queue     string             `json:"queue"` // or topic; the address, for the bridge's own queues
	From      string             `json:"from"`
	To        string             `json:"to"` // "" where each message names its own destination
	Role      convert.Role       `json:"role"`
	Source    connectors.Address `json:"-"`
	Guarantee foreignq.Delivery  `json:"guarantee"`

	State  State     `json:"state"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
	Advice string    `json:"advice,omitempty"` // what an operator can do about Reason

	Counts          // of messages, since the process started
	Bytes    Counts `json:"bytes"` // of their bodies
	InFlight int64  `json:"in_flight"`

	// AwaitsMemory: the next message waits for room in max_in_flight. It is not in flight, though
	// its broker may have sent it, and so no longer count it as ready.
	AwaitsMemory bool `json:"awaits_memory,omitempty"`

	// OldestInFlight is when the pipe took the oldest message that it still holds.
	OldestInFlight time.Time `json:"oldest_in_flight,omitzero"`

	// LastMessage is when it took the newest that it has settled. A topic's own echoes do not count.
	LastMessage time.Time `json:"last_message,omitzero"`

	Reconnects   int64 `json:"reconnects"`
	Gaps         int64 `json:"gaps,omitempty"` // times it was cut off from a source that stores nothing
	Unidentified int64 `json:"unidentified"`   // had no id, so went at least once on an exactly-once queue
	Unanswerable int64 `json:"unanswerable"`   // went on without their reply address, or lost their report

	Latency Histogram `json:"-"` // from taking a message to settling it
}

// Held is the fewest messages that the pipe has yet to finish: those in flight, and one that awaits memory.
func (s *Status) Held() int64 {
	if s.AwaitsMemory {
		return s.InFlight + 1
	}
	return s.InFlight
}

// Counts say what became of messages. Taken is the sum of the others and of what is in flight.
type Counts struct {
	Taken      int64 `json:"taken"`
	Delivered  int64 `json:"delivered"`
	Parked     int64 `json:"parked"`
	Expired    int64 `json:"expired"`    // whether parked or dropped
	Duplicates int64 `json:"duplicates"` // the destination had them already
	Dropped    int64 `json:"dropped"`    // as the queue's settings ask, or nobody was there to read them
	Discarded  int64 `json:"discarded"`  // by a rule
	Returned   int64 `json:"returned"`   // given back to the source, to be taken again
}

func (c *Counts) add(fate convert.Fate, n int64) {
	switch fate {
	case convert.Delivered:
		c.Delivered += n
	case convert.Parked:
		c.Parked += n
	case convert.Expired:
		c.Expired += n
	case convert.Duplicate:
		c.Duplicates += n
	case convert.Dropped:
		c.Dropped += n
	case convert.Discarded:
		c.Discarded += n
	case convert.Pending:
	}
}

func (c *Counts) open() int64 {
	return c.Taken - c.Delivered - c.Parked - c.Expired - c.Duplicates - c.Dropped - c.Discarded - c.Returned
}

// Histogram counts durations.
type Histogram struct {
	Bounds []time.Duration // rising; shared, so do not change it
	Counts []int64         // up to each bound and above the one before; the last is above all
	Sum    time.Duration
}

var latencyBounds = []time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond, 2500 * time.Millisecond, 10 * time.Second, time.Minute,
}

func (h *Histogram) observe(d time.Duration) {
	i, _ := slices.BinarySearch(h.Bounds, d)
	h.Counts[i]++
	h.Sum += d
}

// addPartition adds a partition's counts to its queue's. The queue waits if any partition does.
func (s *Status) addPartition(name string, p Status) {
	s.addAll(p.Counts)
	s.Bytes.addAll(p.Bytes)
	s.InFlight += p.InFlight
	s.AwaitsMemory = s.AwaitsMemory || p.AwaitsMemory
	s.Reconnects += p.Reconnects
	s.Unidentified += p.Unidentified
	s.Unanswerable += p.Unanswerable
	s.Latency.Sum += p.Latency.Sum
	for i, n := range p.Latency.Counts {
		s.Latency.Counts[i] += n
	}
	if s.OldestInFlight.IsZero() || !p.OldestInFlight.IsZero() && p.OldestInFlight.Before(s.OldestInFlight) {
		s.OldestInFlight = p.OldestInFlight
	}
	if p.LastMessage.After(s.LastMessage) {
		s.LastMessage = p.LastMessage
	}
	if s.State == Running && p.State == Waiting {
		s.State, s.Since, s.Reason, s.Advice = Waiting, p.Since, p.Reason, p.Advice
		if !strings.Contains(p.Reason, "partition ") {
			s.Reason = "partition " + name + ": " + p.Reason
		}
	}
}

func (c *Counts) addAll(more Counts) {
	*c = Counts{
		c.Taken + more.Taken, c.Delivered + more.Delivered, c.Parked + more.Parked, c.Expired + more.Expired,
		c.Duplicates + more.Duplicates, c.Dropped + more.Dropped, c.Discarded + more.Discarded, c.Returned + more.Returned,
	}
}
