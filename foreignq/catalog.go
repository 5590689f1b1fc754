// Package foreignq is the catalog: every queue and topic that the bridge knows,
// where each lives, and how to find one by name, address, type or label.
package foreignq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Catalog is a set of queues, topics and exchanges. The zero value is empty. Once filled, it
// is safe for concurrent use.
type Catalog struct {
	queues    []*Queue
	topics    []*Topic
	byName    map[string]*Queue
	byAddress map[place]*Queue
	byType    map[string][]*Queue
	byLabel   map[typeAndLabel]*Queue
	topicSet  map[string]*Topic

	exchanges   []*Exchange
	exchangeSet map[string]*Exchange
}

type place struct{ system, key string }

type typeAndLabel struct{ guid, label string }

// ConflictError is why a queue or topic cannot join a catalog.
type ConflictError struct {
	Key     string // the setting at fault, such as "addresses.cloud"; "" for the name
	Message string
}

func (c *ConflictError) Error() string { return c.Message }

func conflict(key, format string, args ...any) error {
	return &ConflictError{Key: key, Message: fmt.Sprintf(format, args...)}
}

// Add puts q in the catalog, or returns each *ConflictError, joined. q must not change afterwards.
func (c *Catalog) Add(q *Queue) error {
	if err := errors.Join(c.conflicts(q)...); err != nil {
		return err
	}
	if c.byName == nil {
		c.byName, c.byAddress = map[string]*Queue{}, map[place]*Queue{}
		c.byType, c.byLabel = map[string][]*Queue{}, map[typeAndLabel]*Queue{}
	}
	c.queues = append(c.queues, q)
	c.byName[q.Name] = q
	for _, system := range q.Systems() {
		c.byAddress[place{system, q.Addresses[system].Key()}] = q
	}
	if guid := canonical(q.Type); guid != "" {
		c.byType[guid] = append(c.byType[guid], q)
		c.byLabel[typeAndLabel{guid, q.Label}] = q
	}
	return nil
}

// Systems returns the home, then the systems that the queue is foreign in.
func (q *Queue) Systems() []string { return append([]string{q.Home}, q.ForeignIn...) }

func (c *Catalog) conflicts(q *Queue) (found []error) {
	if c.taken(q.Name) {
		found = append(found, conflict("", "%q is in the catalog already", q.Name))
	}
	systems := q.Systems()
	for i, system := range systems {
		address := q.Addresses[system]
		switch {
		case i > 0 && system == q.Home:
			found = append(found, conflict("foreign_in", "queue %q cannot be foreign in %q, its own home", q.Name, system))
		case slices.Contains(systems[:i], system):
			found = append(found, conflict("foreign_in", "queue %q lists %q twice", q.Name, system))
		case address == nil:
			found = append(found, conflict("addresses", "queue %q has no address on %q", q.Name, system))
		default:
			if other := c.At(system, address.Key()); other != nil {
				found = append(found, conflict("addresses."+system,
					"queues %q and %q have the same address on %q: %s", other.Name, q.Name, system, address))
			}
		}
	}
	if other := c.byLabel[typeAndLabel{canonical(q.Type), q.Label}]; other != nil {
		found = append(found, conflict("type", "queues %q and %q have the same type and label", other.Name, q.Name))
	}
	return found
}

func (c *Catalog) taken(name string) bool { return c.byName[name] != nil || c.topicSet[name] != nil }

// AddTopic puts t in the catalog, or returns a *ConflictError.
func (c *Catalog) AddTopic(t *Topic) error {
	if c.taken(t.Name) {
		return conflict("", "%q is in the catalog already", t.Name)
	}
	for _, system := range t.From {
		if t.Addresses[system] == nil {
			return conflict("from", "topic %q has no address on %q", t.Name, system)
		}
	}
	if c.topicSet == nil {
		c.topicSet = map[string]*Topic{}
	}
	c.topics, c.topicSet[t.Name] = append(c.topics, t), t
	return nil
}

// Queues returns the queues in the order in which they were added.
func (c *Catalog) Queues() []*Queue { return slices.Clone(c.queues) }

// QueueNames returns the names of the queues, in the same order.
func (c *Catalog) QueueNames() []string {
	names := make([]string, len(c.queues))
	for i, q := range c.queues {
		names[i] = q.Name
	}
	return names
}

// Topics returns the topics in the order in which they were added.
func (c *Catalog) Topics() []*Topic { return slices.Clone(c.topics) }

// Queue returns the queue with the full name, or nil.
func (c *Catalog) Queue(name string) *Queue { return c.byName[name] }

// Topic returns the topic with the name, or nil.
func (c *Catalog) Topic(name string) *Topic { return c.topicSet[name] }

// At returns the queue whose address on system has the given Key, or nil.
func (c *Catalog) At(system, key string) *Queue { return c.byAddress[place{system, key}] }

// Query selects queues. An empty field matches any queue.
type Query struct {
	Type       string // a GUID, in any case, with or without braces
	Label      string
	Collection string
	System     string // the queue is at home or foreign there
}

// Locate returns the queues that match.
func (c *Catalog) Locate(query Query) []*Queue {
	candidates := c.queues
	if query.Type != "" {
		candidates = c.byType[canonical(query.Type)]
	}
	var found []*Queue
	for _, q := range candidates {
		if (query.Label == "" || query.Label == q.Label) &&
			(query.Collection == "" || query.Collection == q.Collection()) &&
			(query.System == "" || q.On(query.System)) {
			found = append(found, q)
		}
	}
	return found
}

// LocateOne returns the only queue that matches, or says why there is not just one.
func (c *Catalog) LocateOne(query Query) (*Queue, error) {
	wanted := fmt.Sprintf("type %q", query.Type)
	if query.Label != "" {
		wanted += fmt.Sprintf(" and label %q", query.Label)
	}
	switch found := c.Locate(query); len(found) {
	case 0:
		return nil, fmt.Errorf("no queue matches %s", wanted)
	case 1:
		return found[0], nil
	default:
		return nil, fmt.Errorf("several queues match %s, among them %q and %q", wanted, found[0].Name, found[1].Name)
	}
}

// On reports whether the queue is at home or foreign in system.
func (q *Queue) On(system string) bool {
	return system == q.Home || slices.Contains(q.ForeignIn, system)
}

func canonical(guid string) string { return strings.ToLower(strings.Trim(guid, "{} ")) }
