package config

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/bridge"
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
	return s.fillAddress(on, on.settings.NewAddress(use))
}

func (s definitionCheck) fillAddress(on *system, address connectors.Address) connectors.Address {
	d, node := s.find("addresses." + on.name)
	name := foreignq.DefaultAddress(s.name())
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

// ownQueues are the addresses on one system that no queue of the catalog may have.
type ownQueues struct {
	roles         map[string]string // by the address's Key
	holdingPrefix connectors.Address
}

func (l *loader) reserveOwnQueues(s *system) {
	f, names := l.file, l.file.BridgeQueueNames()
	own, roles := connectors.BridgeQueuesOf(s.settings, names), map[string]string{}
	f.own[s.name] = ownQueues{roles, own.HoldingPrefix}
	reserve := func(address connectors.Address, role string) {
		if other, taken := roles[address.Key()]; taken {
			s.def.failf(s.def.key, "%s: %s would be both the bridge's %s and its %s", named("system", s.name), address, other, role)
		}
		roles[address.Key()] = role
		l.addPattern(place{s, address}, "the bridge's "+role, nil, connectors.UseStandIn)
	}
	if own.Dead != nil {
		reserve(own.Dead, "dead-letter queue")
	}
	for _, name := range bridge.ReplyQueueNames(f.Name, f.Instance, f.State.System != "", l.systemNames) {
		names.Replies = name
		// Two systems whose names differ only in punctuation share a retry queue.
		if queue := connectors.BridgeQueuesOf(s.settings, names).Replies; queue != nil && roles[queue.Key()] != "reply queue" {
			reserve(queue, "reply queue")
		}
	}
	for _, queue := range own.ConnectorQueues {
		reserve(queue, "connector or transmission queue")
	}
}

// ParseAddress resolves an address on a system as Load would: from its keys, if it
// has any, and from a name.
func (s System) ParseAddress(use connectors.Use, name string, keys message.Fields) (connectors.Address, error) {
	return resolveAddress(s.Settings.NewAddress(use), name, keys)
}

func resolveAddress(address connectors.Address, name string, keys message.Fields) (connectors.Address, error) {
	r := &report{}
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
