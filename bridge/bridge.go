// Package bridge moves messages from stand-in queues to their homes.
//
// A pipe reads one source: it takes messages, converts them, sends them, waits for
// the destination's confirmation, and only then settles them at the source. Retries,
// dead letters, replies and reports are all here, once; no broker's client is.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// startPatience bounds the wait for stand-ins to be created: a far outage must
	// not keep the process from being ready.
	startPatience = 3 * time.Second

	// closeGrace is the time left for goodbyes once the drain has timed out.
	closeGrace = 2 * time.Second
)

var errStopped = errors.New("the bridge has stopped")

// Bridge runs the pipes of one catalog. It is safe for concurrent use.
type Bridge struct {
	services Services
	log      *slog.Logger
	budget   budget
	world    atomic.Pointer[world]

	changing sync.Mutex // held while pipes start or stop
	started  bool
	stopped  bool
	paused   map[string]bool
	chores   sync.WaitGroup
}

// New returns a bridge that has not yet touched any system. Status, Places, System
// and the dead-letter methods work without Start. Stop releases what they opened.
func New(config Config, services Services) (*Bridge, error) {
	b := &Bridge{services: services, log: services.Log, paused: map[string]bool{}}
	if b.log == nil {
		b.log = slog.New(slog.DiscardHandler)
	}
	w, err := b.newWorld(config, &world{})
	if err != nil {
		return nil, err
	}
	b.enter(w)
	return b, nil
}

func (b *Bridge) enter(w *world) {
	b.budget.limit.Store(w.config.MaxInFlight)
	b.world.Store(w)
}

// Start opens the listeners and starts the pipes, which run until Stop. A system
// that is down is no error: its pipes wait for it.
func (b *Bridge) Start(ctx context.Context) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.started || b.stopped {
		return errors.New("a bridge starts only once")
	}
	w := b.world.Load()
	w.admit()
	for _, s := range w.sortedSystems() {
		if err := b.serve(ctx, s); err != nil {
			return err
		}
	}
	b.started = true
	b.startPipes(ctx, w.pipes)
	return nil
}

// serve opens a system's listener, if it has one, and creates its dead-letter
// queue so that operators can watch it from the start. Parking tries again.
func (b *Bridge) serve(ctx context.Context, s *system) error {
	if listener, ok := s.System.(connectors.Listener); ok {
		if err := listener.Listen(ctx); err != nil {
			return fmt.Errorf("system %s: %w", s.name, err)
		}
	}
	b.chores.Go(func() { _ = s.dead.ensure(s.alive) })
	return nil
}

func (b *Bridge) startPipes(ctx context.Context, pipes []*pipe) {
	var tried []<-chan struct{}
	for _, p := range pipes {
		if b.paused[p.name] {
			p.meter.enter(Paused, nil)
		} else if b.started && p.running == nil {
			tried = append(tried, p.start())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, done := range tried {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// stopPipes drains pipes side by side. Before the process ends, what only this
// process can forward is forwarded first.
func (b *Bridge) stopPipes(pipes []*pipe, final bool) {
	deadline := time.Now().Add(b.world.Load().config.DrainTimeout)
	var all sync.WaitGroup
	for _, p := range pipes {
		all.Go(func() {
			if final && p.traits.Spooled {
				p.emptySpool(deadline)
			}
			p.stop(deadline)
		})
	}
	all.Wait()
}

// Update puts a new configuration in force. It restarts only the pipes that
// changed, each after a clean drain. On an error the old one stays in force.
func (b *Bridge) Update(ctx context.Context, config Config) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.stopped {
		return errStopped
	}
	old := b.world.Load()
	if next := config.withDefaults(); next.Name != old.config.Name || next.Instance != old.config.Instance {
		return errors.New("a change of name or instance needs a restart")
	}
	next, err := b.newWorld(config, old)
	if err != nil {
		return err
	}
	if err := b.replace(ctx, old, next); err != nil {
		// The old systems that next replaced are closed by now, so they are made anew.
		restored, _ := b.newWorld(old.config, next)
		return errors.Join(err, b.replace(ctx, next, restored))
	}
	return nil
}

func (b *Bridge) replace(ctx context.Context, old, next *world) error {
	b.stopPipes(without(old.pipes, next.pipes), false)
	b.enter(next)
	b.closeSystems(without(old.sortedSystems(), next.sortedSystems()))
	var failures []error
	if b.started {
		next.admit()
		for _, s := range without(next.sortedSystems(), old.sortedSystems()) {
			failures = append(failures, b.serve(ctx, s))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	b.startPipes(ctx, next.pipes)
	return nil
}

func without[T comparable](all, except []T) []T {
	excepted := make(map[T]bool, len(except))
	for _, item := range except {
		excepted[item] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return excepted[item] })
}

// SetPaused holds the pipes of the named queues and topics, once what they have in
// flight is done, and lets all others run. It may come before Start.
func (b *Bridge) SetPaused(ctx context.Context, names []string) {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.stopped {
		return
	}
	clear(b.paused)
	for _, name := range names {
		b.paused[name] = true
	}
	pipes := b.world.Load().pipes
	b.stopPipes(slices.DeleteFunc(slices.Clone(pipes), func(p *pipe) bool { return !b.paused[p.name] }), false)
	b.startPipes(ctx, pipes)
}

// Stop finishes what is in flight, within Config.DrainTimeout, and closes the
// systems. Whatever it could not finish stays at its source.
func (b *Bridge) Stop() {
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.stopped {
		return
	}
	b.stopped = true
	w := b.world.Load()
	if b.started {
		b.stopPipes(w.pipes, true)
	}
	b.closeSystems(w.sortedSystems())
	b.chores.Wait()
}

func (b *Bridge) closeSystems(systems []*system) {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	var all sync.WaitGroup
	for _, s := range systems {
		all.Go(func() {
			s.retire()
			if err := s.Close(ctx); err != nil {
				b.log.Debug("system did not close cleanly", "system", s.name, "error", err)
			}
		})
	}
	all.Wait()
}

// System returns the named system, or nil. It is the bridge's own: do not close it,
// and ask again after an Update.
func (b *Bridge) System(name string) connectors.System {
	if s := b.world.Load().systems[name]; s != nil {
		return s.System
	}
	return nil
}
