package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/store"
)

// Quiet is what bridges have seen of a queue that they read. A time that is not known is zero.
type Quiet struct {
	Last         time.Time // of its last message
	Since, Until time.Time // between which it provably had none
}

// QuietKey names a pipe's source in few enough bytes for the largest catalog to fit one record.
type QuietKey string

// QuietKeyOf takes a pipe's Role and Queue.
func QuietKeyOf(role bridge.Role, queue string) QuietKey {
	sum := sha256.Sum256([]byte(string(role) + " " + queue))
	return QuietKey(hex.EncodeToString(sum[:8]))
}

// A system's record is the JSON of storedQuiet, which testdata pins. It is written every minute and at a
// stop. Each source has the times of Quiet, in Unix milliseconds, or 0 for one that is not known.
const quietVersion = 1

type storedQuiet struct {
	Version int                   `json:"version"`
	Sources map[QuietKey][3]int64 `json:"sources"`
}

func encodeQuiet(sources map[QuietKey]Quiet) storedQuiet {
	stored := storedQuiet{quietVersion, make(map[QuietKey][3]int64, len(sources))}
	for key, q := range sources {
		stored.Sources[key] = [3]int64{max(q.Last.UnixMilli(), 0), max(q.Since.UnixMilli(), 0), max(q.Until.UnixMilli(), 0)}
	}
	return stored
}

// decodeQuiet takes a damaged record for an empty one, which proves nothing.
func decodeQuiet(data []byte) (map[QuietKey]Quiet, error) {
	stored, err := decodeVersioned[storedQuiet]("quiet queues", quietVersion, data)
	if err != nil && !errors.Is(err, errDamaged) {
		return nil, err
	}
	at := func(milliseconds int64) time.Time {
		if milliseconds <= 0 {
			return time.Time{}
		}
		return time.UnixMilli(milliseconds)
	}
	sources := map[QuietKey]Quiet{}
	for key, times := range stored.Sources {
		sources[key] = Quiet{at(times[0]), at(times[1]), at(times[2])}
	}
	return sources, nil
}

func quietName(system string) string { return "quiet." + store.KeyPart(system) }

// quietFile is a plain file, so that a bridge with no other state need not start the embedded store.
func (s *State) quietFile(system string) string {
	return filepath.Join(s.options.Dir, s.options.Bridge+"."+quietName(system))
}

// Quiet returns what is remembered of a system's sources.
func (s *State) Quiet(ctx context.Context, system string) (map[QuietKey]Quiet, error) {
	var data []byte
	var err error
	if s.isShared() {
		data, err = s.main.Read(ctx, quietName(system))
	} else {
		data, err = os.ReadFile(s.quietFile(system))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return decodeQuiet(data)
}

// UpdateQuiet calls change again if another instance wrote meanwhile.
func (s *State) UpdateQuiet(ctx context.Context, system string, change func(map[QuietKey]Quiet)) error {
	if s.isShared() {
		return s.main.UpdateJSON(ctx, quietName(system), func(data []byte) (any, error) {
			sources, err := decodeQuiet(data)
			if err == nil {
				change(sources)
			}
			return encodeQuiet(sources), err
		})
	}
	sources, err := s.Quiet(ctx, system)
	if err != nil {
		return err
	}
	change(sources)
	data, _ := json.Marshal(encodeQuiet(sources)) // it holds only text and numbers
	path := s.quietFile(system)
	if err := errors.Join(os.MkdirAll(s.options.Dir, 0o700), os.WriteFile(path+".new", data, 0o600)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
