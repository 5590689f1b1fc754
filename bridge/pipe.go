package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// recreateGrace is how long a stand-in that vanished stays away. Whoever deleted it
// may be about to declare it again, with arguments of their own.
const recreateGrace = 5 * time.Second

// pipe keeps one session going for as long as it should run.
type pipe struct {
	plan
	bridge *Bridge
	id     string
	tag    string // connectors.SinkOptions.Pipe
	log    *slog.Logger
	meter  *meter

	running *run // guarded by Bridge.changing

	stalled     atomic.Bool // its session holds messages that it cannot pass on
	provisioned time.Time   // when the source was last known to exist
}

// run is a pipe's life from one start to the next stop.
type run struct {
	scope
	done  chan struct{}
	tried func() // says that the first attempt to start is over
}

// scope winds work down in steps. Each context ends with the one before it.
type scope struct {
	closing, working, taking    context.Context
	giveUp, abandon, stopTaking context.CancelFunc
}

func newScope() scope {
	var s scope
	s.closing, s.giveUp = context.WithCancel(context.Background())
	s.working, s.abandon = context.WithCancel(s.closing)
	s.taking, s.stopTaking = context.WithCancel(s.working)
	return s
}

func (b *Bridge) newPipe(config *Config, plan plan, predecessor *pipe) *pipe {
	p := &pipe{plan: plan, bridge: b, id: plan.identity()}
	p.log = b.log.With("queue", p.name, "from", p.from.name)
	if p.target != nil {
		p.log = p.log.With("to", p.to())
	}
	if predecessor != nil {
		p.meter = predecessor.meter
	} else {
		p.meter = newMeter(p.log)
	}
	sender := config.Name + "\x00" + p.id
	if p.traits.Local {
		sender += "\x00" + config.Instance
	}
	sum := sha256.Sum256([]byte(sender))
	p.tag = hex.EncodeToString(sum[:4])
	return p
}

// start returns a channel that is closed once the pipe runs, or knows why it cannot.
func (p *pipe) start() <-chan struct{} {
	tried := make(chan struct{})
	r := &run{scope: newScope(), done: make(chan struct{}), tried: sync.OnceFunc(func() { close(tried) })}
	p.running = r
	p.meter.enter(Waiting, starting)
	go func() {
		defer close(r.done)
		defer r.tried()
		for r.taking.Err() == nil {
			p.serveTerm(r)
		}
	}()
	return tried
}

func (p *pipe) stop(deadline time.Time) {
	if r := p.running; r != nil {
		p.windDown(&r.scope, deadline, r.done)
		p.running = nil
	}
}

// windDown lets the work in a scope finish until the deadline. A pipe that is
// stalled would not finish, so it gives its messages back at once, if their source
// can take them back.
func (p *pipe) windDown(s *scope, deadline time.Time, done <-chan struct{}) {
	defer s.giveUp()
	s.stopTaking()
	if p.stalled.Load() && !p.traits.Volatile {
		s.abandon()
	}
	defer time.AfterFunc(time.Until(deadline), s.abandon).Stop()
	defer time.AfterFunc(max(time.Until(deadline), 0)+closeGrace, s.giveUp).Stop()
	<-done
}

// serveTerm runs sessions for as long as this instance owns the queue.
func (p *pipe) serveTerm(r *run) {
	leases, name := p.bridge.services.Leases, p.leaseName()
	if leases == nil || name == "" {
		p.serve(r, &r.scope, func() bool { return true })
		return
	}
	lease, err := leases.Acquire(r.taking, name, func(owner string, err error) {
		if err != nil {
			p.meter.enter(Waiting, inState("ask for the queue", err))
		} else {
			p.meter.enter(Standby, &obstacle{reason: "owned by " + owner})
		}
		r.tried()
	})
	if err != nil {
		sleep(r.taking, minBackOff)
		return
	}
	defer lease.Release()

	term, done := r.within(), make(chan struct{})
	defer term.giveUp()
	defer close(done)
	go func() {
		select {
		case <-lease.Ending():
			if !lease.Held() {
				term.abandon()
			}
			p.windDown(&term, time.Now().Add(p.bridge.world.Load().config.DrainTimeout), done)
		case <-done:
		}
	}()
	p.meter.enter(Waiting, starting)
	p.serve(r, &term, lease.Held)
	if r.taking.Err() == nil { // there is no new owner to name until the queue's other pipes have drained
		p.meter.enter(Standby, errLeaseLost)
	}
}

