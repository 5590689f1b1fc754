// Package progress says how far the migration away from a system has come, and whether that system can go.
//
// A report asks no broker more than a monitor does. What takes a proof, it has from verify and
// from retire's check, which run only when someone asks, and it says when they did.
package progress

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/monitor"
	"github.com/qbridge/qbridge/internal/ops/retire"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	brokerWait = 300 * time.Millisecond // the caller asks again in a moment
	stateWait  = 5 * time.Second
)

// Tracker is safe for concurrent use.
type Tracker struct {
	env     func() ops.Env // of the running bridge, as it is now
	monitor *monitor.Monitor
	started time.Time // since when the pipes have counted
	records state.ProgressReader

	alive context.Context
	stop  context.CancelFunc
	jobs  sync.WaitGroup

	mu     sync.Mutex
	audit  *Audit
	checks map[string]Check // by system
}

// New starts nothing. It comes before the bridge's pipes start.
func New(env func() ops.Env, m *monitor.Monitor) *Tracker {
	t := &Tracker{env: env, monitor: m, started: time.Now(), checks: map[string]Check{}}
	t.alive, t.stop = context.WithCancel(context.Background())
	return t
}

// Close ends any verify or check.
func (t *Tracker) Close() {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.jobs.Wait()
}

// Report describes the migration away from one system.
type Report struct {
	Time    time.Time `json:"time"`
	From    string    `json:"from"`
	Retired bool      `json:"retired,omitempty"`
	Systems []string  `json:"systems"` // that From could be

	QuietFor float64 `json:"quiet_for_seconds"` // in which a message counts as use

	Queues     []Queue    `json:"queues"` // that are on From, or have left it
	Retirement Retirement `json:"retirement"`
	Audit      *Audit     `json:"verify,omitempty"` // the last that was started here

	// Error says why moves, verdicts or earlier traffic are missing.
	Error string `json:"error,omitempty"`
}

// evidence is all that a report goes by.
type evidence struct {
	file     *config.File
	from     string
	quietFor time.Duration

	monitor.Snapshot
	working map[route]*monitor.Pipe // this instance's counts, with the status of whichever does the work
	seen    map[string]map[state.QuietKey]state.Quiet
	records map[string]state.Progress

	countedSince time.Time // by the pipes, with no gap; zero if not known

	// lastOnConnectorQueue is when the old system last had a message that names its own queue, which may be any.
	lastOnConnectorQueue time.Time
}

type route struct{ queue, from string }

// Report takes "" for the system that the queues seem to be leaving. The caller has checked any other name.
func (t *Tracker) Report(ctx context.Context, from string, quietFor time.Duration) Report {
	e, err := t.gather(ctx, from, quietFor)
	r := Report{Time: e.Time, From: e.from, Retired: e.isRetired(), Systems: SystemsOf(e.file), QuietFor: quietFor.Seconds(), Queues: []Queue{}}
	if err != nil {
		r.Error = fmt.Sprintf("the state cannot be read: %v", err)
	}
	for _, q := range e.file.Catalog.Queues() {
		if move := e.records[q.Name].Move; q.On(e.from) || move != nil && move.From == e.from {
			r.Queues = append(r.Queues, e.describe(q))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.audit != nil {
		r.Audit = new(*t.audit)
	}
	r.Retirement = e.retirement(r.Queues, t.checks[e.from])
	return r
}

// SystemsOf includes those that are retired.
func SystemsOf(file *config.File) []string {
	return append(file.SystemNames(), slices.Sorted(maps.Keys(file.Retired))...)
}

func (t *Tracker) gather(ctx context.Context, from string, quietFor time.Duration) (*evidence, error) {
	env := t.env()
	e := &evidence{file: env.File, quietFor: quietFor, working: map[route]*monitor.Pipe{}, seen: map[string]map[state.QuietKey]state.Quiet{}}
	briefly, cancel := context.WithTimeout(ctx, brokerWait)
	defer cancel()
	e.Snapshot = t.monitor.Look(briefly, monitor.Query{Standby: true})
	if e.file.State.System == "" {
		e.countedSince = t.started
	}

	ctx, cancel = context.WithTimeout(ctx, stateWait)
	defer cancel()
	statuses, _ := env.State.PeerPipes(ctx)
	for i := range e.Pipes {
		p := &e.Pipes[i]
		statuses = append(statuses, p.PipeStatus)
		if p.Role == bridge.RoleStandIn {
			e.working[route{p.Queue, p.From}] = p
		}
	}
	for _, status := range statuses {
		if p := e.working[route{status.Queue, status.From}]; p != nil && p.State == bridge.Standby && status.Role == p.Role && status.State != p.State {
			p.PipeStatus, p.Readers = status, nil // this instance would take the other for an application
		}
	}

	var err error
	e.records, err = t.records.Read(ctx, env.State)
	e.from = cmp.Or(from, e.oldSystem())
	for system := range e.file.Systems {
		var unread error
		e.seen[system], unread = retire.Seen(ctx, env.State, statuses, system, e.Time)
		err = cmp.Or(err, unread)
	}
	for i := range e.Pipes {
		if p := &e.Pipes[i]; p.From == e.from && p.Role == bridge.RoleConnectorQueue {
			e.lastOnConnectorQueue = wait.Latest(e.lastOnConnectorQueue, e.seen[e.from][state.QuietKeyOf(p.Role, p.Queue)].Last)
		}
	}
	return e, err
}

// oldSystem is the one that most queues have last moved from, or else that most are at home on.
func (e *evidence) oldSystem() string {
	left, homes := map[string]int{}, map[string]int{}
	for _, q := range e.file.Catalog.Queues() {
		homes[q.Home]++
		if move := e.records[q.Name].Move; move != nil && move.To == q.Home {
			left[move.From]++
		}
	}
	systems := SystemsOf(e.file)
	if len(systems) == 0 {
		return ""
	}
	return slices.MaxFunc(systems, func(a, b string) int { return cmp.Or(left[a]-left[b], homes[a]-homes[b]) })
}

// WithoutReasons leaves out the texts that may quote a message's id or name an application.
func (r Report) WithoutReasons() Report {
	for i := range r.Queues {
		if v := r.Queues[i].Verdict; v != nil {
			v.Reasons = nil
		}
	}
	if c := r.Retirement.Check; c != nil {
		c.Needs, c.Notes = nil, nil
	}
	return r
}
