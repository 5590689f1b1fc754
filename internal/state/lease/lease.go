// Package lease gives each queue one owner among the instances that share a store.
package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/store"
	"github.com/qbridge/qbridge/internal/wait"
)

// Leases implements bridge.Leases. Its manager makes all the calls to the store.
type Leases struct {
	store    *store.Store
	instance string
	timing   timing
	wakeup   chan struct{}

	// heldUntil is when another instance could first take this one's queues.
	heldUntil atomic.Pointer[time.Time]

	withheld atomic.Pointer[error] // why this instance must not own anything yet

	mu      sync.Mutex
	names   map[string]*demand
	err     error
	changed chan struct{} // closed, and replaced, when a waiter should look again
	expiry  *time.Timer
	stop    context.CancelFunc // nil until the first Acquire
	stopped chan struct{}
	manager *manager
}

// demand is this process's interest in one name.
type demand struct {
	waiters int
	holders int
	term    *term  // nil unless new holders may join
	owner   string // another instance's name, if one has it
}

// term is one unbroken time of ownership.
type term struct {
	ending chan struct{}
	lost   atomic.Bool
}

// New returns an instance's leases. It joins the others at the first Acquire.
func New(in *store.Store, instance string) *Leases {
	l := &Leases{
		store: in, instance: instance, timing: defaultTiming, wakeup: make(chan struct{}, 1),
		names: map[string]*demand{}, changed: make(chan struct{}), stopped: make(chan struct{}),
	}
	l.heldUntil.Store(&time.Time{})
	return l
}

// Withhold keeps this instance from taking any name, or with nil lets it again.
func (l *Leases) Withhold(why error) { l.withheld.Store(&why) }

// Acquire implements bridge.Leases.
func (l *Leases) Acquire(ctx context.Context, name string, waiting func(owner string, err error)) (bridge.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stop == nil {
		l.start()
	}
	d := l.names[name]
	if d == nil {
		d = &demand{}
		l.names[name] = d
	}
	d.waiters++
	defer func() { d.waiters-- }()
	defer l.wake()
	l.wake()

	for d.term == nil {
		owner, err, changed := d.owner, l.err, l.changed
		l.mu.Unlock()
		if owner != "" || err != nil {
			waiting(owner, err)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	d.holders++
	return &lease{leases: l, demand: d, term: d.term}, nil
}

func (l *Leases) start() {
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.manager = &manager{Leases: l}
	l.expiry = time.AfterFunc(l.timing.held, l.expire)
	go func() {
		defer close(l.stopped)
		l.manager.run(ctx)
	}()
}

func (l *Leases) wake() { wait.Signal(l.wakeup) }

func (l *Leases) valid() bool { return time.Now().Before(*l.heldUntil.Load()) }

// extend notes a heartbeat that began at the given time and was confirmed.
func (l *Leases) extend(began time.Time) {
	l.expire() // a gap ends every term, even if the timer has not fired yet
	until := began.Add(l.timing.held)
	l.heldUntil.Store(&until)
	l.expiry.Reset(time.Until(until))
}

func (l *Leases) expireNow() {
	l.heldUntil.Store(&time.Time{})
	l.expire()
}

// expire ends every term if no heartbeat has been confirmed in time.
func (l *Leases) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.valid() {
		return
	}
	for _, d := range l.names {
		if d.term != nil {
			d.term.lost.Store(true)
			d.end()
		}
	}
}

func (d *demand) end() {
	if d.term != nil {
		close(d.term.ending)
		d.term = nil
	}
}

// announce has every waiter look again. The caller holds mu.
func (l *Leases) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Leases) setErr(err error) {
	if errors.Is(err, store.ErrConflict) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if (err == nil) != (l.err == nil) {
		l.announce()
	}
	l.err = err
}

// Close hands all names over.
func (l *Leases) Close(ctx context.Context) {
	l.mu.Lock()
	stop := l.stop
	l.mu.Unlock()
	if stop != nil {
		stop()
		<-l.stopped
		l.expiry.Stop()
		l.expireNow()
		l.manager.leave(ctx)
	}
}

type lease struct {
	leases *Leases
	demand *demand
	term   *term
}

func (l *lease) Held() bool              { return l.leases.valid() && !l.term.lost.Load() }
func (l *lease) Ending() <-chan struct{} { return l.term.ending }

func (l *lease) Release() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	l.demand.holders--
	l.leases.wake()
}
