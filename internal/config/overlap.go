package config

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
)

// On a system whose addresses are patterns, two that differ can still cover one
// subject. A stand-in would then take the other queue's messages.

// cover is an address that is a pattern, and what has it.
type cover struct {
	place
	owner string
	queue *subject // nil for one of the bridge's own queues

	// exclusive: the bridge takes all that arrives there. An address that is written as
	// a map may name a reader of its own, so that is left to its connector.
	exclusive bool
}

func (l *loader) noteCover(p place, owner string, queue *subject, use connectors.Use) {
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

func (c *cover) words() []string { return strings.Split(c.address.Key(), ".") }

func (s *system) checkOverlaps() {
	all, exclusive := &patternTree{}, &patternTree{}
	for _, c := range s.covers {
		if all.add(c); c.exclusive {
			exclusive.add(c)
		}
	}
	reported := map[*cover]*cover{}
	for _, c := range s.covers {
		if c.queue == nil || !c.traits().RoutesPerMessage {
			continue
		}
		rivals := exclusive
		if c.exclusive {
			rivals = all
		}
		if other := rivals.find(c.words(), c); other != nil && reported[other] != c {
			reported[c] = other
			c.queue.failHere("addresses."+s.name, "%s: %s overlaps %s, the address of %s", c.owner, c.place, other.address, other.owner)
		}
	}
}

// patternTree holds patterns word by word.
type patternTree struct {
	next  map[string]*patternTree
	cover *cover
}

func (t *patternTree) add(c *cover) {
	for _, word := range c.words() {
		if t.next == nil {
			t.next = map[string]*patternTree{}
		}
		if t.next[word] == nil {
			t.next[word] = &patternTree{}
		}
		t = t.next[word]
	}
	t.cover = c
}

// find returns a pattern, other than that of own, that shares a subject with words.
func (t *patternTree) find(words []string, own *cover) *cover {
	if t == nil {
		return nil
	}
	if len(words) == 0 {
		if t.cover != nil && t.cover.address.Key() != own.address.Key() {
			return t.cover
		}
		return nil
	}
	word, rest := words[0], words[1:]
	found := t.next[">"].find(nil, own)
	if word != "*" && word != ">" {
		return cmp.Or(found, t.next[word].find(rest, own), t.next["*"].find(rest, own))
	}
	for _, child := range t.next {
		if found != nil {
			break
		}
		if found = child.find(rest, own); found == nil && word == ">" {
			found = child.find(words, own)
		}
	}
	return found
}
