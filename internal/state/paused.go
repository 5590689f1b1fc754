package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/store"
	"github.com/qbridge/qbridge/internal/wait"
)

const pausedKey = "paused"

// Paused returns the names of the paused queues and topics, sorted.
func (s *State) Paused(ctx context.Context) ([]string, error) {
	data, err := s.main.Read(ctx, pausedKey)
	if err != nil {
		return nil, err
	}
	return decodePaused(data)
}

// WithholdLeases keeps this instance from taking any queue, or with nil lets it again.
// It is for the time until it knows which are paused.
func (s *State) WithholdLeases(why error) {
	if s.isShared() {
		s.leases.Withhold(why)
	}
}

func decodePaused(data []byte) (names []string, err error) {
	if data == nil {
		return nil, nil
	}
	if err := json.Unmarshal(data, &names); err != nil {
		return nil, fmt.Errorf("the list of paused queues is damaged: %w", err)
	}
	return names, nil
}

// SetPaused pauses or resumes the named queues, and returns all that are paused now. A name may
// be a bridge.PipeName, whose pause ends with any change to its queue's.
func (s *State) SetPaused(ctx context.Context, names []string, paused bool) (all []string, err error) {
	err = s.main.UpdateJSON(ctx, pausedKey, func(data []byte) (any, error) {
		before, err := decodePaused(data)
		all = slices.DeleteFunc(before, func(name string) bool {
			return slices.ContainsFunc(names, func(named string) bool { return name == named || strings.HasPrefix(name, bridge.PipeName(named, "")) })
		})
		if paused {
			all = append(all, names...)
		}
		slices.Sort(all)
		all = slices.Compact(all)
		return all, err
	})
	return all, err
}

// WatchPaused tells changed of each new list, as other instances change it, until ctx
// ends. Where the state is not shared there are none, and it returns at once.
func (s *State) WatchPaused(ctx context.Context, changed func(paused []string)) {
	const interval, timeout = 500 * time.Millisecond, 2 * time.Second
	if !s.isShared() {
		return
	}
	var newest uint64
	var source *store.Bucket
	for {
		limited, cancel := context.WithTimeout(ctx, timeout)
		if kv, err := s.main.Bucket(limited); err == nil {
			// A lagging replica may answer with an older list.
			data, revision, err := kv.Read(limited, pausedKey)
			names, damage := decodePaused(data)
			err = s.main.ResetOn(errors.Join(err, damage))
			if err == nil && (revision > newest || kv != source && revision != newest) {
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
