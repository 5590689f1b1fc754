package msmqpeer

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const defaultTimeToReachQueue = 4 * 24 * time.Hour

type outgoingKey struct {
	to            string
	transactional bool
}

// An outgoingQueue holds the messages for one destination until it has taken them.
type outgoingQueue struct {
	messages []*Message
	posted   int // how many of a stream's messages were answered with 200 since the last resend

	stream     srmp.StreamID
	last       uint32     // the highest number given out in the stream
	receipted  uint32     // the highest number that a receipt has covered
	unfinished []*Message // receipted, but waiting for the final receipt that DeadLetter asks for
}

// Send queues a message for m.To and returns its id. Like MSMQ, p posts it in
// the background until it is taken or expires, and deletes it on a 400. A zero
// Priority becomes the default, 3.
func (p *Peer) Send(m Message) (id srmp.ID) {
	if m.Priority == 0 {
		m.Priority = srmp.DefaultPriority
	}
	p.change(func() { id = p.enqueue(m, false) })
	return id
}

// SendTransactional is Send in a stream: p resends the message until a stream receipt covers it.
func (p *Peer) SendTransactional(m Message) (id srmp.ID) {
	m.Durable, m.Priority = true, 0
	p.change(func() { id = p.enqueue(m, true) })
	return id
}

// Reply answers a request as MSMQ applications do: in its response queue, with its id as the correlation id.
func (p *Peer) Reply(request, reply Message) srmp.ID {
	reply.To, reply.Correlation = request.ResponseQueue, request.ID.Bytes()
	return p.Send(reply)
}

// Post makes one attempt to deliver m as it is, adding only a missing id and time, and returns the HTTP status.
func (p *Peer) Post(ctx context.Context, m Message) (status int, err error) {
	p.change(func() { p.stamp(&m) })
	return p.post(ctx, &m)
}

// Flush waits until every message that was sent has been taken, with all its stream receipts, or deleted.
func (p *Peer) Flush(ctx context.Context) error {
	if err := p.await(ctx, func() bool { return p.pending() == 0 }); err != nil {
		return fmt.Errorf("%d messages are still in MSMQ's outgoing queues: %w", p.Pending(), err)
	}
	return nil
}

// Pending counts the messages in the outgoing queues.
func (p *Peer) Pending() (n int) {
	p.change(func() { n = p.pending() })
	return n
}

func (p *Peer) pending() (n int) {
	for _, q := range p.outgoing {
		n += len(q.messages) + len(q.unfinished)
	}
	return n
}

// Deleted returns the messages that p gave up on: refused with 400, expired
// before they were taken, or subject of a negative final receipt.
func (p *Peer) Deleted() (messages []Message) {
	p.change(func() { messages = slices.Clone(p.dead) })
	return messages
}

func (p *Peer) stamp(m *Message) {
	if m.ID == (srmp.ID{}) {
		p.counter++
		m.ID = srmp.ID{Source: p.guid, Number: p.counter}
	}
	if m.SentAt.IsZero() {
		m.SentAt = time.Now()
	}
	if m.ReachBy.IsZero() {
		m.ReachBy = m.SentAt.Add(defaultTimeToReachQueue)
	}
}

func (p *Peer) enqueue(m Message, transactional bool) srmp.ID {
	m.To, m.Stream = srmp.TrimFormatName(m.To), nil
	p.stamp(&m)
	if p.ctx.Err() != nil {
		return m.ID
	}
	key := outgoingKey{strings.ToLower(m.To), transactional}
	q := p.outgoing[key]
	if q == nil {
		q = &outgoingQueue{stream: srmp.StreamID{Source: p.guid, Number: srmp.FirstStreamNumber(time.Now())}}
		q.stream.Number += uint64(len(p.outgoing)) << 24 // so that no two destinations share a stream id
		p.outgoing[key] = q
		p.workers.Go(func() { p.forward(key, q) })
	}
	if transactional {
		if len(q.messages) == 0 {
			q.stream.Number++
			q.last, q.receipted = 0, 0
		}
		q.last++
		m.Stream = &srmp.Stream{ID: q.stream, Current: q.last}
		if q.last == 1 {
			m.Stream.ReceiptsTo = p.QueueURL(srmp.OrderQueue)
		}
	}
	q.messages = append(q.messages, &m)
	p.announce()
	return m.ID
}

// forward posts a queue's messages in order, one at a time.
func (p *Peer) forward(key outgoingKey, q *outgoingQueue) {
	for p.ctx.Err() == nil {
		var m *Message
		limited, cancel := context.WithTimeout(p.ctx, p.options.ResendAfter)
		err := p.await(limited, func() bool { m = q.next(); return m != nil })
		cancel()
		if err != nil {
			idle := false
			p.change(func() {
				q.posted = 0
				idle = len(q.messages) == 0 && !key.transactional
				if idle {
					delete(p.outgoing, key)
				}
			})
			if idle {
				return
			}
			continue
		}
		if !p.attempt(q, m) {
			wait.Sleep(p.ctx, p.options.RetryAfter)
		}
	}
}

func (q *outgoingQueue) next() *Message {
	if q.posted == len(q.messages) {
		return nil
	}
	m := q.messages[q.posted]
	if m.Stream != nil {
		m.Stream.Previous = q.receipted
		if q.posted > 0 {
			m.Stream.Previous = q.messages[q.posted-1].Stream.Current
		}
	}
	return m
}

// attempt reports false if the message must be tried again after a pause.
func (p *Peer) attempt(q *outgoingQueue, m *Message) bool {
	status, err := p.post(p.ctx, m)
	taken := err == nil && status == http.StatusOK
	hopeless := !taken && (status == http.StatusBadRequest || m.Stream == nil && (passed(m.ReachBy) || passed(m.ExpiresAt)))
	p.change(func() {
		switch at := slices.Index(q.messages, m); {
		case at < 0: // a receipt has covered it meanwhile
		case taken && m.Stream != nil:
			q.posted = at + 1
		case taken:
			q.messages = q.messages[1:]
		case hopeless:
			p.dead = append(p.dead, *m)
			q.messages = slices.Delete(q.messages, at, at+1)
		}
	})
	return taken || hopeless
}

func (p *Peer) post(ctx context.Context, m *Message) (status int, err error) {
	to, err := srmp.ParseQueueURL(m.To)
	if err != nil {
		return http.StatusBadRequest, err
	}
	contentType, entity := m.Marshal()
	response, err := p.client.Do(srmp.NewRequest(ctx, to, contentType, entity))
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

func (p *Peer) takeStreamReceipt(m *Message) {
	receipt, final := m.StreamReceipt, m.CommitmentReceipt
	if final == nil && takeOne(&p.faults.ignoredReceipts) {
		return
	}
	for _, q := range p.outgoing {
		for len(q.messages) > 0 && q.messages[0].Stream != nil && q.stream == receipt.ID && q.messages[0].Stream.Current <= receipt.Last {
			if q.messages[0].DeadLetter {
				q.unfinished = append(q.unfinished, q.messages[0])
			}
			q.receipted, q.messages, q.posted = q.messages[0].Stream.Current, q.messages[1:], max(0, q.posted-1)
		}
		q.unfinished = slices.DeleteFunc(q.unfinished, func(sent *Message) bool {
			finished := final != nil && sent.Stream.ID == receipt.ID && sent.Stream.Current == receipt.Last
			if finished && final.Negative {
				p.dead = append(p.dead, *sent)
			}
			return finished
		})
	}
}
