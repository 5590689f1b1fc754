package state

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/state/store"
)

// Progress is what move and verify last did with a queue. It is there to be shown, and nothing is proved from it.
type Progress struct {
	Move    *Move    `json:"move,omitempty"`
	Verdict *Verdict `json:"verdict,omitempty"`
}

// Move is a change of home.
type Move struct {
	From    string    `json:"from"`
	To      string    `json:"to"`
	At      time.Time `json:"at"`
	Backlog *int64    `json:"backlog,omitempty"` // in the old home; nil if it was not counted
}

// Verdict is the outcome of verify.
type Verdict struct {
	Verdict string    `json:"verdict"`
	At      time.Time `json:"at"`   // when the check began
	Home    string    `json:"home"` // then
	Reasons []string  `json:"reasons,omitempty"`
}

// A queue's record is this JSON under the key progress.QUEUE, and testdata pins it.
const progressVersion = 1

type storedProgress struct {
	Version int    `json:"version"`
	Queue   string `json:"queue"`
	Progress
}

// decodeProgress takes a damaged record for an empty one, which shows nothing.
func decodeProgress(data []byte) (storedProgress, error) {
	stored, err := decodeVersioned[storedProgress]("a queue's progress", progressVersion, data)
	if errors.Is(err, errDamaged) {
		return stored, nil
	}
	return stored, err
}

// UpdateProgress calls change again if someone else wrote meanwhile.
func (s *State) UpdateProgress(ctx context.Context, queue string, change func(*Progress)) error {
	return s.main.UpdateJSON(ctx, "progress."+store.KeyPart(queue), func(data []byte) (any, error) {
		stored, err := decodeProgress(data)
		change(&stored.Progress)
		return storedProgress{progressVersion, queue, stored.Progress}, err
	})
}

// ProgressReader reads only what has been written since it last did. The zero value is ready, and safe for concurrent use.
type ProgressReader struct {
	mu       sync.Mutex
	created  time.Time // of the bucket, which may be wiped
	position uint64
	byQueue  map[string]Progress
}

// Read returns every queue's progress. It makes no store where there is none yet.
func (r *ProgressReader) Read(ctx context.Context, s *State) (map[string]Progress, error) {
	if !s.Exists() {
		return nil, nil
	}
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := kv.Stream(ctx)
	if err != nil {
		return nil, s.main.ResetOn(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	info := stream.CachedInfo()
	if r.byQueue == nil || !info.Created.Equal(r.created) {
		r.created, r.position, r.byQueue = info.Created, 0, map[string]Progress{}
	}
	if info.State.LastSeq > r.position {
		err := readStream(ctx, stream, kv.Subject("progress.*"), r.position, func(position uint64, data []byte) error {
			stored, err := decodeProgress(data)
			if err == nil {
				r.byQueue[stored.Queue], r.position = stored.Progress, position
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		r.position = max(r.position, info.State.LastSeq)
	}
	return maps.Clone(r.byQueue), nil
}
