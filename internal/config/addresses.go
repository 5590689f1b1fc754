package config

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

// place is an address on a system. The zero place is one that is not known.
type place struct {
	system  *system
	address connectors.Address
}

func (p place) String() string { return fmt.Sprintf("%s on %q", p.address, p.system.name) }

func (p place) traits() connectors.Traits {
	if p.address == nil {
		return connectors.Traits{}
	}
	return p.address.Traits()
}

// readAddress returns the address of a queue or topic on a system, or nil if it is faulty.
func (s definitionCheck) readAddress(on *system, use connectors.Use) connectors.Address {
	d, node := s.find("addresses." + on.name)
	address, name := on.settings.NewAddress(use), foreignq.DefaultAddress(s.name())
	switch {
	case node == nil:
		if s.unsure("addresses") {
			return nil
		}
	case node.Kind == yaml.ScalarNode:
		text, ok := d.scalar(node, "the address", false)
		if !ok {
			return nil
		}
		name = text
	default:
		d.decode(node, address, "an address of kind "+on.kind)
		if d.isFaulty(node) {
			return nil
		}
	}
	problems := address.Resolve(name)
	for _, p := range problems {
		message := fmt.Sprintf("%s on %q: %s", s, on.name, p.Message)
		if node == nil {
			s.failHere("", "%s (the name is the address, unless addresses gives one)", message)
		} else {
			d.failKey(node, node, p.Key, message)
		}
	}
	if len(problems) > 0 {
		return nil
	}
	return address
}

// addressedSystems returns the systems that the definition's own "addresses" names.
func (l *loader) addressedSystems(s definitionCheck) []*system {
	var systems []*system
	if node := yamlnode.Child(s.value, "addresses"); s.isMap(node, "addresses") {
		for key := range yamlnode.Entries(node) {
			if on := l.findSystem(s.document, key, key.Value); on != nil {
				systems = append(systems, on)
			}
		}
	}
	return systems
}

// reservations are the addresses that no queue may have, each with what has it.
type reservations map[systemKey]string

type systemKey struct{ system, key string }

func (l *loader) reserveOwnQueues() {
	l.reserved = reservations{}
	for _, name := range l.systemNames {
		s := l.systems[name]
		if !s.valid {
			continue
		}
		own := connectors.BridgeQueuesOf(s.settings, l.file.BridgeQueueNames())
		take := func(address connectors.Address, role string) {
			if address == nil {
				return
			}
			c := systemKey{name, address.Key()}
			if other, taken := l.reserved[c]; taken {
				s.def.failf(s.def.key, "%s: %s would be both the bridge's %s and its %s", named("system", name), address, other, role)
			}
			l.reserved[c] = role
			l.addPattern(place{s, address}, "the bridge's "+role, nil, connectors.UseStandIn)
		}
		take(own.Dead, "dead-letter queue")
		take(own.Replies, "reply queue")
		for _, queue := range own.ConnectorQueues {
			take(queue, "connector or transmission queue")
		}
	}
}

// ParseAddress resolves an address on a system as Load would: from its keys, if it
// has any, and from a name.
func (s System) ParseAddress(use connectors.Use, name string, keys message.Fields) (connectors.Address, error) {
	address, r := s.Settings.NewAddress(use), &report{}
	if len(keys) > 0 {
		d := r.open("", []byte(edit.FlowMap(keys)))
		d.decode(d.root, address, "the address")
	}
	var mistakes []string
	for _, p := range r.problems {
		mistakes = append(mistakes, p.Message)
	}
	for _, p := range address.Resolve(name) {
		mistakes = append(mistakes, p.Message)
	}
	if len(mistakes) > 0 {
		return nil, errors.New(strings.Join(mistakes, "; "))
	}
	return address, nil
}
