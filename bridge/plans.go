package bridge

import (
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// plan returns the plan for reading an address. Its target may be nil.
func (s *system) plan(role Role, name string, address connectors.Address, target *convert.Target) pipe.Plan {
	plan := pipe.Plan{
		Source: convert.Source{Endpoint: s.Endpoint(address), Role: role, Name: name, Target: target},
		From:   s.System, DeadLetters: s.deadLetters, Policy: convert.DefaultPolicy,
	}
	if target != nil {
		plan.Policy = target.Policy
		plan.Needs.Add(plan.Traits, target)
	}
	return plan
}

func (t *topology) queuePlans() (plans []pipe.Plan) {
	for _, q := range t.config.Catalog.Queues() {
		home := &convert.Target{Endpoint: t.systems[q.Home].Endpoint(q.Addresses[q.Home]), Via: RoleStandIn, Name: q.Name, Policy: &q.Policy}
		t.homes[q.Name] = home
		for _, name := range q.ForeignIn {
			plan := t.systems[name].plan(RoleStandIn, q.Name, q.Addresses[name], home)
			plan.Options = provisionOptions(q)
			plans = append(plans, plan)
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
func (t *topology) topicPlans() (plans []pipe.Plan) {
	for _, topic := range t.config.Catalog.Topics() {
		systems, publishers := slices.Sorted(maps.Keys(topic.Addresses)), topic.From
		if len(publishers) == 0 {
			publishers = systems
		}
		for _, from := range publishers {
			for _, to := range without(systems, []string{from}) {
				plans = append(plans, t.subscriptionPlan(topic, t.systems[from], t.systems[to], systems))
			}
		}
	}
	return plans
}

func (t *topology) subscriptionPlan(topic *foreignq.Topic, from, to *system, audience []string) pipe.Plan {
	name := strings.Join([]string{t.config.Name, "topic", foreignq.DefaultAddress(topic.Name), to.Name}, ".")
	if to.Local() {
		name += "." + t.config.Instance
	}
	settings, _ := from.Settings.(connectors.TopicSettings)
	target := &convert.Target{
		Endpoint: to.Endpoint(topic.Addresses[to.Name]), Via: RoleSubscription, Name: topic.Name, Policy: &topic.Policy, Audience: audience,
	}
	plan := from.plan(RoleSubscription, topic.Name, settings.Subscription(topic.Addresses[from.Name], name), target)
	plan.Traits.Patterns, plan.Options.Memory = topic.Addresses[from.Name].Traits().Patterns, topic.Memory
	return plan
}

// ownPlans returns the pipes of the connector queues and reply queues. Replies are read even on a
// system that is no queue's home, since it may have been one before a reload or a restart.
func (t *topology) ownPlans(withReplies bool) (plans []pipe.Plan) {
	systems := t.sortedSystems()
	anyLocal := slices.ContainsFunc(systems, (*system).Local)
	for _, s := range systems {
		for _, address := range s.ConnectorQueues {
			plans = append(plans, t.connectorQueuePlan(s, address))
		}
		if withReplies && s.Replies != nil {
			plans = append(plans, s.repliesPlan(s.Replies))
			if anyLocal && s.LocalReplies != s.Replies {
				plan := s.repliesPlan(s.LocalReplies)
				plan.Traits.Local = true
				plans = append(plans, plan)
			}
		}
	}
	return plans
}

func (t *topology) connectorQueuePlan(s *system, address connectors.Address) pipe.Plan {
	plan := s.plan(RoleConnectorQueue, address.String(), address, nil)
	for _, q := range t.config.Catalog.Queues() {
		if q.On(s.Name) {
			plan.Needs.Add(plan.Traits, t.homes[q.Name])
		}
	}
	return plan
}

func (s *system) repliesPlan(queue *client.OwnQueue) pipe.Plan {
	plan := s.plan(RoleReplies, queue.Address.String(), queue.Address, nil)
	plan.Replies, plan.Options = queue, queue.Options
	return plan
}

// Place is a native queue that the bridge uses.
type Place struct {
	Role    Role
	Queue   string // the queue or topic in the catalog; "" for the bridge's own
	System  string
	Address connectors.Address
	Options connectors.ProvisionOptions // how to create it
}

// Places lists the homes, then each pipe's source, then the dead-letter queues.
// A running bridge creates all but the homes by itself.
func (b *Bridge) Places() []Place {
	t := b.current.Load()
	var places []Place
	for _, q := range t.config.Catalog.Queues() {
		places = append(places, Place{RoleHome, q.Name, q.Home, q.Addresses[q.Home], provisionOptions(q)})
	}
	for _, p := range t.pipes {
		place := Place{Role: p.Role, System: p.System, Address: p.Address, Options: p.Options}
		if p.Target != nil {
			place.Queue = p.Name
		}
		places = append(places, place)
	}
	for _, s := range t.sortedSystems() {
		places = append(places, Place{Role: RoleDead, System: s.Name, Address: s.Dead.Address})
	}
	return places
}
