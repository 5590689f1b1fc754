package metrics

import (
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const mostSightings = 32

// source is what a Sampler knows of one pipe's source.
type source struct {
	asked    time.Time
	failed   bool // at that question
	answered bool // the rest holds
	ready    int64
	held     int64
	oldest   time.Time

	sightings []sighting // oldest first
}

// sighting bounds the age of messages on a broker that does not tell it: a queue is first in, first out, so until the
// pipe has taken all that were there at some moment, one of them still waits.
type sighting struct {
	at      time.Time
	through int64 // what the pipe will have taken when the last of them is gone
}

func taken(p *bridge.PipeStatus) int64 { return p.Taken - p.Returned }

func (s *source) worthAsking() bool {
	return !s.answered || s.ready != connectors.Unknown || time.Since(s.asked) >= shelfLife
}

// forget keeps the sightings: messages go on waiting while their broker is out of reach.
func (s *source) forget() { s.answered = false }

// record takes what the pipe had taken before the broker was asked, which errs toward younger messages.
func (s *source) record(info connectors.QueueInfo, taken int64) {
	s.answered, s.ready, s.held, s.oldest = true, info.Ready, info.Unsettled, info.Oldest
	through := taken + max(info.Ready, 0)
	s.sightings = slices.DeleteFunc(s.sightings, func(seen sighting) bool {
		return seen.through <= taken || seen.through > through // gone through the pipe, or by another way
	})
	if info.Ready <= 0 || len(s.sightings) > 0 && s.sightings[len(s.sightings)-1].through == through {
		return
	}
	if len(s.sightings) == mostSightings {
		for i := range mostSightings / 2 {
			s.sightings[i] = s.sightings[2*i]
		}
		s.sightings = s.sightings[:mostSightings/2]
	}
	s.sightings = append(s.sightings, sighting{s.asked, through})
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
	if i := slices.IndexFunc(s.sightings, func(seen sighting) bool { return seen.through > taken(&status) }); i >= 0 {
		p.OldestAge = max(p.OldestAge, now.Sub(s.sightings[i].at).Seconds())
	}
	if !s.answered || s.ready == connectors.Unknown || now.Sub(s.asked) > shelfLife {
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
