// Package bridge moves messages from stand-in queues to their homes.
//
// A pipe reads one source: it takes messages, converts them, sends them, waits for the
// destination's confirmation, and only then settles them at the source. This package turns a
// configuration into pipes, and starts and stops them. It knows no broker's client.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/bridge/internal/spans"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// startTimeout bounds the wait for stand-ins to be created: a system that is down must
// not keep the process from being ready.
const startTimeout = 3 * time.Second

var errStopped = errors.New("the bridge has stopped")

// Bridge runs the pipes of one catalog. It is safe for concurrent use.
type Bridge struct {
	services Services
	current  current
	env      pipe.Env

	lifetime context.Context // ends when Stop is called
	end      context.CancelFunc
	stop     func()

	changing   sync.Mutex // held while pipes start or stop
	started    atomic.Bool
	background sync.WaitGroup

	stopExchanges func() // ends the last keepExchanges; guarded by changing
}

// New returns a bridge that has not yet touched any system. Status, Places, System
// and the dead-letter methods work without Start. Stop releases what they opened.
func New(config Config, services Services) (*Bridge, error) {
	b := &Bridge{services: services, stopExchanges: func() {}}
	b.env = pipe.Env{
		Topology: &b.current, Log: cmp.Or(services.Log, slog.New(slog.DiscardHandler)),
		Returns: services.Returns, Leases: services.Leases, Journal: services.Journal, StandInProvisioned: services.StandInProvisioned,
		Spans: spans.NewRecorder(services.Tracing),
	}
	t, err := b.newTopology(config, &topology{})
	if err != nil {
		return nil, err
	}
	b.lifetime, b.end = context.WithCancel(context.Background())
	b.stop = sync.OnceFunc(b.shutDown)
	b.adopt(t)
	return b, nil
}

func (b *Bridge) adopt(t *topology) {
	b.env.Budget.SetLimit(t.config.MaxInFlight)
	b.current.Store(t)
}

// Start opens the listeners and starts the pipes, which run until Stop. A system
// that is down is no error: its pipes wait for it.
func (b *Bridge) Start(ctx context.Context) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.started.Load() || b.lifetime.Err() != nil {
		return errors.New("a bridge starts only once")
	}
	t := b.current.Load()
	if err := b.serve(ctx, t, t.sortedSystems()); err != nil {
		return err
	}
	b.started.Store(true)
	b.startPipes(ctx, t.pipes)
	b.stopExchanges = b.keepExchanges(ctx, t)
	return nil
}

// serve opens the listeners of new systems, and creates their dead-letter queues so that
// operators can watch those from the start. If that fails, the first dead letter tries again.
func (b *Bridge) serve(ctx context.Context, t *topology, added []*system) error {
	t.admit()
	for _, s := range added {
		if listener, ok := s.Connector.(connectors.Listener); ok {
			if err := listener.Listen(ctx); err != nil {
				return fmt.Errorf("system %s: %w", s.Name, err)
			}
		}
		b.background.Go(func() { _ = s.Dead.Ensure(s.Lifetime) })
	}
	return nil
}

func (b *Bridge) startPipes(ctx context.Context, pipes []*pipe.Pipe) {
	var tried []<-chan struct{}
	for _, p := range pipes {
		switch {
		case b.current.holds(p):
			p.ShowPaused()
		case b.started.Load() && b.lifetime.Err() == nil:
			if done := p.Start(); done != nil {
				tried = append(tried, done)
			}
		}
	}
	awaitAttempts(ctx, tried)
}

