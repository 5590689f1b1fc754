package pipe

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// The bounds of the bytes that each pipe may hold even when the budget is used up.
	leastStanding, mostStanding = 4 << 10, 256 << 10

	// An overdraft blocks those for other destinations only this long, since its own destination may not be answering.
	overdraftTimeout = 5 * time.Second

	// If its pipe is blocked, or its message has not arrived, it blocks those for the same destination only this
	// long. By then the other pipes have probed that destination, and wait too if the fault affects all its queues.
	blockedOverdraftTimeout = 3 * recheckInterval
)

// Budget is the bytes that all pipes may have in memory together.
//
// A pipe may use only a part of what the other pipes have left free. Busy pipes therefore tend toward equal
// shares, and however many of them stall, some room is left for the rest. A message that does not fit may
// exceed the limit, which is called an overdraft. Overdrafts are granted one at a time, in the order of asking.
type Budget struct {
	mu         sync.Mutex
	limit      int64
	held       int64 // without overdrafts
	accounts   int64
	overdrawn  []*account
	requests   []*request // by ticket
	lastTicket uint64
	review     *time.Timer // runs while there are requests, since an overdraft times out
}

// request is a wait for room.
type request struct {
	account *account
	bytes   int64
	ticket  uint64
	forHeld bool // for messages that the pipe has taken already
	granted chan struct{}
}

// account is one session's part of the Budget. Budget.mu guards it.
type account struct {
	budget      *Budget
	destination string
	isEmpty     func() bool // the pipe has nothing in flight
	onReserve   func()      // the source is about to wait for room

	held, overdraft int64
	overdrawnAt     time.Time
	ticket          uint64 // of a cancelled request, so that the next one keeps its place in line
	gaveUp          bool   // a request was cancelled since the last call of isAsking
	paused, refused bool   // why the pipe waits for its destination, if it does
	blocked         bool   // by any system, which may be one that only takes its dead letters and reports
	closed          bool
}

// SetLimit may be called at any time.
func (b *Budget) SetLimit(bytes int64) {
	b.change(func() { b.limit = bytes })
}

// change runs f under the lock, and grants what that has made possible.
func (b *Budget) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	if len(b.requests) == 0 {
		return
	}
	b.requests = slices.DeleteFunc(b.requests, b.grant)
	if len(b.requests) > 0 && b.review == nil {
		b.review = time.AfterFunc(time.Second, func() { b.change(func() { b.review = nil }) })
	}
}

func (b *Budget) grant(r *request) bool {
	switch a := r.account; {
	case a.closed:
	case a.fits(r.bytes):
		a.add(r.bytes)
	case a.waits(), !r.forHeld && !a.isEmpty():
		return false
	case a.overdraft > 0: // the message has turned out larger
		a.overdraft += r.bytes
	case b.mayOverdraw(a):
		a.overdraft, a.overdrawnAt = r.bytes, time.Now()
		b.overdrawn = append(b.overdrawn, a)
	default:
		return false
	}
	r.account.ticket = 0
	close(r.granted)
	return true
}

func (b *Budget) mayOverdraw(a *account) bool {
	return !slices.ContainsFunc(b.overdrawn, func(other *account) bool {
		switch {
		case other.destination != a.destination:
			return time.Since(other.overdrawnAt) < overdraftTimeout
		case other.blocked, other.isEmpty():
			return time.Since(other.overdrawnAt) < blockedOverdraftTimeout
		default:
			return true
		}
	})
}

func (b *Budget) standing() int64 {
	return min(max(b.limit/8/max(b.accounts, 1), leastStanding), mostStanding)
}

func (b *Budget) open(destination string, isEmpty func() bool) *account {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts++
	return &account{budget: b, destination: destination, isEmpty: isEmpty}
}

func (a *account) waits() bool { return a.paused || a.refused }

// left is what the other pipes leave.
func (a *account) left() int64 { return a.budget.limit - a.budget.held + a.held }

// fits reports whether the account may reserve bytes. It allows more than allowance, which a source can follow only roughly.
func (a *account) fits(bytes int64) bool {
	b := a.budget
	if a.waits() && b.held+bytes > b.limit/2 {
		return false
	}
	return a.held+bytes <= max(a.left()/4*3, b.standing())
}

// add takes what is freed from the overdraft first, since that is for the oldest message.
func (a *account) add(bytes int64) {
	if a.closed {
		return
	}
	if bytes < 0 && a.overdraft > 0 {
		repaid := min(-bytes, a.overdraft)
		a.overdraft, bytes = a.overdraft-repaid, bytes+repaid
		if a.overdraft == 0 {
			a.budget.overdrawn = slices.DeleteFunc(a.budget.overdrawn, func(other *account) bool { return other == a })
		}
	}
	a.held += bytes
	a.budget.held += bytes
}

// allowance is how much the pipe should aim to hold.
func (a *account) allowance() (bytes, standing int64) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	standing = a.budget.standing()
	return max(a.left()/2, standing), standing
}

// shouldSpill reports whether a pipe that waits should move its messages to disk.
func (a *account) shouldSpill() bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return a.overdraft > 0 || a.held > b.standing() && b.held > b.limit/2
}

// count notes bytes that are in memory already, whether or not they fit.
func (a *account) count(bytes int64) { a.budget.change(func() { a.add(bytes) }) }

// setPaused notes whether the pipe waits to retry. Pausing turns its overdraft into ordinary held bytes.
func (a *account) setPaused(paused bool) {
	a.budget.change(func() {
		rest := a.overdraft
		a.paused = paused
		if paused {
			a.add(-rest)
			a.add(rest)
		}
	})
}

// setBlocked takes the systems that block the pipe. Only a block by the destination limits its
// memory: a source's broker may block until the pipe has drained it.
func (a *account) setBlocked(by []string) {
	a.budget.change(func() { a.blocked, a.refused = len(by) > 0, slices.Contains(by, a.destination) })
}

// isAsking reports whether a request is open, or has been given up since the last call.
func (a *account) isAsking() bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	gaveUp := a.gaveUp
	a.gaveUp = false
	return gaveUp || slices.ContainsFunc(b.requests, func(r *request) bool { return r.account == a })
}

func (a *account) close() {
	a.budget.change(func() {
		a.add(-a.held - a.overdraft)
		a.closed = true
		a.budget.accounts--
	})
}

// TryReserve implements connectors.Budget, as do the methods below.
func (a *account) TryReserve(bytes int64) bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if !a.fits(bytes) {
		return false
	}
	a.add(bytes)
	return true
}

func (a *account) Release(bytes int64) { a.count(-bytes) }

func (a *account) Standing() int64 {
	_, standing := a.allowance()
	return standing
}

func (a *account) Reserve(ctx context.Context, bytes int64) error {
	a.onReserve()
	return a.await(ctx, &request{bytes: bytes})
}

func (a *account) await(ctx context.Context, r *request) (err error) {
	if r.bytes <= 0 {
		return nil
	}
	b := a.budget
	r.account, r.granted = a, make(chan struct{})
	b.change(func() {
		b.lastTicket++
		a.ticket = cmp.Or(a.ticket, b.lastTicket)
		r.ticket = a.ticket
		at, _ := slices.BinarySearchFunc(b.requests, r, func(x, y *request) int { return cmp.Compare(x.ticket, y.ticket) })
		b.requests = slices.Insert(b.requests, at, r)
	})
	select {
	case <-r.granted:
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if i := slices.Index(b.requests, r); i >= 0 {
			b.requests, a.gaveUp, err = slices.Delete(b.requests, i, i+1), true, ctx.Err()
		}
	}
	return err
}
