package view

import (
	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// Queue says where a queue lives, and how applications on each system address it. A topic has no Home.
type Queue struct {
	Queue     string            `json:"queue"`
	Home      string            `json:"home"`
	ForeignIn []string          `json:"foreign_in"`
	Addresses map[string]string `json:"addresses"`
	Type      string            `json:"type,omitempty"`
	Label     string            `json:"label,omitempty"`
}

// NewQueue describes q.
func NewQueue(q *foreignq.Queue) Queue {
	return Queue{q.Name, q.Home, append([]string{}, q.ForeignIn...), Addresses(q.Addresses), q.Type, q.Label}
}

// NewTopic describes t.
func NewTopic(t *foreignq.Topic) Queue {
	return Queue{Queue: t.Name, ForeignIn: []string{}, Addresses: Addresses(t.Addresses)}
}

// Addresses returns each system's address as applications write it.
func Addresses(bySystem map[string]connectors.Address) map[string]string {
	written := map[string]string{}
	for system, address := range bySystem {
		written[system] = address.String()
	}
	return written
}

// DeadLetter is a dead letter with its message.
type DeadLetter struct {
	bridge.DeadLetter
	Content Message `json:"message"`
}

// NewDeadLetter describes letter, with at most bodyLimit bytes of its body.
func NewDeadLetter(letter bridge.DeadLetter, bodyLimit int) DeadLetter {
	return DeadLetter{letter, NewMessage(letter.Message, bodyLimit)}
}
