package discover

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/routing"
)

// subjects are those in use on one system. An exchange shares none with anything else.
type subjects struct {
	index routing.Index
	exact map[string]bool
}

// isSubject is false on a system whose addresses are plain names.
func isSubject(address connectors.Address) bool {
	patterns := address.Traits().Patterns
	return len(patterns) == 1 && patterns[0] == address.Key()
}

func (s *subjects) add(address connectors.Address) {
	if address == nil || !isSubject(address) {
		return
	}
	if s.exact == nil {
		s.exact = map[string]bool{}
	}
	s.exact[address.Key()] = true
	s.index.Add(address.Key())
}

func (s *subjects) overlap(address connectors.Address) bool {
	return isSubject(address) && (s.exact[address.Key()] || s.index.Overlapping(address.Key()) != "")
}

// systemSubjects are a system's subjects, in the catalog and proposed.
type systemSubjects struct{ exchanges, others subjects }

func subjectsOf(file *config.File, system string) *systemSubjects {
	s := &systemSubjects{}
	for _, e := range file.Catalog.Exchanges() {
		s.exchanges.add(e.Addresses[system])
	}
	for _, q := range file.Catalog.Queues() {
		s.others.add(q.Addresses[system])
	}
	for _, t := range file.Catalog.Topics() {
		s.others.add(t.Addresses[system])
	}
	own := connectors.BridgeQueuesOf(file.Systems[system].Settings, file.BridgeQueueNames())
	for _, address := range append(own.ConnectorQueues, own.Dead, own.Replies) {
		s.others.add(address)
	}
	return s
}
