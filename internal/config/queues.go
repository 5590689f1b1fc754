package config

import (
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// collection holds defaults for the queues whose names begin with its own.
type collection struct {
	definitionCheck
	keys   queueKeys
	weight int
}

// placement says where a queue lives.
type placement struct {
	edit.Placement
	saysJournal bool // it or its collection has the key
}

func (l *loader) readCollection(def definition) {
	c := &collection{definitionCheck{def, "collection", nil}, queueKeys{Policy: defaultPolicy}, weigh(def.value)}
	if err := CheckName(def.name() + "/queue"); err != nil {
		def.failf(def.key, "%s cannot be the part of a queue's name before the slash", quote(def.name()))
	}
	def.decode(def.value, &c.keys, c.String())
	l.findSystems(c.definitionCheck, "home", []string{c.keys.Home})
	l.findSystems(c.definitionCheck, "foreign_in", c.keys.ForeignIn)
	l.addressedSystems(c.definitionCheck)
	l.readPolicy(c.definitionCheck, c.keys.Policy)
	l.collections[def.name()] = c
}

// CheckName returns an error unless name can be that of a queue or topic.
func CheckName(name string) error {
	collection, rest, inCollection := strings.Cut(name, "/")
	switch {
	case name == "" || len(name) > maxNameBytes:
		return errors.New("a name has 1 to 255 bytes")
	case strings.TrimSpace(name) != name || strings.ContainsFunc(name, unicode.IsControl) || !utf8.ValidString(name):
		return errors.New("a name has no control characters, and no space at either end")
	case strings.Contains(name, "${"):
		return errors.New("a name cannot hold a variable, though an address can")
	case inCollection && (collection == "" || rest == "" || strings.Contains(rest, "/")):
		return errors.New("a name has one slash at most, between a collection and a queue; give any other address under addresses")
	default:
		return nil
	}
}

// findSystems returns the usable systems among those that a key names.
func (l *loader) findSystems(s definitionCheck, key string, names []string) []*system {
	var found []*system
	d, node := s.find(key)
	for i, item := range yamlnode.Items(node) {
		if i < len(names) && !d.faulty[node] {
			if on := l.findSystem(d, item, names[i]); on != nil {
				found = append(found, on)
			}
		}
	}
	return found
}

func (l *loader) readQueue(s definitionCheck) {
	keys := queueKeys{Policy: defaultPolicy}
	q := &foreignq.Queue{Name: s.name(), Addresses: map[string]connectors.Address{}}
	if c := l.collections[q.Collection()]; c != nil {
		s.countRepeat(s.key, c.weight)
		if s.repeatsTooMuch() {
			return
		}
		s.defaults, keys = c, c.keys
	}
	s.decode(s.value, &keys, s.String())
	_, journalKey := s.find("journal")
	l.placements[q.Name] = placement{edit.Placement{Home: keys.Home, ForeignIn: keys.ForeignIn, Journal: keys.Policy.Journal}, journalKey != nil}
	l.file.positions[q.Name] = s.at(s.key)

	policy, rules := l.readPolicy(s, keys.Policy)
	q.Home, q.Type, q.Label, q.Policy = keys.Home, string(keys.Type), keys.Label, policy
	home, standIns := l.readPlaces(s, keys)
	if home.address == nil {
		return
	}
	q.Addresses[q.Home] = home.address
	for _, standIn := range standIns {
		q.ForeignIn, q.Addresses[standIn.system.name] = append(q.ForeignIn, standIn.system.name), standIn.address
	}
	s.checkDelivery(q.Delivery, home, standIns)
	s.checkMirror(policy, append([]place{home}, standIns...))
	l.failRules(rules.CheckRoutes(home.system.kind, home.traits().Patterns), s.String()+": ")

	revision := l.policyRevision(q.Name, keys.Policy).text(q.Type, q.Label)
	for _, system := range q.Systems() {
		_, address := s.find("addresses." + system)
		revision.text(system).tree(address)
	}
	q.Revision = revision.String()
	s.failConflicts(l.file.Catalog.Add(q))
}

// readPlaces returns a queue's home and stand-ins, leaving out those that are faulty.
func (l *loader) readPlaces(s definitionCheck, keys queueKeys) (home place, standIns []place) {
	if _, node := s.find("home"); node == nil && !s.unsure("home") {
		s.failHere("", "%s needs a home: the system where its consumers read", s)
	}
	homes, foreign := l.findSystems(s, "home", []string{keys.Home}), l.findSystems(s, "foreign_in", keys.ForeignIn)
	for _, on := range homes {
		home = l.readPlace(s, on, connectors.UseHome)
	}
	for _, on := range foreign {
		// The catalog would say so too, but then could not compare the queue with later ones.
		if slices.Contains(homes, on) {
			s.failHere("foreign_in", "%s cannot be foreign in %q, its own home", s, on.name)
		} else if standIn := l.readPlace(s, on, connectors.UseStandIn); standIn.address != nil {
			standIns = append(standIns, standIn)
		}
	}
	// An address on any other system is there for a later move.
	for _, on := range l.addressedSystems(s) {
		if !slices.Contains(homes, on) && !slices.Contains(foreign, on) {
			s.readAddress(on, connectors.UseHome)
		}
	}
	return home, standIns
}

func (l *loader) readPlace(s definitionCheck, on *system, use connectors.Use) place {
	p := place{on, s.readAddress(on, use)}
	if p.address != nil {
		if role := l.file.BridgeQueueRole(on.name, p.address); role != "" {
			s.failHere("addresses."+on.name, "%s: %s is the bridge's own %s", s, p, role)
		}
		l.addPattern(p, s.String(), &s, use)
	}
	return p
}

func (s definitionCheck) checkDelivery(asked foreignq.Delivery, home place, standIns []place) {
	switch {
	case s.unsure("delivery"):
	case home.traits().Volatile && asked != foreignq.AtMostOnce:
		s.failHere("delivery", `%s needs "delivery: at-most-once", because its home, %s, stores nothing`, s, home)
	default:
		s.checkGuarantee(asked, place{}, home) // as from the connector queue
		for _, standIn := range standIns {
			s.checkGuarantee(asked, standIn, home)
		}
	}
}

// failConflicts reports why the catalog refused a queue or topic.
func (s definitionCheck) failConflicts(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			s.failConflicts(err)
		}
	} else if conflict, ok := errors.AsType[*foreignq.ConflictError](err); ok {
		s.failHere(conflict.Key, "%s", conflict.Message)
	}
}
