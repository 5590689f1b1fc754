package bridge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// world is all that follows from one Config. It never changes; Update makes another,
// which shares the systems and pipes that stayed the same.
type world struct {
	config  Config
	systems map[string]*system
	homes   map[string]*target // by queue
	pipes   []*pipe
}

// plan says what one pipe does.
type plan struct {
	role    Role
	name    string // of the queue or topic; the address, for the bridge's own queues
	from    *system
	source  connectors.Address
	traits  connectors.Traits // of the source
	target  *target           // nil where each message names its own
	policy  *foreignq.Policy
	options connectors.ProvisionOptions
}

func (b *Bridge) newWorld(config Config, old *world) (*world, error) {
	w := &world{config: config.withDefaults(), systems: map[string]*system{}, homes: map[string]*target{}}
	if err := w.config.validate(); err != nil {
		return nil, err
	}
	for name, declared := range w.config.Systems {
		s := old.systems[name]
		if s == nil || s.revision == "" || s.revision != declared.Revision || s.timeout != w.config.ConfirmTimeout {
			s = b.newSystem(&w.config, name)
		}
		w.systems[name] = s
	}

	sameSystems := maps.Equal(w.systems, old.systems)
	previous := make(map[string]*pipe, len(old.pipes))
	for _, p := range old.pipes {
		previous[p.id] = p
	}
	for _, plan := range slices.Concat(w.queuePlans(), w.topicPlans(), w.ownPlans(b.services.Returns != nil)) {
		p := previous[plan.identity()]
		if p == nil || !p.follows(&plan, sameSystems) {
			p = b.newPipe(&w.config, plan, p)
		}
		w.pipes = append(w.pipes, p)
	}
	return w, nil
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
	return nil
}

func (w *world) sortedSystems() []*system {
	var systems []*system
	for _, name := range slices.Sorted(maps.Keys(w.systems)) {
		systems = append(systems, w.systems[name])
	}
	return systems
}

// admit tells the systems that take pushed messages which queues have a reader.
func (w *world) admit() {
	sources := map[*system][]connectors.Address{}
	for _, p := range w.pipes {
		sources[p.from] = append(sources[p.from], p.source)
	}
	for _, s := range w.systems {
		if gatekeeper, ok := s.System.(connectors.QueueAllowlister); ok {
			gatekeeper.Admit(sources[s])
		}
	}
}

func (w *world) queuePlans() (plans []plan) {
	for _, q := range w.config.Catalog.Queues() {
		home := newTarget(RoleStandIn, q.Name, w.systems[q.Home], q.Addresses[q.Home], &q.Policy)
		w.homes[q.Name] = home
		for _, name := range q.ForeignIn {
			plans = append(plans, plan{
				role: RoleStandIn, name: q.Name, from: w.systems[name], source: q.Addresses[name],
				traits: q.Addresses[name].Traits(), target: home, policy: &q.Policy, options: provisionOptions(q),
			})
		}
	}
	return plans
}

func provisionOptions(q *foreignq.Queue) connectors.ProvisionOptions {
	metadata := map[string]string{"qbridge.queue": q.Name, "qbridge.home": q.Home, "qbridge.type": q.Type, "qbridge.label": q.Label}
	maps.DeleteFunc(metadata, func(_, value string) bool { return value == "" })
	return connectors.ProvisionOptions{Memory: q.Memory, Metadata: metadata}
}

// topicPlans gives each pair of systems a subscription of its own, so that one
// system's outage keeps no event from the others.
func (w *world) topicPlans() (plans []plan) {
	for _, t := range w.config.Catalog.Topics() {
		systems, publishers := slices.Sorted(maps.Keys(t.Addresses)), t.From
		if len(publishers) == 0 {
			publishers = systems
		}
		for _, from := range publishers {
			for _, to := range without(systems, []string{from}) {
				name := strings.Join([]string{w.config.Name, "topic", foreignq.DefaultAddress(t.Name), to}, ".")
				if w.systems[to].local() {
					name += "." + w.config.Instance
				}
				subscriber, _ := w.systems[from].settings.(connectors.TopicSettings)
				source := subscriber.Subscription(t.Addresses[from], name)
				traits := source.Traits()
				traits.Patterns = t.Addresses[from].Traits().Patterns
				target := newTarget(RoleSubscription, t.Name, w.systems[to], t.Addresses[to], &t.Policy)
				target.audience = systems
				plans = append(plans, plan{
					role: RoleSubscription, name: t.Name, from: w.systems[from], source: source, traits: traits,
					target: target, policy: &t.Policy, options: connectors.ProvisionOptions{Memory: t.Memory},
				})
			}
		}
	}
	return plans
}

// ownPlans reads replies even where no queue is at home today: one may have been
// a moment ago, or before a restart.
func (w *world) ownPlans(withReplies bool) (plans []plan) {
	systems := w.sortedSystems()
	anyLocal := slices.ContainsFunc(systems, (*system).local)
	for _, s := range systems {
		add := func(role Role, source connectors.Address, local bool) {
			traits := source.Traits()
			traits.Local = traits.Local || local
			plans = append(plans, plan{role: role, name: source.String(), from: s, source: source, traits: traits, policy: &plainPolicy})
		}
		for _, inlet := range s.inlets {
			add(RoleInlet, inlet, false)
		}
		if withReplies && s.replies != nil {
			add(RoleReplies, s.replies.address, false)
			if anyLocal && s.localReplies != s.replies {
				add(RoleReplies, s.localReplies.address, true)
			}
		}
	}
	return plans
}

// plainPolicy carries what belongs to no queue of the catalog.
var plainPolicy foreignq.Policy

func (p *plan) to() string {
	if p.target == nil {
		return ""
	}
	return p.target.system.name
}

// identity names a pipe across reloads, restarts and instances.
func (p *plan) identity() string {
	return strings.Join([]string{string(p.role), p.name, p.from.name, p.to()}, "\x00")
}

// follows reports whether a pipe on this plan already does what next asks.
func (p *plan) follows(next *plan, sameSystems bool) bool {
	if p.target == nil {
		return sameSystems // it looks up each message in the world of the moment
	}
	return p.from == next.from && p.target.system == next.target.system &&
		p.policy.Revision != "" && p.policy.Revision == next.policy.Revision
}

// leaseName is the same for all directions of a queue, so that instances which
// disagree about its home cannot pass its messages round. It is empty for a pipe
// that runs on every instance.
func (p *plan) leaseName() string {
	switch {
	case p.traits.Local || p.target != nil && p.target.traits.Local:
		return ""
	case p.target == nil:
		return "/" + p.from.name + "/" + p.name
	default:
		return p.name
	}
}

func (p *plan) guarantee() foreignq.Delivery {
	if p.target == nil {
		return foreignq.AtLeastOnce
	}
	return foreignq.Guarantee(cmp.Or(p.policy.Delivery, foreignq.AtLeastOnce), p.traits, p.target.traits)
}
