package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/wait"
)

var seed = maphash.MakeSeed()

// publisher is a channel in confirm mode, and what is in flight on it.
type publisher struct {
	sink    *sink
	pool    *pool
	channel *wire.Channel
	idle    chan struct{} // signalled when pending runs empty

	// Guarded by sink.mu.
	pending       []publication // from the oldest that is unconfirmed
	space         []publication // the array along which pending moves
	lastConfirmed uint64        // the tag before that of pending[0]
	bytes         int
	ended         error
	lastStored    time.Time
	released      bool // the sink no longer uses it
}

// publication is a message that was published and is not yet confirmed.
type publication struct {
	slot
	route
	via        detour
	body       []byte
	properties uint64 // a hash
	returned   bool
	waits      bool // if it is too large
}

func (m *publication) awaited() bool { return m.receipt != nil }

// published returns the exchange and the key that the broker sees.
func (m *publication) published() (exchange, key string) {
	if m.via.exchange != "" {
		return m.via.exchange, m.via.key
	}
	return m.exchange, m.key
}

func openPublisher(ctx context.Context, s *sink, on *pool) (*publisher, error) {
	p := &publisher{sink: s, pool: on, idle: make(chan struct{}, 1)}
	ch, err := on.channel(ctx, wire.Handler{Returned: p.returned, Confirmed: p.confirmed, Blocked: p.setBlocked, Ended: p.end})
	if err != nil {
		return nil, err
	}
	if err := ch.Call(ctx, func(ch *amqp.Channel) error { return ch.Confirm(false) }); err != nil {
		_ = ch.Close(ctx)
		return nil, err
	}
	p.channel = ch
	return p, nil
}

func (p *publisher) publish(m publication, properties []byte) error {
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	switch {
	case p.sink.broken != nil:
		return p.sink.broken
	case p.ended != nil:
		return p.ended
	case p.released:
		return wire.ErrClosed
	}
	exchange, key := m.published()
	err := p.channel.Publish(&wire.Publication{Exchange: exchange, Key: key, Mandatory: m.mandatory, Properties: properties, Body: m.body})
	if err == nil {
		m.properties = maphash.Bytes(seed, properties)
		p.push(m)
		p.bytes += len(m.body)
	}
	return err
}

// push adds to pending, which it moves back to the start of its array once it has reached the end.
func (p *publisher) push(m publication) {
	if n := len(p.pending); n == cap(p.pending) {
		if len(p.space) <= n+n/4 {
			p.space = make([]publication, n+n/2+1)
		}
		copy(p.space, p.pending)
		clear(p.space[n:])
		p.pending = p.space[:n]
	}
	p.pending = append(p.pending, m)
}

// returned marks a message that reached no queue; its confirmation follows. A return
// has no tag, so it is known by its content. Messages with the same content are routed
// alike, and marking them all can at worst repeat one, if a binding appears between them.
func (p *publisher) returned(c wire.Content) {
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	properties := maphash.String(seed, c.Properties)
	for _, exact := range [...]bool{true, false} { // a broker may add headers of its own
		found := false
		for i := range p.pending {
			m := &p.pending[i]
			exchange, key := m.published()
			if (m.properties == properties || !exact) && m.awaited() && key == c.Key && exchange == c.Exchange && bytes.Equal(m.body, c.Body) {
				m.returned, found = true, true
			}
		}
		if found {
			return
		}
	}
}

func (p *publisher) confirmed(tag uint64, multiple, stored bool) {
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	if tag <= p.lastConfirmed || tag-p.lastConfirmed > uint64(len(p.pending)) {
		return
	}
	p.lastStored = time.Now()
	covered := p.pending[:tag-p.lastConfirmed]
	if !multiple {
		covered = covered[len(covered)-1:]
	}
	for i := range covered {
		if m := &covered[i]; m.awaited() {
			m.returned = m.returned && stored // LavinMQ also returns what a full queue refuses
			result := m.outcome(stored)
			if !stored && m.exchange != "" && !m.reply {
				p.sink.noteRefused(m.route, result)
			} else if m.returned && m.via.exchange != "" {
				_ = p.sink.latch.Note(result)
			}
			m.resolve(result)
			p.bytes -= len(m.body)
			*m = publication{}
		}
	}
	for len(p.pending) > 0 && !p.pending[0].awaited() {
		p.pending, p.lastConfirmed = p.pending[1:], p.lastConfirmed+1
	}
	if len(p.pending) == 0 {
		wait.Signal(p.idle)
	}
}

