package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// On a system whose addresses are patterns, two that differ can still cover one
// subject. A stand-in would then take the other queue's messages.

// cover is an address that is a pattern, and what has it.
type cover struct {
	place
	owner string
	queue *definitionCheck // nil for one of the bridge's own queues

	// exclusive: the bridge takes all that arrives there. An address that is written as
	// a map may name a reader of its own, so that is left to its connector.
	exclusive bool
}

func (l *loader) noteCover(p place, owner string, queue *definitionCheck, use connectors.Use) {
	if !slices.Equal(p.traits().Patterns, []string{p.address.Key()}) {
		return
	}
	c := &cover{p, owner, queue, use == connectors.UseStandIn}
	if queue != nil {
		_, node := queue.find("addresses." + p.system.name)
		c.exclusive = c.exclusive && (node == nil || node.Kind == yaml.ScalarNode)
	}
	p.system.covers = append(p.system.covers, c)
}

func (s *system) checkOverlaps() {
	var all, exclusive routing.Index
	byPattern := map[string]*cover{}
	for _, c := range s.covers {
		byPattern[c.address.Key()] = c
		all.Add(c.address.Key())
		if c.exclusive {
			exclusive.Add(c.address.Key())
		}
	}
	reported := map[*cover]*cover{}
	for _, c := range s.covers {
		if c.queue == nil || !c.traits().RoutesPerMessage {
			continue
		}
		rivals := &exclusive
		if c.exclusive {
			rivals = &all
		}
		if other := byPattern[rivals.Overlapping(c.address.Key())]; other != nil && reported[other] != c {
			reported[c] = other
			c.queue.failHere("addresses."+s.name, "%s: %s overlaps %s, the address of %s", c.owner, c.place, other.address, other.owner)
		}
	}
}
