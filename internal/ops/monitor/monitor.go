// Package monitor adds to a running bridge's own counts what its brokers hold: backlogs, unread messages at
// the homes, dead letters and spools. It asks the brokers only while someone asks it, and takes no message.
package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// RoundTimeout is how long a caller waits for a system's round of questions, from its start.
const RoundTimeout = 3 * time.Second

// Bridge is what a Monitor needs of a *bridge.Bridge.
type Bridge interface {
	Status() []bridge.PipeStatus
	Catalog() *foreignq.Catalog
	Places() []bridge.Place
	System(name string) connectors.System
	Spool(name string) connectors.Spooler
	DeadLettersOn(ctx context.Context, name string, visit func(bridge.DeadLetter) bridge.DeadAction) error
}

// Monitor is safe for concurrent use.
type Monitor struct {
	bridge Bridge

	alive context.Context
	stop  context.CancelFunc
	work  sync.WaitGroup

	mu      sync.Mutex
	catalog *foreignq.Catalog // that systems and homes follow
	systems map[string]*system
	homes   map[string]*gauge // by queue
}

// system is what a Monitor knows of one.
type system struct {
	name   string
	gauges map[gaugeKey]*gauge
	dead   *gauge

	round       *task
	unreachable string
	spool       *connectors.SpoolUsage
	census      census
}

type gaugeKey struct {
	home    bool
	address string
}

// task is work in the background.
type task struct {
	began time.Time
	done  chan struct{}
	ended time.Time // zero until done
}

// New starts nothing.
func New(b Bridge) *Monitor {
	m := &Monitor{bridge: b}
	m.alive, m.stop = context.WithCancel(context.Background())
	return m
}

// Close leaves the brokers. Look still answers, from what it knows.
func (m *Monitor) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.work.Wait()
}

// Query says what a caller cares about.
type Query struct {
	Queues  []string // sorted; these are counted afresh, however large the catalog
	Standby bool     // also count the stand-ins that another instance reads
}

// Look waits for fresh counts until ctx ends, and then uses the latest. Those that come later serve the next caller.
func (m *Monitor) Look(ctx context.Context, query Query) Snapshot {
	m.startRounds(query)
	m.await(ctx, func(s *system) *task { return s.round })
	m.await(ctx, func(s *system) *task { return s.census.scan })
	pipes := m.bridge.Status()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.snapshot(pipes, query)
}

func (m *Monitor) await(ctx context.Context, taskOf func(*system) *task) {
	var tasks []*task
	m.mu.Lock()
	for _, s := range m.systems {
		if t := taskOf(s); t != nil {
			tasks = append(tasks, t)
		}
	}
	m.mu.Unlock()
	for _, t := range tasks {
		select {
		case <-t.done:
		case <-time.After(RoundTimeout - time.Since(t.began)):
		case <-ctx.Done():
		}
	}
}

// start needs m.mu. Work runs without it.
func (m *Monitor) start(work func()) *task {
	t := &task{began: time.Now(), done: make(chan struct{})}
	m.work.Go(func() {
		defer close(t.done)
		work()
		m.mu.Lock()
		defer m.mu.Unlock()
		t.ended = time.Now()
	})
	return t
}

func (t *task) isRunning() bool { return t != nil && t.ended.IsZero() }

// follow keeps, over a reload, what is known of the queues that stay. It needs m.mu.
func (m *Monitor) follow(catalog *foreignq.Catalog) {
	if catalog == m.catalog {
		return
	}
	earlier, known := m.systems, map[string]map[gaugeKey]*gauge{}
	m.catalog, m.systems, m.homes = catalog, map[string]*system{}, map[string]*gauge{}
	for _, place := range m.bridge.Places() {
		s := m.systems[place.System]
		if s == nil {
			s = earlier[place.System]
			if s == nil {
				s = &system{name: place.System}
			}
			known[s.name], s.gauges, m.systems[s.name] = s.gauges, map[gaugeKey]*gauge{}, s
		}
		key := gaugeKey{place.Role == bridge.RoleHome, place.Address.Key()}
		g := known[s.name][key]
		if g == nil {
			g = &gauge{system: s.name}
		}
		g.address, s.gauges[key] = place.Address, g
		switch {
		case place.Role == bridge.RoleDead:
			s.dead = g
		case place.Role == bridge.RoleHome && !place.Address.Traits().Volatile:
			m.homes[place.Queue] = g
		}
	}
}

// sourceOf returns nil for a pipe whose source is missing, or is another instance's to report. It needs m.mu.
func (m *Monitor) sourceOf(p *bridge.PipeStatus, query Query) *gauge {
	s := m.systems[p.From]
	if s == nil || p.State == bridge.Standby && (!query.Standby || p.Role != bridge.RoleStandIn) {
		return nil
	}
	key := gaugeKey{false, p.Source.Key()}
	if s.gauges[key] == nil { // a retry queue
		s.gauges[key] = &gauge{system: s.name, address: p.Source}
	}
	return s.gauges[key]
}

func (q Query) names(queue string) bool {
	const mostNamed = 100
	_, named := slices.BinarySearch(q.Queues, queue)
	return named && len(q.Queues) <= mostNamed
}
