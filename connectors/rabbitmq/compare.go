package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
)

// comparison collects what differs between a queue and the one that is to take its place.
type comparison struct{ changes, notes sentence.List }

func (b *behaviour) Compare(next connectors.QueueInfo) (changes, notes []string) {
	var c comparison
	if other, ok := next.Behaviour.(*behaviour); ok {
		c.declarations(b, other)
		c.policies(b.queue, other.queue)
		if exchange, _ := other.queue.setting("dead-letter-exchange"); other.deadEnd && !b.deadEnd {
			c.changes.Add("its dead letters will be discarded, since the exchange %q routes them to no queue there: declare that route first", exchange)
		}
		return c.changes, c.notes
	}
	limits := cmp.Or(next.Limits, &connectors.Limits{})
	if b.queue.kind() == stream {
		if !limits.KeepsHistory {
			c.changes.Add("it will keep no history, and each message will go to one consumer: make the new home one that keeps its history")
		}
		return c.changes, c.notes
	}
	c.features(b.queue, limits)
	c.deadLetters(b)
	c.limits(b.queue, limits)
	return c.changes, c.notes
}

// declarations compares what RabbitMQ does when an application declares its queue again.
func (c *comparison) declarations(old, next *behaviour) {
	if old.queue.undeclared || next.queue.undeclared {
		c.changes.Add("its arguments cannot be read on both brokers, so an application's own declaration may be refused: set management_url")
		return
	}
	was, will := old.queue.declaration(), next.queue.declaration()
	names := maps.Clone(was)
	maps.Copy(names, will)
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		// A refusal names only the arguments that RabbitMQ compares, so without the API the others seem absent.
		unknown := was[name] == "" && old.queue.probed || will[name] == "" && next.queue.probed
		if was[name] != will[name] && (!unknown || slices.Contains(comparedArguments, name)) {
			differences = append(differences, fmt.Sprintf("%s will be %s, not %s", name, cmp.Or(will[name], "absent"), cmp.Or(was[name], "absent")))
		}
	}
	if differences != nil {
		c.changes.Add("its declaration differs, so RabbitMQ may refuse an application's own: %s", strings.Join(differences, "; "))
	}
	if kind := old.queue.kind(); kind == old.defaultType && kind == next.queue.kind() && cmp.Or(next.defaultType, kind) != kind {
		c.changes.Add("an application that declares it with no type will be refused, since the new virtual host's default queue type is %s, not %s",
			next.defaultType, kind)
	}
}

var comparedArguments = []string{
	"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy", argumentDeliveryLimit, argumentExpires,
	"x-max-in-memory-bytes", "x-max-in-memory-length", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl",
	"x-overflow", "x-queue-leader-locator", "x-queue-master-locator", "x-queue-mode", "x-queue-version",
	"x-quorum-initial-group-size", "x-single-active-consumer",
}

// declaration gives each part as text that is never empty.
func (q *queueFacts) declaration() map[string]string {
	parts := map[string]string{"the type": q.kind(), "durable": strconv.FormatBool(q.Durable), "auto-delete": strconv.FormatBool(q.AutoDelete)}
	for name, value := range q.declaredArguments() {
		parts[name] = cmp.Or(valueOfArgument(value).Text(), `""`)
	}
	return parts
}

func (c *comparison) policies(old, next *queueFacts) {
	for _, p := range old.applicationPolicies() {
		p.definition = p.unmatched(old, next)
		switch {
		case len(p.definition) == 0:
		case next.unseen != "":
			c.changes.Add("the new broker may lack the %s, since %s cannot be read there", p, next.unseen)
		default:
			c.changes.Add("the new broker lacks the %s", p)
		}
	}
	for _, p := range next.applicationPolicies() {
		p.definition = p.unmatched(next, old)
		if len(p.definition) > 0 && old.unseen == "" {
			c.notes.Add("the new broker adds the %s", p)
		}
	}
}

// unmatched returns the policy's settings that are in force on q and not on other.
func (p appliedPolicy) unmatched(q, other *queueFacts) jsonObject {
	definition := maps.Clone(p.definition)
	maps.DeleteFunc(definition, func(name string, _ any) bool {
		own, _ := p.definition.text(name)
		here, _ := q.setting(name)
		there, isSet := other.setting(name)
		return own != here || isSet && here == there
	})
	return definition
}

