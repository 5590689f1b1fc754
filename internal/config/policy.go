package config

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/mapping"
)

var defaultPolicy = policyKeys{
	Delivery:   string(foreignq.AtLeastOnce),
	OnExpiry:   string(foreignq.Park),
	OnTooLarge: string(foreignq.Park),
	Replies:    repliesTranslated,
	ReplyTTL:   bridge.DefaultReplyTTL,
	Storage:    "file",
}

// definitionCheck reports the mistakes in the keys of one queue, collection or topic.
type definitionCheck struct {
	definition
	noun     string
	defaults *collection // nil if it has none
}

func (s definitionCheck) String() string { return named(s.noun, s.name()) }

// find returns the value of a dotted key and the file that holds it, which may be
// the collection's. The node is nil if the key is absent.
func (s definitionCheck) find(key string) (*document, *yaml.Node) {
	if node, missing := yamlnode.Descend(s.value, key); missing == "" && !yamlnode.IsNull(node) {
		return s.document, node
	}
	if s.defaults != nil {
		return s.defaults.find(key)
	}
	return s.document, nil
}

// fail reports a mistake at a key, which may be the collection's.
func (s definitionCheck) fail(key, format string, args ...any) {
	d, node := s.find(key)
	if node == nil {
		d, node = s.document, s.key
	}
	if !d.isFaulty(node) {
		d.add(Problem{d.at(node), fmt.Sprintf(format, args...)})
	}
}

// failHere reports a mistake at a key if the definition itself has that, or else at its name.
func (s definitionCheck) failHere(key, format string, args ...any) {
	node, missing := yamlnode.Descend(s.value, key)
	if key == "" || missing != "" {
		node = s.key
	}
	s.add(Problem{s.at(node), fmt.Sprintf(format, args...)})
}

// unsure reports whether a key is misspelt or has a bad value, so that its default
// is not what the user meant.
func (s definitionCheck) unsure(key string) bool {
	return s.misspelt[misspelling{s.value, key}] || s.isFaulty(yamlnode.Child(s.value, key)) ||
		!yamlnode.IsNull(s.value) && s.value.Kind != yaml.MappingNode || s.defaults != nil && s.defaults.unsure(key)
}

func (l *loader) readPolicy(s definitionCheck, keys policyKeys) (foreignq.Policy, *mapping.Mapping) {
	if keys.ReplyTTL == 0 {
		s.fail("reply_ttl", `reply_ttl cannot be 0; "replies: false" leaves reply addresses untranslated`)
	}
	policy := foreignq.Policy{
		Delivery:      foreignq.Delivery(keys.Delivery),
		Window:        int(keys.Window),
		Linger:        keys.Linger,
		OnExpiry:      foreignq.Action(keys.OnExpiry),
		OnUnroutable:  foreignq.Action(keys.OnUnroutable),
		OnTooLarge:    foreignq.Action(keys.OnTooLarge),
		TrustUser:     keys.TrustUser,
		NoReplies:     keys.Replies == repliesOff,
		MirrorReplies: keys.Replies == repliesMirrored,
		ReplyTTL:      keys.ReplyTTL,
		Journal:       keys.Journal,
		Memory:        keys.Storage == "memory",
	}
	m := l.rulesFor(s, keys)
	if m != nil {
		policy.Rules = m
	}
	return policy, m
}

// policyRevision begins the revision of a queue or topic.
func (l *loader) policyRevision(name string, keys policyKeys) revision {
	return newRevision().text(name, fmt.Sprintf("%#v", keys), l.mappingRevisions[keys.Mapping])
}

// checkMirror refuses "replies: mirror" where no two of the places could have it.
func (s definitionCheck) checkMirror(policy foreignq.Policy, places []place) {
	able := 0
	for _, p := range places {
		if _, ok := p.system.settings.(connectors.Forwarder); ok {
			able++
		}
	}
	if policy.MirrorReplies && len(places) > 1 && able < 2 {
		s.failHere("replies", `%s has "replies: mirror", which works only between two RabbitMQ systems`, s)
	}
}

// checkGuarantee refuses exactly-once between two addresses where it cannot hold.
func (s definitionCheck) checkGuarantee(asked foreignq.Delivery, from, to place) {
	source, destination := from.traits(), to.traits()
	if asked != foreignq.ExactlyOnce || foreignq.Guarantee(asked, source, destination) == asked {
		return
	}
	reason := fmt.Sprintf("%s cannot tell a resent message from a new one", to)
	if source.Volatile {
		reason = fmt.Sprintf("%s stores nothing", from)
	} else if destination.Volatile {
		reason = fmt.Sprintf("%s stores nothing", to)
	} else if source.NoStableID != "" {
		reason = fmt.Sprintf("a message that comes back to %s after a move would be taken for a duplicate: %s", from, source.NoStableID)
	}
	s.failHere("delivery", "%s cannot be delivered exactly-once: %s", s, reason)
}
