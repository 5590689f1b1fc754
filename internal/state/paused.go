package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/internal/state/store"
	"github.com/qbridge/qbridge/internal/wait"
)

const pausedKey = "paused"

// Paused returns the names of the paused queues and topics, sorted.
func (s *State) Paused(ctx context.Context) ([]string, error) {
	if s.untouched() {
		return nil, nil
	}
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	names, _, err := readPaused(ctx, kv)
	return names, s.main.ResetOn(err)
}

// WithholdLeases keeps this instance from taking any queue, or with nil lets it again.
// It is for the time until it knows which are paused.
func (s *State) WithholdLeases(why error) {
	if s.leases != nil {
		s.leases.Withhold(why)
	}
}

func readPaused(ctx context.Context, kv *store.Bucket) (names []string, revision uint64, err error) {
	value, revision, err := kv.Read(ctx, pausedKey)
	if err == nil && revision > 0 {
		if err = json.Unmarshal(value, &names); err != nil {
			err = fmt.Errorf("the list of paused queues is damaged: %w", err)
		}
	}
	return names, revision, err
}

// SetPaused pauses or resumes the named queues, and returns all that are paused now.
func (s *State) SetPaused(ctx context.Context, names []string, paused bool) ([]string, error) {
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	for {
		all, revision, err := readPaused(ctx, kv)
		if err != nil {
			return nil, s.main.ResetOn(err)
		}
		all = slices.DeleteFunc(all, func(name string) bool { return slices.Contains(names, name) })
		if paused {
			all = append(all, names...)
		}
		slices.Sort(all)
		all = slices.Compact(all)
		value, err := json.Marshal(all)
		if err == nil {
			_, err = kv.Swap(ctx, pausedKey, value, revision)
		}
		if !errors.Is(err, store.ErrConflict) {
			return all, s.main.ResetOn(err)
		}
	}
}

// WatchPaused tells changed of each new list, as other instances change it, until ctx
// ends. Where the state is not shared there are none, and it returns at once.
func (s *State) WatchPaused(ctx context.Context, changed func(paused []string)) {
	const interval, timeout = 500 * time.Millisecond, 2 * time.Second
	if s.main == s.local {
		return
	}
	var newest uint64
	var source *store.Bucket
	for {
		limited, cancel := context.WithTimeout(ctx, timeout)
		if kv, err := s.main.Bucket(limited); err == nil {
			// A lagging replica may answer with an older list.
			names, revision, err := readPaused(limited, kv)
			if s.main.ResetOn(err) == nil && (revision > newest || kv != source && revision != newest) {
				newest, source = revision, kv
				changed(names)
			}
		}
		cancel()
		if !wait.Sleep(ctx, interval) {
			return
		}
	}
}
