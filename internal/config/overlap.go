package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// On a system whose addresses are patterns, two that differ can still match one
// subject. A stand-in would then take the other queue's messages.

// patternAddress is an address that is a pattern, and its owner.
type patternAddress struct {
	place
	owner string
	queue *definitionCheck // nil for one of the bridge's own queues

	// exclusive: the bridge takes all that arrives there. An address that is written as
	// a map may name a reader of its own, so that is left to its connector.
	exclusive bool
}

func (l *loader) addPattern(p place, owner string, queue *definitionCheck, use connectors.Use) {
	if !slices.Equal(p.traits().Patterns, []string{p.address.Key()}) {
		return
	}
	c := &patternAddress{p, owner, queue, use == connectors.UseStandIn}
	if queue != nil {
		_, node := queue.find("addresses." + p.system.name)
		c.exclusive = c.exclusive && (node == nil || node.Kind == yaml.ScalarNode)
	}
	p.system.patterns = append(p.system.patterns, c)
}

func (s *system) checkOverlaps() {
	var all, exclusive routing.Index
	byPattern := map[string]*patternAddress{}
	for _, c := range s.patterns {
		byPattern[c.address.Key()] = c
		all.Add(c.address.Key())
		if c.exclusive {
			exclusive.Add(c.address.Key())
		}
	}
	reported := map[*patternAddress]*patternAddress{}
	for _, c := range s.patterns {
		if c.queue == nil || !c.traits().RoutesPerMessage {
			continue
		}
		others := &exclusive
		if c.exclusive {
			others = &all
		}
		if other := byPattern[others.Overlapping(c.address.Key())]; other != nil && reported[other] != c {
			reported[c] = other
			c.queue.failHere("addresses."+s.name, "%s: %s overlaps %s, the address of %s", c.owner, c.place, other.address, other.owner)
		}
	}
}
