package view

import (
	"github.com/qbridge/qbridge/bridge"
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
	v := Queue{q.Name, q.Home, append([]string{}, q.ForeignIn...), map[string]string{}, q.Type, q.Label}
	for _, system := range q.Systems() {
		v.Addresses[system] = q.Addresses[system].String()
	}
	return v
}

// NewTopic describes t.
func NewTopic(t *foreignq.Topic) Queue {
	v := Queue{Queue: t.Name, ForeignIn: []string{}, Addresses: map[string]string{}}
	for system, address := range t.Addresses {
		v.Addresses[system] = address.String()
	}
	return v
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
