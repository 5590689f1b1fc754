package config

import (
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

func (l *loader) readTopic(s definitionCheck) {
	keys := topicKeys{Policy: defaultPolicy}
	s.decode(s.value, &keys, s.String())
	policy, rules := l.readPolicy(s, keys.Policy)
	t := &foreignq.Topic{Name: s.name(), Addresses: map[string]connectors.Address{}, Policy: policy}

	places := l.readTopicPlaces(s)
	l.checkPublishers(s, keys)
	s.checkMirror(policy, places)
	for _, from := range places {
		t.Addresses[from.system.name] = from.address
		subscriber, ok := from.system.settings.(connectors.TopicSettings)
		if !ok || keys.From != nil && !slices.Contains(keys.From, from.system.name) {
			continue
		}
		t.From = append(t.From, from.system.name)
		subscription := place{from.system, subscriber.Subscription(from.address, foreignq.DefaultAddress(t.Name))}
		for _, to := range places {
			if to.system != from.system {
				s.checkGuarantee(t.Delivery, subscription, to)
				l.failRules(rules.CheckRoutes(to.system.kind, to.traits().Patterns), s.String()+": ")
			}
		}
	}
	t.Revision = l.policyRevision(t.Name, keys.Policy).text(t.From...).tree(keys.Addresses).String()
	if err := l.file.Catalog.AddTopic(t); err != nil {
		s.failConflicts(err)
		return
	}
	l.file.positions[t.Name] = s.at(s.key)
}

func (l *loader) readTopicPlaces(s definitionCheck) []place {
	var places []place
	addresses := yamlnode.Child(s.value, "addresses")
	for _, on := range l.addressedSystems(s) {
		key, _ := yamlnode.Entry(addresses, on.name)
		if _, ok := on.settings.(connectors.TopicSettings); !ok {
			s.failf(key, "%s: %q is of kind %s, which has no topics", s, on.name, on.kind)
			continue
		}
		address := s.readAddress(on, connectors.UseTopic)
		if address == nil {
			continue
		}
		p := place{on, address}
		identity := strings.Join(append([]string{on.name, address.Key()}, p.traits().Patterns...), "\x00")
		if other, taken := l.topicAddresses[identity]; taken {
			s.failf(key, "%s and %s have the same address, %s, so each event would arrive twice", other, s, p)
		}
		l.topicAddresses[identity], places = s.String(), append(places, p)
	}
	const keyAndValue = 2
	if (yamlnode.IsNull(addresses) || len(addresses.Content) < 2*keyAndValue) && !s.unsure("addresses") {
		s.failHere("addresses", "%s needs addresses on at least two systems", s)
	}
	return places
}

func (l *loader) checkPublishers(s definitionCheck, keys topicKeys) {
	if keys.From != nil && len(keys.From) == 0 {
		s.fail("from", "%s is published nowhere; without from, it is published on all its systems", s)
	}
	for _, on := range l.findSystems(s, "from", keys.From) {
		if yamlnode.Child(keys.Addresses, on.name) == nil && !s.unsure("addresses") {
			s.failHere("from", "%s has no address on %q", s, on.name)
		}
	}
}
