package metrics

import (
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const maxMarks = 32

// source is what a Sampler knows of one pipe's source.
type source struct {
	asked    time.Time
	failed   bool // the last inspection failed
	answered bool // ready, held and oldest are valid
	ready    int64
	held     int64
	oldest   time.Time

	marks []backlogMark // oldest first
}

// backlogMark bounds the age of messages on a broker that does not tell it: a queue is first in, first out, so until the
// pipe has taken all that were there at some moment, one of them still waits.
type backlogMark struct {
	at      time.Time
	through int64 // what the pipe will have taken when the last of them is gone
}

func taken(p *bridge.PipeStatus) int64 { return p.Taken - p.Returned }

func (s *source) worthAsking() bool {
	return !s.answered || s.ready != connectors.Unknown || time.Since(s.asked) >= sampleTTL
}

// forget keeps the marks: messages go on waiting while their broker is out of reach.
func (s *source) forget() { s.answered = false }

// record takes what the pipe had taken before the broker was asked, which errs toward younger messages.
func (s *source) record(info connectors.QueueInfo, taken int64) {
	s.answered, s.ready, s.held, s.oldest = true, info.Ready, info.Unsettled, info.Oldest
	through := taken + max(info.Ready, 0)
	s.marks = slices.DeleteFunc(s.marks, func(seen backlogMark) bool {
		return seen.through <= taken || seen.through > through // gone through the pipe, or by another way
	})
	if info.Ready <= 0 || len(s.marks) > 0 && s.marks[len(s.marks)-1].through == through {
		return
	}
	if len(s.marks) == maxMarks {
		for i := range maxMarks / 2 {
			s.marks[i] = s.marks[2*i]
		}
		s.marks = s.marks[:maxMarks/2]
	}
	s.marks = append(s.marks, backlogMark{s.asked, through})
}

// describe works on a nil source too.
func (s *source) describe(status bridge.PipeStatus, now time.Time) Pipe {
	p := Pipe{PipeStatus: status}
	if !status.OldestInFlight.IsZero() {
		p.OldestAge = now.Sub(status.OldestInFlight).Seconds()
	}
	if s == nil {
		return p
	}
	if i := slices.IndexFunc(s.marks, func(seen backlogMark) bool { return seen.through > taken(&status) }); i >= 0 {
		p.OldestAge = max(p.OldestAge, now.Sub(s.marks[i].at).Seconds())
	}
	if !s.answered || s.ready == connectors.Unknown || now.Sub(s.asked) > sampleTTL {
		return p
	}
	p.Backlog = new(s.ready + s.held)
	if s.held == connectors.Unknown {
		p.Backlog = new(s.ready + status.InFlight)
	}
	if !s.oldest.IsZero() { // as of the sample, since that message may be gone by now
		p.OldestAge, p.AgeExact = max(s.asked.Sub(s.oldest).Seconds(), 0), true
	}
	return p
}
