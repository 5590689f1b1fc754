package lease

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

	"github.com/qbridge/qbridge/internal/state/store"
)

// Ownership is one table, changed only by compare-and-set, and one heartbeat for each
// member of it. So the traffic is the same for one queue as for a thousand.
//
// A member works only for timing.held after it began its last confirmed heartbeat.
// Another may evict it once it has seen that heartbeat unchanged for the longer
// timing.silence, by overwriting it at that very revision. An evicted member can never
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
	Instance    string   `json:"instance"`
	Owns        []string `json:"owns,omitempty"`
	Underloaded bool     `json:"short,omitempty"` // it has less than its share
}

// manager keeps this process's place in the table. One goroutine runs it.
type manager struct {
	*Leases
	id       string // "" until it has joined
	revision uint64 // of its heartbeat
	lastBeat time.Time
	heard    map[string]lastHeartbeat
	listener *nats.Subscription
	balance
}

type lastHeartbeat struct {
	revision uint64
	at       time.Time
}

func (m *manager) run(ctx context.Context) {
	ticker := time.NewTicker(m.timing.beat)
	defer ticker.Stop()
	for {
		limited, cancel := context.WithTimeout(ctx, m.timing.held/2)
		err := m.round(limited)
		cancel()
		if ctx.Err() != nil {
			return
		}
		m.setErr(err)
		wakeup := m.wakeup
		if errors.Is(err, store.ErrConflict) {
			time.AfterFunc(m.timing.beat/25, m.wake)
		} else if err != nil {
			_ = m.store.ResetOn(err)
			wakeup = nil
		}
		select {
		case <-ticker.C:
		case <-wakeup:
		case <-ctx.Done():
			return
		}
	}
}

func (m *manager) round(ctx context.Context) error {
	kv, err := m.store.Bucket(ctx)
	if err != nil {
		return err
	}
	if why := m.withheld.Load(); why != nil && *why != nil {
		return *why
	}
	if m.listener == nil || !m.listener.IsValid() {
		// Only to learn of a hand-over sooner than the next round would.
		m.listener, _ = kv.JS.Conn().Subscribe(kv.Subject(tableKey), func(*nats.Msg) { m.wake() })
	}
	if time.Since(m.lastBeat) > m.timing.beat/2 {
		if err := m.beat(ctx, kv); err != nil {
			return err
		}
	}
	members, revision, err := readTable(ctx, kv)
	if err != nil {
		return err
	}
	evicted, err := m.evictSilent(ctx, kv, members)
	if err != nil {
		return err
	}
	me, certain := m.decide(members)
	if was, listed := members[m.id]; !listed || !certain || len(evicted) > 0 || was.Underloaded != me.Underloaded || !slices.Equal(was.Owns, me.Owns) {
		members[m.id] = me
		if err := writeTable(ctx, kv, members, revision); err != nil {
			return err
		}
	}
	m.grant(members)
	for _, id := range evicted {
		_ = kv.Erase(ctx, heartbeatKey+id) // a key that stays does no harm
	}
	return nil
}

func (m *manager) beat(ctx context.Context, kv *store.Bucket) error {
	if m.id == "" {
		m.id, m.revision = rand.Text(), 0
	}
	began := time.Now()
	revision, err := kv.Swap(ctx, heartbeatKey+m.id, []byte(alive), m.revision)
	if err == nil {
		m.revision, m.lastBeat = revision, began
		m.extend(began)
		return nil
	}
	if !errors.Is(err, store.ErrConflict) {
		return err
	}
	// Either a heartbeat that timed out was stored after all, or this member is evicted.
	value, revision, readErr := kv.Read(ctx, heartbeatKey+m.id)
	switch {
	case readErr != nil:
		return readErr
	case string(value) == alive:
		m.revision = max(m.revision, revision)
	default:
		m.id, m.balance = "", balance{}
		m.expireNow()
	}
	return err
}

// evictSilent removes from members those that are certain never to work again.
func (m *manager) evictSilent(ctx context.Context, kv *store.Bucket, members table) (evicted []string, err error) {
	heard := map[string]lastHeartbeat{}
	for _, id := range slices.Collect(maps.Keys(members)) {
		if id == m.id {
			continue
		}
		value, revision, err := kv.Read(ctx, heartbeatKey+id)
		if err != nil {
			return nil, err
		}
		last, known := m.heard[id]
		if !known || last.revision != revision {
			last = lastHeartbeat{revision, time.Now()}
		}
		heard[id] = last
		if string(value) != dead {
			if time.Since(last.at) < m.timing.silence {
				continue
			}
			if _, err := kv.Swap(ctx, heartbeatKey+id, []byte(dead), revision); err != nil {
				return nil, err
			}
		}
		delete(members, id)
		evicted = append(evicted, id)
	}
	m.heard = heard
	return evicted, nil
}

// leave hands everything over at once. If it cannot, silence does the same later.
func (m *manager) leave(ctx context.Context) {
	if m.listener != nil {
		_ = m.listener.Unsubscribe()
	}
	kv := m.store.Opened()
	for kv != nil && m.id != "" {
		members, revision, err := readTable(ctx, kv)
		if err == nil {
			delete(members, m.id)
			err = writeTable(ctx, kv, members, revision)
		}
		if err == nil {
			_ = kv.Erase(ctx, heartbeatKey+m.id)
		}
		if !errors.Is(err, store.ErrConflict) {
			return
		}
	}
}

// Members returns how many instances have joined.
func Members(ctx context.Context, kv *store.Bucket) (int, error) {
	members, _, err := readTable(ctx, kv)
	return len(members), err
}

func readTable(ctx context.Context, kv *store.Bucket) (table, uint64, error) {
	value, revision, err := kv.Read(ctx, tableKey)
	members := table{}
	if err == nil && revision > 0 {
		if json.Unmarshal(value, &members) != nil || members == nil {
			err = fmt.Errorf("the key %q in bucket %s is damaged: stop all instances and delete it", tableKey, kv.Bucket())
		}
	}
	return members, revision, err
}

func writeTable(ctx context.Context, kv *store.Bucket, members table, revision uint64) error {
	value, err := json.Marshal(members)
	if err == nil {
		_, err = kv.Swap(ctx, tableKey, value, revision)
	}
	return err
}
