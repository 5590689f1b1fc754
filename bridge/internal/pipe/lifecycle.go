package pipe

import (
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

// phase is a state of the pipe's state machine. Operators see a coarser State.
//
//	splitting ─▶ acquiring ─▶ opening ─▶ streaming ◀─▶ retrying
//	                 ▲           │           │             │
//	                 │           ▼           ▼             │
//	             backingOff ◀──────────── closing ◀────────┘
//
// Once the pipe is asked to stop, splitting, acquiring and closing lead to stopped.
type phase uint8

const (
	splitting  phase = iota // if the source has partitions, it runs a pipe for each and stays here
	acquiring               // it waits for the queue's lease, where instances share their state
	opening                 // it creates the source, probes the destination, and only then opens the source
	streaming               // it keeps a window of messages in flight
	retrying                // the destination failed, so it holds its messages and sends them again
	closing                 // the source takes back what is not settled
	backingOff              // it waits before it opens the source again
	stopped
)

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
	for next := splitting; next != stopped; {
		switch next {
		case splitting:
			next = r.split()
		case acquiring:
			next = r.acquire()
		case opening:
			next = r.open()
		case streaming:
			next = r.stream()
		case retrying:
			next = r.retry()
		case closing:
			next = r.close()
		case backingOff:
			next = r.pause()
		}
	}
}

// stop needs Pipe.mu.
func (r *run) stop(deadline time.Time) {
	r.cancel()
	if r.session != nil {
		r.session.drain(errStopping, deadline)
	}
}

func (r *run) acquire() phase {
	name := r.leaseName()
	switch {
	case r.ctx.Err() != nil:
		return stopped
	case r.lease != nil || r.env.Leases == nil || name == "":
		return opening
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
		sleep(r.ctx, minBackOff)
		return acquiring
	}
	r.lease, r.backOff, r.flapping = lease, backOff{}, false
	r.meter.enter(Waiting, starting)
	return opening
}

func (r *run) open() phase {
	s := r.newSession()
	r.mu.Lock()
	r.session = s
	stopping := r.ctx.Err() != nil
	r.mu.Unlock()
	if stopping {
		return closing
	}
	r.failure = r.provisionSource(s.intake)
	if r.failure == nil {
		r.failure = s.open()
	}
	if r.failure != nil {
		return closing
	}
	s.health.clear(r.flapping)
	r.tried()
	return streaming
}

func (r *run) stream() phase {
	r.failure = r.session.stream()
	if r.failure == nil || r.session.aborted() != nil {
		return closing
	}
	return retrying
}

func (r *run) retry() phase {
	r.failure = r.session.retry(r.failure)
	if r.failure != nil {
		return closing
	}
	return streaming
}

func (r *run) close() phase {
	s := r.session
	drained := context.Cause(s.intake)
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
		return stopped
	case r.leaseIsEnding():
		return r.handOver()
	case drained != nil: // a recheck failed
		r.failure = drained
	}
	switch missing := errors.Is(r.failure, connectors.ErrNoQueue); {
	case drained != nil && (!missing || r.Role == convert.RoleSubscription):
		r.provisionAt = time.Time{}
	case missing && s.sourceFailed && time.Until(r.provisionAt) > recreateGrace:
		r.provisionAt = time.Now().Add(recreateGrace)
	}
	r.showFailure(r.From.Explain(r.failure))
	return backingOff
}

func (r *run) pause() phase {
	var leaseEnding <-chan struct{}
	if r.lease != nil {
		leaseEnding = r.lease.Ending()
	}
	timer := time.NewTimer(r.backOff.next())
	defer timer.Stop()
	select {
	case <-r.ctx.Done():
		return stopped
	case <-leaseEnding:
		return r.handOver()
	case <-timer.C:
	}
	if r.session.source != nil {
		r.meter.reconnected()
	}
	return acquiring
}

func (r *run) leaseIsEnding() bool {
	if r.lease == nil {
		return false
	}
	select {
	case <-r.lease.Ending():
		return true
	default:
		return false
	}
}

// handOver names no new owner, since there is none until the queue's other pipes have drained.
func (r *run) handOver() phase {
	r.meter.enter(Standby, errLeaseLost)
	r.releaseLease()
	return acquiring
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
	if err := r.From.Provision(ctx, r.Address, r.Options); err != nil {
		return err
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

// showFailure shows as Standby a pipe that the bridge can do without.
func (r *run) showFailure(why *client.WaitReason) {
	defer r.tried()
	ownQueue := r.Target == nil
	lacking := ownQueue && connectors.NeedsOperator(why) && !r.sourceSeen
	switch {
	case lacking && r.Role == convert.RoleReplies:
		r.meter.enter(Standby, why.While("replies from this system are off"))
	case lacking:
		r.meter.enter(Standby, why.While("messages cannot name their own destination on this system"))
	case r.Traits.Optional && errors.Is(why, connectors.ErrNoQueue) && !ownQueue, ownQueue && errors.Is(why, connectors.ErrBusy):
		r.meter.enter(Standby, why)
	default:
		r.meter.enter(Waiting, why)
	}
}