// within returns a scope that winds down with s, or sooner.
func (s *scope) within() scope {
	inner := newScope()
	release := []func() bool{
		context.AfterFunc(s.closing, inner.giveUp),
		context.AfterFunc(s.working, inner.abandon),
		context.AfterFunc(s.taking, inner.stopTaking),
	}
	context.AfterFunc(inner.closing, func() {
		for _, stop := range release {
			stop()
		}
	})
	return inner
}

// serve runs one session after another until the scope stops taking.
func (p *pipe) serve(r *run, in *scope, owned func() bool) {
	var retry backOff
	for fickle := false; ; {
		s := p.newSession(in, owned)
		err := s.open()
		if err == nil {
			if fickle { // a source that fails as soon as it opens must not seem to run
				time.AfterFunc(steadyAfter, s.showHealth)
			} else {
				s.showHealth()
			}
			r.tried()
			began := time.Now()
			err = s.run()
			if fickle = !s.progressed && time.Since(began) < maxBackOff; !fickle {
				retry = backOff{}
			}
		}
		s.close()
		if in.taking.Err() != nil {
			return
		}
		p.waitFor(at(p.from, err))
		r.tried()
		if !retry.sleep(in.taking) {
			return
		}
		if s.source != nil {
			p.meter.reconnected()
		}
	}
}

func (p *pipe) waitFor(o *obstacle) {
	lacking := p.target == nil && cannotBeHad(o) && p.provisioned.IsZero()
	switch {
	case lacking && p.role == RoleReplies:
		p.meter.enter(Standby, o.while("replies from this system are off"))
	case lacking:
		p.meter.enter(Standby, o.while("messages cannot name their own destination on this system"))
	case p.traits.Optional && errors.Is(o, connectors.ErrNoQueue) && (p.target != nil || p.provisioned.IsZero()),
		p.target == nil && errors.Is(o, connectors.ErrBusy):
		p.meter.enter(Standby, o)
	default:
		p.meter.enter(Waiting, o)
	}
}

// provisionSource creates the source if it is missing, unless it was there just now.
func (p *pipe) provisionSource(ctx context.Context) error {
	if time.Since(p.provisioned) < recheckInterval {
		return nil
	}
	p.provisioned = time.Time{}
	if err := p.from.provision(ctx, p.source, p.options); err != nil {
		return err
	}
	p.provisioned = time.Now()
	return nil
}

// provisionSoon has provisionSource look again once the grace is over.
func (p *pipe) provisionSoon() {
	if latest := time.Now().Add(recreateGrace - recheckInterval); p.provisioned.After(latest) {
		p.provisioned = latest
	}
}

// emptySpool waits for the pipe to forward what this process stores, and logs what remains.
func (p *pipe) emptySpool(deadline time.Time) {
	const poll = 25 * time.Millisecond
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(closeGrace))
	defer cancel()
	for {
		info, err := connectors.Inspect(ctx, p.from.System, p.source)
		remaining := max(info.Ready, 0) + max(info.Unsettled, 0)
		switch {
		case errors.Is(err, connectors.ErrNoQueue), err == nil && remaining == 0:
			return
		case err != nil:
			p.log.Warn("cannot tell what remains in the spool", "error", err)
			return
		case p.running == nil || time.Until(deadline) < poll:
			p.log.Warn("messages remain in the spool until the next start", "remaining", remaining)
			return
		}
		sleep(ctx, poll)
	}
}
