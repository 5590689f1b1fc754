package pipe

import (
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// phase is a state of the pipe's state machine. Operators see a coarser State.
//
//	splitting ─▶ acquiring ─▶ opening ─▶ streaming ◀─▶ retrying
//	                 ▲           │           │             │
//	                 │           ▼           ▼             │
//	             backingOff ◀──────────── closing ◀────────┘
//
// Each phase is a method of run that returns the next one, or nil once the pipe has stopped.
type phase func() phase

// recreateGrace is how long a stand-in that vanished stays away. Whoever deleted it
// may be about to declare it again, with arguments of their own.
const recreateGrace = 5 * time.Second

var (
	starting     = &client.WaitReason{Text: "starting"}
	errLeaseLost = &client.WaitReason{Text: "this instance no longer owns the queue"}
	errStopping  = errors.New("the pipe is stopping")
)

// run is a pipe's life from one start to the next stop. Its goroutine, loop, owns every field
// that is not marked otherwise.
type run struct {
	*Pipe
	ctx    context.Context // ends when the pipe is asked to stop
	cancel context.CancelFunc
	done   chan struct{}
	tried  func() // says that the first attempt to start is over

	session *session // written under Pipe.mu, so that stop can drain it

	lease   Lease
	backOff backOff
	failure error // why the session ended

	// flapping: the last session failed soon after it opened, so the next does not show as running at once.
	flapping bool

	provisionAt time.Time // until then the source is taken to exist
	sourceSeen  bool      // it existed at the last look
}

func (r *run) loop() {
	defer close(r.done)
	defer r.tried()
	defer r.releaseLease()
	for next := phase(r.splitting); next != nil; {
		next = next()
	}
}

// stop needs Pipe.mu.
func (r *run) stop(deadline time.Time) {
	r.cancel()
	if r.session != nil {
		r.session.drain(errStopping, deadline)
	}
}

// acquiring waits for the queue's lease, where instances share their state.
func (r *run) acquiring() phase {
	name := r.leaseName()
	switch {
	case r.ctx.Err() != nil:
		return nil
	case r.lease != nil || r.env.Leases == nil || name == "":
		return r.opening
	}
	lease, err := r.env.Leases.Acquire(r.ctx, name, func(owner string, err error) {
		if err != nil {
			r.meter.enter(Waiting, client.StateError("ask for the queue", err))
		} else {
			r.meter.enter(Standby, &client.WaitReason{Text: "owned by " + owner})
		}
		r.tried()
	})
	if err != nil {
		wait.Sleep(r.ctx, minBackOff)
		return r.acquiring
	}
	r.lease, r.backOff, r.flapping = lease, backOff{}, false
	r.meter.enter(Waiting, starting)
	return r.opening
}

// opening creates the source, probes the destination, and only then opens the source.
func (r *run) opening() phase {
	s := r.newSession()
	r.mu.Lock()
	r.session = s
	stopping := r.ctx.Err() != nil
	r.mu.Unlock()
	if stopping {
		return r.closing
	}
	r.failure = r.provisionSource(s.intake)
	if r.failure == nil {
		r.failure = s.open()
	}
	if r.failure != nil {
		return r.closing
	}
	s.health.clear(r.flapping)
	r.tried()
	return r.streaming
}

// streaming keeps a window of messages in flight.
func (r *run) streaming() phase {
	r.failure = r.session.stream()
	if r.failure == nil || r.session.aborted() != nil {
		return r.closing
	}
	return r.retrying
}

// retrying holds the messages that the destination did not take, and sends them again.
func (r *run) retrying() phase {
	r.failure = r.session.retry(r.failure)
	if r.failure != nil {
		return r.closing
	}
	return r.streaming
}

// closing gives back to the source what is not settled.
func (r *run) closing() phase {
	s := r.session
	drained := context.Cause(s.intake)
	if s.source != nil && len(s.held) == 0 && !s.pipe.isVolatile() { // nothing is urgent
		defer r.From.AwaitTurnToClose(s.closing)()
	}
	s.close()
	if s.source != nil {
		r.noteSourceSeen()
		r.flapping = !s.progressed && time.Since(s.opened) < maxBackOff
		if !r.flapping {
			r.backOff = backOff{}
		}
	}
	switch {
	case r.ctx.Err() != nil:
		return nil
	case isClosed(r.leaseEnding()):
		return r.handOver()
	case drained != nil: // a recheck failed
		r.failure = drained
	}
	// A source that failed a recheck is provisioned again at once, and one that was deleted after recreateGrace.
	switch missing := errors.Is(r.failure, connectors.ErrNoQueue); {
	case drained != nil && (!missing || r.Role == convert.RoleSubscription):
		r.provisionAt = time.Time{}
	case missing && s.sourceFailed && time.Until(r.provisionAt) > recreateGrace:
		r.provisionAt = time.Now().Add(recreateGrace)
	}
	r.showFailure(r.From.Explain(r.failure))
	return r.backingOff
}

// backingOff waits before the source is opened again.
func (r *run) backingOff() phase {
	select {
	case <-r.ctx.Done():
		return nil
	case <-r.leaseEnding():
		return r.handOver()
	case <-time.After(r.backOff.next()):
	}
	if r.session.source != nil {
		r.meter.reconnected()
	}
	return r.acquiring
}

// leaseEnding returns nil, which never becomes ready, if the pipe has no lease.
func (r *run) leaseEnding() <-chan struct{} {
	if r.lease == nil {
		return nil
	}
	return r.lease.Ending()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// handOver gives up the lease. The new owner is not known until the queue's other pipes have drained.
func (r *run) handOver() phase {
	r.meter.enter(Standby, errLeaseLost)
	r.releaseLease()
	return r.acquiring
}

func (r *run) releaseLease() {
	if r.lease != nil {
		r.lease.Release()
		r.lease = nil
	}
}

// provisionSource creates the source if it is missing, unless it was there just now.
func (r *run) provisionSource(ctx context.Context) error {
	if r.partition != "" || time.Now().Before(r.provisionAt) {
		return nil
	}
	r.sourceSeen = false
	created, err := r.From.Provision(ctx, r.Address, r.Options)
	if err != nil {
		return err
	}
	if r.Role == convert.RoleStandIn && r.Policy.Journal && !r.Traits.Local && r.env.StandInProvisioned != nil {
		r.env.StandInProvisioned(ctx, r.Name, r.System, created)
	}
	r.noteSourceSeen()
	return nil
}

func (r *run) noteSourceSeen() {
	interval := client.ProvisionInterval
	if r.Role == convert.RoleSubscription { // events are lost while its binding is gone
		interval = recheckInterval
	}
	r.sourceSeen, r.provisionAt = true, time.Now().Add(interval)
}

// showFailure shows the pipe as Waiting, or as Standby if the bridge can do without it.
func (r *run) showFailure(why *client.WaitReason) {
	defer r.tried()
	ownQueue := r.Target == nil
	unavailable := ownQueue && connectors.NeedsOperator(why) && !r.sourceSeen
	switch {
	case unavailable && r.Role == convert.RoleReplies:
		r.meter.enter(Standby, why.While("replies from this system are off"))
	case unavailable:
		r.meter.enter(Standby, why.While("messages cannot name their own destination on this system"))
	case r.Traits.Optional && errors.Is(why, connectors.ErrNoQueue) && !ownQueue, ownQueue && errors.Is(why, connectors.ErrBusy):
		r.meter.enter(Standby, why)
	default:
		r.meter.enter(Waiting, why)
	}
}
