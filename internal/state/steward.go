package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

// Ownership is one table, changed only by compare-and-set, and one heartbeat for each
// member of it. So the traffic is the same for one queue as for a thousand.
//
// A member works only for timing.held after it began its last confirmed heartbeat.
// Another may bury it once it has seen that heartbeat unchanged for the longer
// timing.silence, by overwriting it at that very revision. A buried member can never
// beat again, and joins anew. No two clocks are ever compared.
const (
	tableKey     = "owners"
	heartbeatKey = "members."
	alive, dead  = "alive", "dead"
)

type timing struct{ beat, held, silence time.Duration }

var defaultTiming = timing{beat: 500 * time.Millisecond, held: 5 * time.Second, silence: 6 * time.Second}

// table holds the members by id.
type table map[string]member

type member struct {
	Instance string   `json:"instance"`
	Owns     []string `json:"owns,omitempty"`
	Short    bool     `json:"short,omitempty"` // it has less than its share
}

// steward keeps this process's place in the table. One goroutine runs it.
type steward struct {
	*leases
	id       string // "" until it has joined
	revision uint64 // of its heartbeat
	beaten   time.Time
	heard    map[string]sighting
	listener *nats.Subscription
	balance
}

type sighting struct {
	revision uint64
	at       time.Time
}

func (s *steward) run(ctx context.Context) {
	ticker := time.NewTicker(s.timing.beat)
	defer ticker.Stop()
	for {
		limited, cancel := context.WithTimeout(ctx, s.timing.held/2)
		err := s.round(limited)
		cancel()
		if ctx.Err() != nil {
			return
		}
		s.setTrouble(err)
		nudge := s.nudge
		if errors.Is(err, errOutrun) {
			time.AfterFunc(s.timing.beat/25, s.wake)
		} else if s.site.failed(err) != nil {
			nudge = nil
		}
		select {
		case <-ticker.C:
		case <-nudge:
		case <-ctx.Done():
			return
		}
	}
}

func (s *steward) round(ctx context.Context) error {
	kv, err := s.site.bucket(ctx)
	if err != nil {
		return err
	}
	if why := s.withheld.Load(); why != nil && *why != nil {
		return *why
	}
	if s.listener == nil || !s.listener.IsValid() {
		// Only to learn of a hand-over sooner than the next round would.
		s.listener, _ = kv.js.Conn().Subscribe(kv.subject(tableKey), func(*nats.Msg) { s.wake() })
	}
	if time.Since(s.beaten) > s.timing.beat/2 {
		if err := s.beat(ctx, kv); err != nil {
			return err
		}
	}
	members, revision, err := readTable(ctx, kv)
	if err != nil {
		return err
	}
	buried, err := s.burySilent(ctx, kv, members)
	if err != nil {
		return err
	}
	me, certain := s.decide(members)
	if was, listed := members[s.id]; !listed || !certain || len(buried) > 0 || was.Short != me.Short || !slices.Equal(was.Owns, me.Owns) {
		members[s.id] = me
		if err := writeTable(ctx, kv, members, revision); err != nil {
			return err
		}
	}
	s.grant(members)
	for _, id := range buried {
		_ = kv.erase(ctx, heartbeatKey+id) // tidiness only
	}
	return nil
}

func (s *steward) beat(ctx context.Context, kv *opened) error {
	if s.id == "" {
		s.id, s.revision = rand.Text(), 0
	}
	began := time.Now()
	revision, err := kv.swap(ctx, heartbeatKey+s.id, []byte(alive), s.revision)
	if err == nil {
		s.revision, s.beaten = revision, began
		s.extend(began)
		return nil
	}
	if !errors.Is(err, errOutrun) {
		return err
	}
	// Either a heartbeat that timed out was stored after all, or this member is buried.
	value, revision, readErr := kv.read(ctx, heartbeatKey+s.id)
	switch {
	case readErr != nil:
		return readErr
	case string(value) == alive:
		s.revision = max(s.revision, revision)
	default:
		s.id, s.balance = "", balance{}
		s.forfeit()
	}
	return err
}

// burySilent removes from members those that are certain never to work again.
func (s *steward) burySilent(ctx context.Context, kv *opened, members table) (buried []string, err error) {
	heard := map[string]sighting{}
	for _, id := range slices.Collect(maps.Keys(members)) {
		if id == s.id {
			continue
		}
		value, revision, err := kv.read(ctx, heartbeatKey+id)
		if err != nil {
			return nil, err
		}
		last, known := s.heard[id]
		if !known || last.revision != revision {
			last = sighting{revision, time.Now()}
		}
		if heard[id] = last; string(value) != dead {
			if time.Since(last.at) < s.timing.silence {
				continue
			}
			if _, err := kv.swap(ctx, heartbeatKey+id, []byte(dead), revision); err != nil {
				return nil, err
			}
		}
		delete(members, id)
		buried = append(buried, id)
	}
	s.heard = heard
	return buried, nil
}

// leave hands everything over at once. If it cannot, silence does the same later.
func (s *steward) leave(ctx context.Context) {
	if s.listener != nil {
		_ = s.listener.Unsubscribe()
	}
	kv := s.site.opened.Load()
	for kv != nil && s.id != "" {
		members, revision, err := readTable(ctx, kv)
		if err == nil {
			delete(members, s.id)
			err = writeTable(ctx, kv, members, revision)
		}
		if err == nil {
			_ = kv.erase(ctx, heartbeatKey+s.id)
		}
		if !errors.Is(err, errOutrun) {
			return
		}
	}
}

func readTable(ctx context.Context, kv *opened) (table, uint64, error) {
	value, revision, err := kv.read(ctx, tableKey)
	members := table{}
	if err == nil && revision > 0 {
		if err = json.Unmarshal(value, &members); err != nil || members == nil {
			err = fmt.Errorf("the key %q in bucket %s is damaged: stop all instances and delete it", tableKey, kv.Bucket())
		}
	}
	return members, revision, err
}

func writeTable(ctx context.Context, kv *opened, members table, revision uint64) error {
	value, err := json.Marshal(members)
	if err == nil {
		_, err = kv.swap(ctx, tableKey, value, revision)
	}
	return err
}
