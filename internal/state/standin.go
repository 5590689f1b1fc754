package state

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/internal/state/store"
)

// StandIn is what running bridges have seen of a journaled queue's stand-in. It is evidence
// for verify that a broker loses with the queue, or never keeps. A home has one too, for its marker.
type StandIn struct {
	Since   time.Time `json:"since,omitzero"`   // when it was first seen to exist
	Missing time.Time `json:"missing,omitzero"` // when it was last found missing

	// Backlogs get smaller from the oldest to the newest.
	Backlogs []Backlog `json:"backlogs,omitempty"`

	// Vanished counts the messages that left while nobody was reading.
	Vanished   int64     `json:"vanished,omitempty"`
	VanishedAt time.Time `json:"vanished_at,omitzero"`

	// Marked is the key of the address that a connectors.QueueMarker has marked.
	Marked     string    `json:"marked,omitempty"`
	MarkerLost time.Time `json:"marker_lost,omitzero"` // when it was last found without the marker

	// It is Counted as it is marked. Unacknowledged had left it with no acknowledgment by then, give or take Margin.
	Counted        time.Time `json:"counted,omitzero"`
	Unacknowledged int64     `json:"unacknowledged,omitempty"`
	Margin         int64     `json:"margin,omitempty"`
}

// Backlog is a count of waiting messages, all of which the journal must show after a position.
type Backlog struct {
	Position uint64 `json:"position"`
	Messages int64  `json:"messages"`
}

// AddBacklog forgets the earlier backlogs that cannot fall short unless b does.
func (s *StandIn) AddBacklog(b Backlog) {
	const most = 16
	s.Backlogs = append(slices.DeleteFunc(s.Backlogs, func(earlier Backlog) bool { return earlier.Messages <= b.Messages }), b)
	if len(s.Backlogs) > most {
		s.Backlogs = slices.Delete(s.Backlogs, 1, 2) // the first is the largest
	}
}

// A record is the JSON of storedStandIn, which testdata pins.
const standInVersion = 1

type storedStandIn struct {
	Version int `json:"version"`
	StandIn
}

func standInKey(queue, system string) string {
	return "standin." + store.KeyPart(queue) + "." + store.KeyPart(system)
}

// StandIn leaves out the losses that are older than the journal's age limit.
func (s *State) StandIn(ctx context.Context, queue, system string) (StandIn, error) {
	data, err := s.main.Read(ctx, standInKey(queue, system))
	if err != nil {
		return StandIn{}, err
	}
	return s.decodeStandIn(data)
}

func (s *State) decodeStandIn(data []byte) (StandIn, error) {
	stored, err := decodeVersioned[storedStandIn]("a stand-in", standInVersion, data)
	if time.Since(stored.Missing) > s.journal.maxAge {
		stored.Missing = time.Time{}
	}
	if time.Since(stored.MarkerLost) > s.journal.maxAge {
		stored.MarkerLost = time.Time{}
	}
	if time.Since(stored.VanishedAt) > s.journal.maxAge {
		stored.Vanished, stored.VanishedAt = 0, time.Time{}
	}
	return stored.StandIn, err
}

// UpdateStandIn calls change again if someone else wrote meanwhile.
func (s *State) UpdateStandIn(ctx context.Context, queue, system string, change func(*StandIn)) error {
	return s.main.UpdateJSON(ctx, standInKey(queue, system), func(data []byte) (any, error) {
		seen, err := s.decodeStandIn(data)
		change(&seen)
		return storedStandIn{standInVersion, seen}, err
	})
}

// standInProvisioned is bridge.Services.StandInProvisioned.
func (s *State) standInProvisioned(ctx context.Context, queue, system string, created bool) {
	const timeout = 5 * time.Second // the pipe waits
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	now := time.Now().UTC()
	err := s.UpdateStandIn(ctx, queue, system, func(seen *StandIn) {
		seen.Since = cmp.Or(seen.Since, now)
		if created {
			seen.Missing = now
		}
	})
	if err != nil && created && !errors.Is(err, context.Canceled) {
		s.options.Log.Warn("verify will not know that the stand-in was missing", "queue", queue, "from", system, "error", err)
	}
}
