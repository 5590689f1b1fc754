package state

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge"
)

// leases is bridge.Leases as the pipes see it. Its steward does the talking.
type leases struct {
	site     *site
	instance string
	timing   timing
	nudge    chan struct{}

	// heldUntil is when another instance could first take this one's queues.
	heldUntil atomic.Pointer[time.Time]

	withheld atomic.Pointer[error] // why this instance must not own anything yet

	mu      sync.Mutex
	claims  map[string]*claim
	trouble error
	changed chan struct{} // closed, and replaced, when a waiter should look again
	expiry  *time.Timer
	stop    context.CancelFunc // nil until the first Acquire
	stopped chan struct{}
	steward *steward
}

// claim is this process's interest in one name.
type claim struct {
	waiters int
	holders int
	tenure  *tenure // nil unless new holders may join
	owner   string  // another instance's name, if one has it
}

// tenure is one unbroken time of ownership.
type tenure struct {
	ending chan struct{}
	lost   atomic.Bool
}

func newLeases(site *site, instance string, timing timing) *leases {
	l := &leases{
		site: site, instance: instance, timing: timing, nudge: make(chan struct{}, 1),
		claims: map[string]*claim{}, changed: make(chan struct{}), stopped: make(chan struct{}),
	}
	l.heldUntil.Store(&time.Time{})
	return l
}

func (l *leases) Acquire(ctx context.Context, name string, waiting func(owner string, err error)) (bridge.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stop == nil {
		l.hireSteward()
	}
	c := l.claims[name]
	if c == nil {
		c = &claim{}
		l.claims[name] = c
	}
	c.waiters++
	defer func() { c.waiters-- }()
	defer l.wake()
	l.wake()

	for c.tenure == nil {
		owner, trouble, changed := c.owner, l.trouble, l.changed
		l.mu.Unlock()
		if owner != "" || trouble != nil {
			waiting(owner, trouble)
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
	c.holders++
	return &lease{leases: l, claim: c, tenure: c.tenure}, nil
}

func (l *leases) hireSteward() {
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.steward = &steward{leases: l}
	l.expiry = time.AfterFunc(l.timing.held, l.expire)
	go func() {
		defer close(l.stopped)
		l.steward.run(ctx)
	}()
}

func (l *leases) wake() {
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

func (l *leases) valid() bool { return time.Now().Before(*l.heldUntil.Load()) }

// extend notes a heartbeat that began at the given time and was confirmed.
func (l *leases) extend(began time.Time) {
	l.expire() // a gap ends every tenure, even if the timer has not fired yet
	until := began.Add(l.timing.held)
	l.heldUntil.Store(&until)
	l.expiry.Reset(time.Until(until))
}

func (l *leases) forfeit() {
	l.heldUntil.Store(&time.Time{})
	l.expire()
}

// expire ends every tenure if no heartbeat has been confirmed in time.
func (l *leases) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.valid() {
		return
	}
	for _, c := range l.claims {
		if c.tenure != nil {
			c.tenure.lost.Store(true)
			c.end()
		}
	}
}

func (c *claim) end() {
	if c.tenure != nil {
		close(c.tenure.ending)
		c.tenure = nil
	}
}

// announce has every waiter look again. The caller holds mu.
func (l *leases) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *leases) setTrouble(err error) {
	if errors.Is(err, errOutrun) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if (err == nil) != (l.trouble == nil) {
		l.announce()
	}
	l.trouble = err
}

func (l *leases) close(ctx context.Context) {
	l.mu.Lock()
	stop := l.stop
	l.mu.Unlock()
	if stop != nil {
		stop()
		<-l.stopped
		l.expiry.Stop()
		l.forfeit()
		l.steward.leave(ctx)
	}
}

type lease struct {
	leases *leases
	claim  *claim
	tenure *tenure
}

func (l *lease) Held() bool              { return l.leases.valid() && !l.tenure.lost.Load() }
func (l *lease) Ending() <-chan struct{} { return l.tenure.ending }

func (l *lease) Release() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	l.claim.holders--
	l.leases.wake()
}
