package state

import (
	"context"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state/store"
)

// Period is a stretch of a queue's life, and what the brokers said at its start. A move
// begins one when it switches, and another when its backlog has left the stand-ins. Verify
// begins one when it has proved all that went before, and the bridge to record the offsets of a log.
type Period struct {
	Began    time.Time                       `json:"began"`    // once its counters had been read
	Position uint64                          `json:"position"` // of the last journal page before it
	Home     string                          `json:"home,omitempty"`
	Counters map[string]*connectors.Counters `json:"counters,omitempty"` // by system

	Verified bool             `json:"verified,omitempty"`
	Moving   bool             `json:"moving,omitempty"`
	Backlog  map[string]int64 `json:"backlog,omitempty"` // by stand-in, until the move has seen all of it leave

	// HandOver: the bridge was the reader of Home until the period began.
	HandOver bool `json:"hand_over,omitempty"`

	// Received counts by system what the receive command took, since its consumer leaves no count behind.
	Received map[string]int64 `json:"received,omitempty"`
}

// A history is stored as the JSON of storedHistory, which testdata pins.
const historyVersion = 1

type storedHistory struct {
	Version int      `json:"version"`
	Periods []Period `json:"periods"`
}

func historyKey(queue string) string { return "history." + store.KeyPart(queue) }

func decodeHistory(data []byte) ([]Period, error) {
	stored, err := decodeVersioned[storedHistory]("its moves", historyVersion, data)
	return stored.Periods, err
}

// History returns a queue's periods, oldest first, back to the one in which the journal's age limit falls.
func (s *State) History(ctx context.Context, queue string) ([]Period, error) {
	data, err := s.main.Read(ctx, historyKey(queue))
	if err != nil {
		return nil, err
	}
	return s.recentPeriods(data)
}

func (s *State) recentPeriods(data []byte) ([]Period, error) {
	const mostPeriods = 500
	periods, err := decodeHistory(data)
	for len(periods) > mostPeriods || len(periods) > 1 && time.Since(periods[1].Began) > s.journal.maxAge {
		periods = slices.Delete(periods, 0, 1)
	}
	return periods, err
}

// UpdateHistory replaces a queue's periods. It calls change again if someone else wrote meanwhile.
func (s *State) UpdateHistory(ctx context.Context, queue string, change func([]Period) []Period) error {
	return s.main.UpdateJSON(ctx, historyKey(queue), func(data []byte) (any, error) {
		periods, err := s.recentPeriods(data)
		return storedHistory{historyVersion, change(periods)}, err
	})
}
