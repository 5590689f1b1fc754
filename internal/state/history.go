package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state/store"
)

// Period is a stretch of a queue's life, and what the brokers said at its start. A move
// begins one when it switches, and another when its backlog has left the stand-ins. Verify
// begins one when it has proved all that went before, and the bridge to record the offsets of a log.
type Period struct {
	Began    time.Time                       `json:"began"`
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
	var stored storedHistory
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("the record of its moves is damaged: %w", err)
	}
	if stored.Version != historyVersion {
		return nil, fmt.Errorf("the record of its moves has version %d and this release reads version %d", stored.Version, historyVersion)
	}
	return stored.Periods, nil
}

// History returns a queue's periods, oldest first, back to the one in which the journal's age limit falls.
func (s *State) History(ctx context.Context, queue string) ([]Period, error) {
	data, err := s.read(ctx, historyKey(queue))
	if err != nil {
		return nil, err
	}
	return s.recentPeriods(data)
}

func (s *State) recentPeriods(data []byte) ([]Period, error) {
	const mostPeriods = 500
	if len(data) == 0 {
		return nil, nil
	}
	periods, err := decodeHistory(data)
	for len(periods) > mostPeriods || len(periods) > 1 && time.Since(periods[1].Began) > s.journal.maxAge {
		periods = slices.Delete(periods, 0, 1)
	}
	return periods, err
}

// UpdateHistory replaces a queue's periods. It calls change again if someone else wrote meanwhile.
func (s *State) UpdateHistory(ctx context.Context, queue string, change func([]Period) []Period) error {
	return s.update(ctx, historyKey(queue), func(data []byte) (any, error) {
		periods, err := s.recentPeriods(data)
		return storedHistory{historyVersion, change(periods)}, err
	})
}

// read returns a key's value, or nil. It makes no store where there is none yet.
func (s *State) read(ctx context.Context, key string) ([]byte, error) {
	if s.untouched() {
		return nil, nil
	}
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	data, _, err := kv.Read(ctx, key)
	return data, s.main.ResetOn(err)
}

// update stores as JSON what change makes of a key's value, unless that is the same.
func (s *State) update(ctx context.Context, key string, change func([]byte) (any, error)) error {
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return err
	}
	for {
		old, revision, err := kv.Read(ctx, key)
		if err != nil {
			return s.main.ResetOn(err)
		}
		value, err := change(old)
		if err != nil {
			return err
		}
		data, err := json.Marshal(value)
		if err == nil && !bytes.Equal(data, old) {
			_, err = kv.Swap(ctx, key, data, revision)
		}
		if !errors.Is(err, store.ErrConflict) {
			return s.main.ResetOn(err)
		}
	}
}

// JournalSpan returns the positions of the oldest and the newest page, of whichever queue.
func (s *State) JournalSpan(ctx context.Context) (first, last uint64, err error) {
	if s.untouched() {
		return 0, 0, nil
	}
	_, stream, err := s.journal.open(ctx)
	if err != nil {
		return 0, 0, err
	}
	held := stream.CachedInfo().State
	return held.FirstSeq, held.LastSeq, nil
}

// Exists reports whether anything has been stored yet.
func (s *State) Exists() bool { return !s.untouched() }

// BelongsToAnotherUser reports whether files that this process made in the store would lock out its owner.
func (s *State) BelongsToAnotherUser() bool {
	return s.main == s.local && hasAnotherOwner(s.options.Dir)
}
