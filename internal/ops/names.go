package ops

import (
	"errors"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// FindQueue returns the queue that the user named, or a usage error with the nearest name.
func FindQueue(file *config.File, name string) (*foreignq.Queue, error) {
	if queue := file.Catalog.Queue(name); queue != nil {
		return queue, nil
	}
	if file.Catalog.Topic(name) != nil {
		return nil, Usagef("%q is a topic, and this command needs a queue", name)
	}
	return nil, Usagef("%s has no queue %q%s", file.Path, name, config.Hint(name, file.Catalog.QueueNames()))
}

// CheckSystem fails unless the user has named a system that is in use.
func CheckSystem(file *config.File, name string) error {
	if _, ok := file.Systems[name]; ok {
		return nil
	}
	if _, retired := file.Retired[name]; retired {
		return Usagef("%s is retired; to use it again, take it off the list under retired in %s", name, file.Path)
	}
	return Usagef("%s has no system %q%s", file.Path, name, config.Hint(name, file.SystemNames()))
}

// ChooseQueues returns the queues that names, globs and a collection select, in the catalog's order.
func ChooseQueues(file *config.File, patterns []string, collection string) ([]*foreignq.Queue, error) {
	if len(patterns) == 0 && collection == "" {
		return nil, Usagef("name a queue or a glob, or give --collection")
	}
	all, chosen := file.Catalog.Queues(), map[string]bool{}
	if collection != "" {
		names, err := Queues{Collection: collection}.Resolve(file.Catalog)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			chosen[name] = true
		}
	}
	for _, pattern := range patterns {
		if file.Catalog.Queue(pattern) != nil || !strings.ContainsAny(pattern, "*?[") {
			if _, err := FindQueue(file, pattern); err != nil {
				return nil, err
			}
			chosen[pattern] = true
			continue
		}
		matches := 0
		for _, q := range all {
			matched, err := MatchGlob(pattern, q.Name)
			if err != nil {
				return nil, Usagef("%q is not a valid glob", pattern)
			}
			if matched {
				chosen[q.Name] = true
				matches++
			}
		}
		if matches == 0 {
			return nil, Usagef("no queue in %s matches %q", file.Path, pattern)
		}
	}
	return slices.DeleteFunc(all, func(q *foreignq.Queue) bool { return !chosen[q.Name] }), nil
}

// Locate returns the queues that match a query and have the names, if any are given. It fails if the query matches none.
func Locate(file *config.File, query foreignq.Query, names []string) ([]*foreignq.Queue, error) {
	if query.Type != "" {
		id, err := uuid.Parse(query.Type)
		if err != nil {
			return nil, Usagef("--type: %q is not a GUID", query.Type)
		}
		query.Type = id.String()
	}
	if query.System != "" {
		if err := CheckSystem(file, query.System); err != nil {
			return nil, err
		}
	}
	if _, err := (Queues{Collection: query.Collection}).Resolve(file.Catalog); err != nil {
		return nil, err
	}
	found := file.Catalog.Locate(query)
	for _, name := range names {
		named, err := FindQueue(file, name)
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(q *foreignq.Queue) bool { return q != named })
	}
	if len(found) == 0 && query != (foreignq.Query{}) {
		return nil, errors.New("no queue matches")
	}
	return found, nil
}

// Queues chooses queues and topics: by name, and all those of a collection.
type Queues struct {
	Names      []string `json:"queues,omitempty"`
	Collection string   `json:"collection,omitempty"`

	// From narrows a pause, or its end, to the pipes that read on one system.
	From string `json:"from,omitempty"`
}

// ToPause returns what to pause or resume for the names that Resolve gave.
func (q Queues) ToPause(names []string) []string {
	if q.From == "" {
		return names
	}
	pipes := make([]string, len(names))
	for i, name := range names {
		pipes[i] = bridge.PipeName(name, q.From)
	}
	return pipes
}

// Empty reports whether nothing is chosen.
func (q Queues) Empty() bool { return len(q.Names) == 0 && q.Collection == "" }

// Resolve returns the chosen names, sorted. It fails on a name or a collection that the catalog lacks.
func (q Queues) Resolve(catalog *foreignq.Catalog) ([]string, error) {
	known := catalog.QueueNames()
	for _, topic := range catalog.Topics() {
		known = append(known, topic.Name)
	}
	for _, name := range q.Names {
		if catalog.Queue(name) == nil && catalog.Topic(name) == nil {
			return nil, Usagef("the catalog has no queue %q%s", name, config.Hint(name, known))
		}
	}
	var collections []string
	names := slices.Clone(q.Names)
	for _, name := range known {
		if collection, _, ok := strings.Cut(name, "/"); ok {
			collections = append(collections, collection)
			if collection == q.Collection {
				names = append(names, name)
			}
		}
	}
	if q.Collection != "" && !slices.Contains(collections, q.Collection) {
		slices.Sort(collections)
		return nil, Usagef("the catalog has no collection %q%s", q.Collection, config.Hint(q.Collection, slices.Compact(collections)))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// NamesOf returns the queues' names, in their order.
func NamesOf(queues []*foreignq.Queue) []string {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.Name
	}
	return names
}
