package msmqpeer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A queue gives out messages in order of arrival, whatever their priority.
type queue struct {
	transactional bool
	limit         int
	messages      []stored
	streams       map[uuid.UUID]*incomingStream
}

type stored struct {
	Message
	receiptsTo string // of its stream
}

// CreateQueue makes a private queue for express and recoverable messages.
func (p *Peer) CreateQueue(name string) { p.create(name, false) }

// CreateTransactionalQueue makes a private queue that takes only streams.
func (p *Peer) CreateTransactionalQueue(name string) { p.create(name, true) }

func (p *Peer) create(name string, transactional bool) {
	p.change(func() {
		p.queues[strings.ToLower(name)] = &queue{transactional: transactional, streams: map[uuid.UUID]*incomingStream{}}
	})
}

// DeleteQueue removes a queue and its messages, with the negative acknowledgments that they ask for.
func (p *Peer) DeleteQueue(name string) {
	p.withQueue(name, func(q *queue) {
		for _, m := range q.messages {
			p.commit(m, srmp.ClassQueueDeleted)
		}
		delete(p.queues, strings.ToLower(name))
	})
}

// Limit answers 500, as a full computer does, while the queue holds n messages. Zero lifts the limit.
func (p *Peer) Limit(name string, n int) { p.withQueue(name, func(q *queue) { q.limit = n }) }

// Peek returns the messages that are in a queue now.
func (p *Peer) Peek(name string) (messages []Message) {
	p.withQueue(name, func(q *queue) {
		for _, m := range q.messages {
			messages = append(messages, m.Message)
		}
	})
	return messages
}

func (p *Peer) withQueue(name string, f func(*queue)) {
	p.change(func() {
		if q := p.queues[strings.ToLower(name)]; q != nil {
			f(q)
		}
	})
}

// Receive waits for the next message of a queue and removes it, with the commitment receipt that it asks for.
func (p *Peer) Receive(ctx context.Context, name string) (Message, error) {
	var next stored
	err := p.await(ctx, func() bool {
		q := p.queues[strings.ToLower(name)]
		if q == nil || len(q.messages) == 0 {
			return false
		}
		next, q.messages = q.messages[0], q.messages[1:]
		p.commit(next, srmp.ClassReceived)
		return true
	})
	if err != nil {
		return Message{}, fmt.Errorf("receive from the MSMQ queue %s: %w", name, err)
	}
	return next.Message, nil
}

// expire runs when a message's time to be received has passed.
func (p *Peer) expire(q *queue) {
	q.messages = slices.DeleteFunc(q.messages, func(m stored) bool {
		late := passed(m.ExpiresAt)
		if late {
			p.commit(m, srmp.ClassReceiveTimeout)
		}
		return late
	})
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// commit sends the receipts that are due when a message leaves its queue.
func (p *Peer) commit(m stored, class srmp.Class) {
	if r := m.Requests; r.CommitmentTo != "" && (class.Negative() && r.Negative || !class.Negative() && r.Positive) {
		p.acknowledge(&m.Message, r.CommitmentTo, class)
	}
	if m.Stream != nil && m.DeadLetter {
		final := srmp.NewStreamReceipt(m.receiptsTo, m.To, m.Stream.ID, m.Stream.Current)
		final.Acknowledge(m.ID, class, time.Now())
		p.enqueue(*final, false)
	}
}

func (p *Peer) acknowledge(m *Message, to string, class srmp.Class) {
	ack := Message{To: to, Label: m.Label, ResponseQueue: m.To, Priority: m.Priority}
	ack.Acknowledge(m.ID, class, time.Now())
	p.enqueue(ack, false)
}
