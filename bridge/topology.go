package bridge

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// topology is all that follows from one Config. It never changes; Update makes another,
// which shares the systems and pipes that stayed the same.
type topology struct {
	config  Config
	systems map[string]*system
	homes   map[string]*convert.Target // by queue
	pipes   []*pipe.Pipe
}

type system struct {
	*client.System
	revision    string
	deadLetters *deadletter.Queue

	borrowed atomic.Pointer[connectors.System] // what Env.Spool has lent it
	routing  sync.Map                          // by an exchange's Key, why it may not route, or ""
}

func (b *Bridge) newTopology(config Config, old *topology) (*topology, error) {
	t := &topology{config: config.withDefaults(), systems: map[string]*system{}, homes: map[string]*convert.Target{}}
	if err := t.config.validate(); err != nil {
		return nil, err
	}
	for name, declared := range t.config.Systems {
		s := old.systems[name]
		if s == nil || s.revision == "" || s.revision != declared.Revision || s.Timeout != t.config.ConfirmTimeout {
			s = b.newSystem(&t.config, name)
		}
		t.systems[name] = s
	}

	previous := make(map[string]*pipe.Pipe, len(old.pipes))
	for _, p := range old.pipes {
		previous[p.ID()] = p
	}
	sameSystems := maps.Equal(t.systems, old.systems)
	for _, plan := range slices.Concat(t.queuePlans(), t.topicPlans(), t.ownPlans(b.services.Returns != nil)) {
		p := previous[plan.ID()]
		unchanged := p != nil && p.From == plan.From && p.Needs == plan.Needs
		if plan.Target == nil { // it looks up each message's destination in the current topology
			unchanged = unchanged && sameSystems
		} else {
			unchanged = unchanged && old.systems[plan.To()] == t.systems[plan.To()] &&
				p.Policy.Revision != "" && p.Policy.Revision == plan.Policy.Revision
		}
		if !unchanged {
			p = pipe.New(&b.env, plan, p)
		}
		t.pipes = append(t.pipes, p)
	}
	return t, nil
}

func (b *Bridge) newSystem(config *Config, name string) *system {
	declared, shared := config.Systems[name], b.services.Leases != nil
	env := connectors.Env{Bridge: config.Name, Instance: config.Instance, System: name, Log: b.env.Log.With("system", name), Replaceable: shared}
	s := &system{revision: declared.Revision}
	if spool := b.services.Spool; spool != nil {
		env.Spool = func(ctx context.Context, queue string) (connectors.System, connectors.Address, error) {
			lent, address, err := spool(ctx, name, queue)
			if err == nil {
				s.borrowed.Store(&lent)
			}
			return lent, address, err
		}
	}
	if b.services.Store != nil {
		env.Store = b.services.Store(name)
	}
	if b.services.SharedStore != nil {
		env.SharedStore = b.services.SharedStore(name)
	}
	options := client.Options{Kind: declared.Kind, Settings: declared.Settings, Env: env, Timeout: config.ConfirmTimeout, SharedState: shared}
	for _, q := range config.Catalog.Queues() {
		options.ReplyTTL = max(options.ReplyTTL, q.ReplyTTL)
	}
	s.System = client.New(options)
	s.deadLetters = deadletter.NewQueue(s.System)
	return s
}

// Spool returns what stores a system's messages on this process's disk, or nil.
func (b *Bridge) Spool(name string) connectors.Spooler {
	s := b.current.Load().systems[name]
	if s == nil {
		return nil
	}
	store := s.Connector
	if borrowed := s.borrowed.Load(); borrowed != nil {
		store = *borrowed
	}
	spool, _ := store.(connectors.Spooler)
	return spool
}

func (c *Config) validate() error {
	for name, s := range c.Systems {
		if s.Settings == nil {
			return fmt.Errorf("system %q has no settings", name)
		}
	}
	for _, q := range c.Catalog.Queues() {
		for _, name := range q.Systems() {
			if c.Systems[name].Settings == nil {
				return fmt.Errorf("queue %q names the unknown system %q", q.Name, name)
			}
		}
	}
	for _, t := range c.Catalog.Topics() {
		for name := range t.Addresses {
			if _, ok := c.Systems[name].Settings.(connectors.TopicSettings); !ok {
				return fmt.Errorf("topic %q names %q, which is not a system that has topics", t.Name, name)
			}
		}
	}
	for _, e := range c.Catalog.Exchanges() {
		for name := range e.Addresses {
			if _, ok := c.Systems[name].Settings.(connectors.ExchangeSettings); !ok {
				return fmt.Errorf("exchange %q names %q, which is not a system that has exchanges", e.Name, name)
			}
		}
	}
	return nil
}

func (t *topology) sortedSystems() (systems []*system) {
	for _, name := range slices.Sorted(maps.Keys(t.systems)) {
		systems = append(systems, t.systems[name])
	}
	return systems
}

// admit tells the systems that take pushed messages which queues have a reader.
func (t *topology) admit() {
	sources := map[string][]connectors.Address{}
	for _, p := range t.pipes {
		sources[p.System] = append(sources[p.System], p.Address)
	}
	for name, s := range t.systems {
		if listener, ok := s.Connector.(connectors.QueueAllowlister); ok {
			listener.Admit(sources[name])
		}
	}
}

// current is the pipes' view of the topology and the pauses that are in force.
type current struct {
	atomic.Pointer[topology]
	paused atomic.Pointer[map[string]bool]
}

func (c *current) Catalog() *foreignq.Catalog  { return c.Load().config.Catalog }
func (c *current) SystemNames() []string       { return slices.Sorted(maps.Keys(c.Load().systems)) }
func (c *current) DrainTimeout() time.Duration { return c.Load().config.DrainTimeout }
func (c *current) PipeCount() int              { return len(c.Load().pipes) }

func (c *current) System(name string) *client.System {
	if s := c.Load().systems[name]; s != nil {
		return s.System
	}
	return nil
}

func (c *current) Home(queue string) (home *convert.Target, paused bool) {
	return c.Load().homes[queue], c.isPaused(queue)
}

func (c *current) isPaused(name string) bool {
	paused := c.paused.Load()
	return paused != nil && (*paused)[name]
}

func (c *current) holds(p *pipe.Pipe) bool {
	return c.isPaused(p.Name) || c.isPaused(PipeName(p.Name, p.System))
}

func (c *current) setPaused(names []string) {
	paused := make(map[string]bool, len(names))
	for _, name := range names {
		paused[name] = true
	}
	c.paused.Store(&paused)
}