func awaitAttempts(ctx context.Context, tried []<-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, done := range tried {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// drain stops pipes side by side, within Config.DrainTimeout.
func (b *Bridge) drain(pipes []*pipe.Pipe) {
	pipe.Stop(time.Now().Add(b.current.DrainTimeout()), pipes...)
}

// Update puts a new configuration in force. It restarts only the pipes that
// changed, each after a clean drain. On an error the old one stays in force.
func (b *Bridge) Update(ctx context.Context, config Config) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.lifetime.Err() != nil {
		return errStopped
	}
	old := b.current.Load()
	if next := config.withDefaults(); next.Name != old.config.Name || next.Instance != old.config.Instance {
		return errors.New("a change of name or instance needs a restart")
	}
	next, err := b.newTopology(config, old)
	if err != nil {
		return err
	}
	err = b.replace(ctx, old, next)
	if err != nil && !errors.Is(err, errStopped) {
		// The old systems that next replaced are closed by now, so they are made anew.
		restored, _ := b.newTopology(old.config, next)
		return errors.Join(err, b.replace(ctx, next, restored))
	}
	return err
}

func (b *Bridge) replace(ctx context.Context, old, next *topology) error {
	b.stopExchanges()
	b.drain(without(old.pipes, next.pipes))
	added := without(next.sortedSystems(), old.sortedSystems())
	if b.lifetime.Err() != nil {
		b.closeSystems(added)
		return errStopped
	}
	b.adopt(next)
	b.closeSystems(without(old.sortedSystems(), next.sortedSystems()))
	if b.started.Load() {
		if err := b.serve(ctx, next, added); err != nil {
			return err
		}
	}
	b.startPipes(ctx, next.pipes)
	if b.started.Load() {
		b.stopExchanges = b.keepExchanges(ctx, next)
	}
	return nil
}

// PipeName returns the name by which SetPaused pauses only the pipe that reads a queue's stand-in on one system.
func PipeName(queue, from string) string { return queue + "\n" + from }

// SetPaused drains and pauses the pipes of the named queues and topics, and resumes all others. It may be called before Start.
func (b *Bridge) SetPaused(ctx context.Context, names []string) {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.lifetime.Err() != nil {
		return
	}
	b.current.setPaused(names)
	pipes := b.current.Load().pipes
	b.drain(slices.DeleteFunc(slices.Clone(pipes), func(p *pipe.Pipe) bool { return !b.current.holds(p) }))
	b.startPipes(ctx, pipes)
}

// Stop finishes what is in flight, within Config.DrainTimeout, and closes the systems.
// Whatever it could not finish stays at its source. It does not wait for an Update to end first.
func (b *Bridge) Stop() { b.stop() }

func (b *Bridge) shutDown() {
	b.end()
	deadline := time.Now().Add(b.current.DrainTimeout())
	var spools sync.WaitGroup
	var others []*pipe.Pipe
	for _, p := range b.current.Load().pipes {
		if !p.HasSpool() || !b.started.Load() {
			others = append(others, p)
			continue
		}
		spools.Go(func() {
			p.EmptySpool(deadline)
			pipe.Stop(deadline, p)
		})
	}
	pipe.Stop(deadline, others...)
	spools.Wait()
	b.changing.Lock()
	defer b.changing.Unlock()
	pipe.Stop(deadline, b.current.Load().pipes...) // those that an Update or a resume started meanwhile
	b.closeSystems(b.current.Load().sortedSystems())
	b.background.Wait()
}

func (b *Bridge) closeSystems(systems []*system) {
	ctx, cancel := context.WithTimeout(context.Background(), client.CloseGrace)
	defer cancel()
	var closing sync.WaitGroup
	for _, s := range systems {
		closing.Go(func() {
			if err := s.Close(ctx); err != nil {
				b.env.Log.Debug("system did not close cleanly", "system", s.Name, "error", err)
			}
		})
	}
	closing.Wait()
}

// System returns the named system, or nil. It is the bridge's own: do not close it,
// and ask again after an Update.
func (b *Bridge) System(name string) connectors.System {
	if s := b.current.System(name); s != nil {
		return s.Connector
	}
	return nil
}

// Catalog returns the current catalog.
func (b *Bridge) Catalog() *foreignq.Catalog { return b.current.Catalog() }

// Status describes every pipe: those of queues, of topics, then the bridge's own.
func (b *Bridge) Status() []PipeStatus {
	pipes := b.current.Load().pipes
	all := make([]PipeStatus, 0, len(pipes))
	for _, p := range pipes {
		all = append(all, p.Status()...)
	}
	return all
}

// Stalled is Status for just the pipes that are paused or waiting, at far less cost.
func (b *Bridge) Stalled() (stalled []PipeStatus) {
	for _, p := range b.current.Load().pipes {
		if p.IsStalled() {
			stalled = append(stalled, p.Status()...)
		}
	}
	return slices.DeleteFunc(stalled, func(s PipeStatus) bool { return s.State != Paused && s.State != Waiting })
}

// StatusOf is Status for the pipes of one queue or topic.
func (b *Bridge) StatusOf(name string) (all []PipeStatus) {
	for _, p := range b.current.Load().pipes {
		if p.Name == name {
			all = append(all, p.Status()...)
		}
	}
	return all
}

func without[T comparable](all, except []T) []T {
	excepted := make(map[T]bool, len(except))
	for _, item := range except {
		excepted[item] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return excepted[item] })
}