// features names what only RabbitMQ does.
func (c *comparison) features(q *queueFacts, next *connectors.Limits) {
	if highest, _ := q.limit("max-priority"); highest > 0 && !next.Priorities {
		c.changes.Add("its priorities (up to %d) will no longer order its messages", highest)
	} else if q.kind() == quorum && q.release >= 4 && !next.Priorities {
		c.notes.Add("a message with a high priority will no longer overtake others, as it does in a quorum queue")
	}
	if single, _ := q.setting("single-active-consumer"); single == "true" {
		c.changes.Add("it will have no single active consumer: its consumers will share the messages")
	}
	switch limit := int64(q.deliveryLimit()); {
	case limit < 0 || next.MaxDeliveries > 0:
	case q.has("delivery-limit"):
		c.changes.Add("it will have no delivery limit of %d: a message that always fails will come back without end", limit)
	default:
		c.notes.Add("it will not have a quorum queue's default delivery limit of %d", limit)
	}
	if q.has("federation-upstream") || q.has("federation-upstream-set") {
		c.changes.Add("it will not be federated")
	}
	if expires, ok := q.setting("expires"); ok {
		c.notes.Add("it will not be deleted after %s ms without use", expires)
	}
}

func (c *comparison) deadLetters(b *behaviour) {
	q := b.queue
	if delays := b.neighbours.delayQueuesOf(q); len(delays) > 0 {
		c.changes.Add("its retry chain, through %q, stays on RabbitMQ: a consumer on the new home has to ask for each delay itself", delays)
	} else if exchange, ok := q.setting("dead-letter-exchange"); ok {
		c.changes.Add("what its consumers reject will no longer go to the dead-letter exchange %q, nor through any retry chain behind that", exchange)
	}
}

// delayQueuesOf returns the delay queues whose messages come to q.
func (t *topology) delayQueuesOf(q *queueFacts) (delays []string) {
	if t.queues[q.Name] == nil {
		return nil
	}
	d := t.deadLetterRoutes()
	for _, group := range d.sources[q.Name] {
		for _, source := range group {
			if source != q.Name && d.delaying[source] {
				delays = append(delays, source)
			}
		}
	}
	slices.Sort(delays)
	return delays
}

func (c *comparison) limits(q *queueFacts, next *connectors.Limits) {
	old, deadLetters := q.limits(), q.has("dead-letter-exchange")
	switch {
	case old.MaxAge > 0 && deadLetters && next.MaxAge > 0:
		c.changes.Add("messages that expire will be deleted, not dead-lettered")
	case old.MaxAge > 0 && deadLetters:
		c.changes.Add("messages will no longer expire after %v: the new home gets no time limit, since it would delete them, not dead-letter them", old.MaxAge)
	case old.MaxAge > 0 && next.MaxAge != old.MaxAge:
		c.changes.Add("it will not have its time limit of %v", old.MaxAge)
	}
	if old.KeepsNothing && !next.KeepsNothing {
		c.changes.Add("it will keep the messages that no consumer is ready for")
	}
	if old.MaxMessages > 0 && next.MaxMessages != old.MaxMessages {
		c.changes.Add("it will not have its length limit of %d messages", old.MaxMessages)
	}
	if old.MaxBytes > 0 && next.MaxBytes != old.MaxBytes {
		c.changes.Add("it will not have its length limit of %d bytes", old.MaxBytes)
	} else if old.MaxBytes > 0 {
		c.notes.Add("its limit of %d bytes will count headers too", old.MaxBytes)
	}
	limited := (old.MaxMessages > 0 || old.MaxBytes > 0) && (next.MaxMessages > 0 || next.MaxBytes > 0)
	if limited && !old.RefusesWhenFull && next.RefusesWhenFull {
		c.notes.Add("when it is full it will refuse new messages, rather than discard its oldest")
	} else if limited && old.RefusesWhenFull && !next.RefusesWhenFull {
		c.changes.Add("when it is full it will discard its oldest messages, rather than refuse new ones")
	}
}