func (m *publication) outcome(stored bool) error {
	switch {
	case m.returned && m.via.exchange != "": // binding it again tells whether the queue is missing
		return connectors.Mark(connectors.ErrUnavailable, "queue %q is no longer bound to exchange %q", m.key, m.via.exchange)
	case m.returned && m.exchange == "":
		return connectors.Mark(connectors.ErrNoQueue, "no queue %q", m.key)
	case m.returned:
		return connectors.Mark(connectors.ErrNoQueue, "no queue is bound to exchange %q for the routing key %q", m.exchange, m.key)
	case stored:
		return nil
	case m.exchange == "":
		return connectors.Mark(connectors.ErrFull, "queue %q refused the message: it is full or unavailable", m.key)
	default:
		return connectors.Mark(connectors.ErrPartial, "a queue bound to exchange %q refused the message: it is full or unavailable, and any other subscriber has a copy", m.exchange)
	}
}

func (p *publisher) end(cause error) {
	p.sink.mu.Lock()
	awaited := slices.DeleteFunc(p.pending, func(m publication) bool { return !m.awaited() })
	p.ended = classifyClose(cause, awaited)
	if errors.Is(p.ended, connectors.ErrAwaitsLimit) {
		_ = p.sink.latch.Note(p.ended)
	}
	for _, m := range awaited {
		if connectors.InDoubt(p.ended) {
			p.sink.system.inDoubt.add(m.route)
		}
		p.sink.fail(m.slot, p.ended)
	}
	p.pending, p.space, p.bytes = nil, nil, 0
	p.sink.mu.Unlock()
	wait.Signal(p.idle)
	if !errors.Is(cause, wire.ErrClosed) {
		p.setBlocked("")
	}
}

func (p *publisher) setBlocked(reason string) {
	p.sink.mu.Lock()
	released := p.released
	p.sink.mu.Unlock()
	if !released {
		p.sink.setBlocked(reason)
	}
}

// closeOnceCounted closes an idle channel in the background, and reports false if there is no reason to wait.
// Every two minutes RabbitMQ discards the uncollected statistics of closed channels, and verify needs them.
func (p *publisher) closeOnceCounted() bool {
	system := p.sink.system
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	left := 2*statsLag - time.Since(p.lastStored)
	if left <= 0 || len(p.pending) > 0 || p.ended != nil || system.settings.ManagementURL == "" || system.channelLimit.reached() {
		return false
	}
	p.released = true
	time.AfterFunc(left, func() { _ = p.channel.Close(system.alive) })
	return true
}

// classifyClose gives a class to the end of a channel, if its cause applies to every message in flight.
func classifyClose(cause error, awaited []publication) error {
	if len(awaited) == 0 || slices.ContainsFunc(awaited, func(m publication) bool { return m.exchange != awaited[0].exchange }) {
		return cause
	}
	switch code := refusal(cause); {
	case code != amqp.PreconditionFailed && slices.ContainsFunc(awaited, func(m publication) bool { return m.via.exchange != "" }):
		return cause // a keyed exchange has gone, and the queue may have stored what came before
	case code == amqp.NotFound, code == amqp.AccessRefused:
		return classify(cause)
	case code != amqp.PreconditionFailed || len(awaited) > 1:
		return cause
	case isLowOnDisk(cause):
		return classify(cause)
	case strings.Contains(cause.Error(), "user_id"):
		return connectors.Mark(connectors.ErrDenied, "%w: trust_user needs a login with the impersonator tag", cause)
	case strings.Contains(cause.Error(), "message size"):
		return connectors.HoldTooLarge(awaited[0].waits, connectors.Mark(connectors.ErrTooLarge, "%w", cause))
	default:
		return rejected("%w", cause)
	}
}
