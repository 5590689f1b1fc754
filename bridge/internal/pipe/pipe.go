// Package pipe moves messages from one source to their destinations. lifecycle.go has a pipe's
// state machine, flow.go a message's way (take, convert, send, confirm, settle), and retry.go
// what follows a failure.
package pipe

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// Pipe follows one Plan for as long as it should run. It is safe for concurrent use.
type Pipe struct {
	Plan
	env       *Env
	keyPrefix string // connectors.SinkOptions.Pipe
	log       *slog.Logger
	meter     *meter

	foundVolatile atomic.Bool // by the last source that opened

	mu       sync.Mutex
	run      *run // nil unless it is started
	children []*Pipe
	former   map[string]*Pipe // by ID: the pipes of partitions that no longer run here, whose counts go on
}

// New returns a pipe that is not started. It goes on from the counts of its predecessor, which may be nil.
func New(env *Env, plan Plan, predecessor *Pipe) *Pipe {
	p := &Pipe{Plan: plan, env: env, log: env.Log.With("queue", plan.Name, "from", plan.System)}
	if plan.Target != nil {
		p.log = p.log.With("to", plan.To())
	}
	if plan.partition != "" {
		p.log = p.log.With("partition", plan.partition)
	}
	if predecessor != nil {
		p.meter, p.former = predecessor.meter, predecessor.partitionPipes()
	} else {
		p.meter, p.former = newMeter(p.log), map[string]*Pipe{}
	}
	sender := plan.From.Env.Bridge + "\x00" + plan.ID()
	if plan.Traits.Local {
		sender += "\x00" + plan.From.Env.Instance
	}
	sum := sha256.Sum256([]byte(sender))
	p.keyPrefix = hex.EncodeToString(sum[:4])
	return p
}

// Start returns a channel that is closed once the pipe runs, or knows why it cannot.
// It returns nil if the pipe was started already.
func (p *Pipe) Start() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil {
		return nil
	}
	tried := make(chan struct{})
	r := &run{Pipe: p, done: make(chan struct{}), tried: sync.OnceFunc(func() { close(tried) })}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	p.run = r
	p.meter.enter(Waiting, starting)
	go r.loop()
	return tried
}

// Stop has pipes take no more messages, and lets those in flight finish until the deadline.
func Stop(deadline time.Time, pipes ...*Pipe) {
	var runs []*run
	for _, p := range pipes {
		runs = p.beginStop(deadline, runs)
	}
	for _, r := range runs {
		<-r.done
		r.mu.Lock()
		if r.run == r {
			r.run = nil
		}
		r.mu.Unlock()
	}
}

// beginStop appends the runs that it has asked to stop.
func (p *Pipe) beginStop(deadline time.Time, runs []*run) []*run {
	p.mu.Lock()
	r := p.run
	if r != nil {
		r.stop(deadline)
	}
	p.mu.Unlock()
	if r == nil {
		return runs
	}
	for _, child := range p.childPipes() { // none starts once the run is stopped
		runs = child.beginStop(deadline, runs)
	}
	return append(runs, r)
}

// ShowPaused sets the state of a pipe that is not started.
func (p *Pipe) ShowPaused() { p.meter.enter(Paused, nil) }

// HasSpool reports whether only this process stores what waits for the pipe.
func (p *Pipe) HasSpool() bool { return p.Traits.Spooled || p.Traits.Volatile }

// EmptySpool waits for the pipe to forward what only this process stores, and logs what remains.
func (p *Pipe) EmptySpool(deadline time.Time) {
	const poll = 25 * time.Millisecond
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(client.CloseGrace))
	defer cancel()
	for p.HasSpool() {
		info, err := connectors.Inspect(ctx, p.From.Connector, p.Address)
		remaining := max(info.Ready, 0) + max(info.Unsettled, 0)
		switch {
		case errors.Is(err, connectors.ErrNoQueue), err == nil && remaining == 0:
			return
		case err != nil:
			p.log.Warn("cannot tell what remains in the spool", "error", err)
			return
		case !p.isStarted() || time.Until(deadline) < poll:
			if p.Traits.Spooled { // a volatile source logs and counts what it drops
				p.log.Warn("messages remain in the spool until the next start", "remaining", remaining)
			}
			return
		}
		wait.Sleep(ctx, poll)
	}
}

func (p *Pipe) isStarted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run != nil
}

// isVolatile reports whether the source cannot take a message back.
func (p *Pipe) isVolatile() bool { return p.Traits.Volatile || p.foundVolatile.Load() }

// IsStalled reports whether the pipe is paused, or it or one of its children waits.
func (p *Pipe) IsStalled() bool {
	state := p.meter.state()
	return state == Paused || state == Waiting || slices.ContainsFunc(p.childPipes(), (*Pipe).IsStalled)
}

// Status describes the pipe, with its partitions added up, and then any retry queues that it has started.
func (p *Pipe) Status() []Status {
	own := p.meter.snapshot()
	own.Queue, own.From, own.To, own.Role, own.Source, own.Guarantee = p.Name, p.System, p.To(), p.Role, p.Address, p.guarantee(p.isVolatile())
	all := []Status{own}
	p.mu.Lock()
	children, former := slices.Clone(p.children), slices.Collect(maps.Values(p.former))
	p.mu.Unlock()
	for _, child := range former {
		past := child.meter.snapshot()
		past.State = Standby
		all[0].addPartition(child.partition, past)
	}
	var partitions []Status
	for _, child := range children {
		if p.Role == convert.RoleReplies {
			all = append(all, child.Status()...)
		} else {
			partitions = append(partitions, child.meter.snapshot())
			all[0].addPartition(child.partition, partitions[len(partitions)-1])
		}
	}
	ownsSome := slices.ContainsFunc(partitions, func(s Status) bool { return s.State != Standby })
	if len(partitions) > 0 && !ownsSome && own.State == Running {
		all[0].State, all[0].Since, all[0].Reason = Standby, partitions[0].Since, partitions[0].Reason
	}
	return all
}
