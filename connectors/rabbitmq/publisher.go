package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

var seed = maphash.MakeSeed()

// publisher is a channel in confirm mode, and what is in flight on it.
type publisher struct {
	sink    *sink
	pool    *pool
	channel *wire.Channel
	idle    chan struct{} // signalled when flights runs empty

	// Guarded by sink.mu.
	flights []flight // from the oldest that is unconfirmed
	landed  uint64   // the tag before that of flights[0]
	bytes   int
	ended   error
}

type flight struct {
	slot
	route
	body       []byte
	properties uint64 // a hash
	returned   bool
}

func (f *flight) open() bool { return f.receipt != nil }

func openPublisher(ctx context.Context, s *sink, on *pool) (*publisher, error) {
	p := &publisher{sink: s, pool: on, idle: make(chan struct{}, 1)}
	ch, err := on.channel(ctx, wire.Handler{Returned: p.returned, Confirmed: p.confirmed, Blocked: s.setBlocked, Ended: p.end})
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

func (p *publisher) publish(r route, properties, body []byte, at slot) error {
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	switch {
	case p.sink.broken != nil:
		return p.sink.broken
	case p.ended != nil:
		return p.ended
	}
	err := p.channel.Publish(&wire.Publication{Exchange: r.exchange, Key: r.key, Mandatory: r.mandatory, Properties: properties, Body: body})
	if err == nil {
		p.flights = append(p.flights, flight{slot: at, route: r, body: body, properties: maphash.Bytes(seed, properties)})
		p.bytes += len(body)
	}
	return err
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
		for i := range p.flights {
			f := &p.flights[i]
			if (f.properties == properties || !exact) && f.open() && f.key == c.Key && f.exchange == c.Exchange && bytes.Equal(f.body, c.Body) {
				f.returned, found = true, true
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
	if tag <= p.landed || tag-p.landed > uint64(len(p.flights)) {
		return
	}
	covered := p.flights[:tag-p.landed]
	if !multiple {
		covered = covered[len(covered)-1:]
	}
	for i := range covered {
		if f := &covered[i]; f.open() {
			f.resolve(f.outcome(stored))
			p.bytes -= len(f.body)
			*f = flight{}
		}
	}
	for len(p.flights) > 0 && !p.flights[0].open() {
		p.flights, p.landed = p.flights[1:], p.landed+1
	}
	if len(p.flights) == 0 {
		signal(p.idle)
	}
}

func (f *flight) outcome(stored bool) error {
	switch {
	case f.returned && f.exchange == "":
		return connectors.Mark(connectors.ErrNoQueue, "no queue %q", f.key)
	case f.returned:
		return connectors.Mark(connectors.ErrNoQueue, "no queue is bound to exchange %q for the routing key %q", f.exchange, f.key)
	case stored:
		return nil
	case f.broadcast: // each retry would give the other subscribers one more copy
		return rejected("a subscriber to exchange %q is full or unavailable; the others have the event", f.exchange)
	case f.exchange == "":
		return connectors.Mark(connectors.ErrFull, "queue %q refused the message: it is full or unavailable", f.key)
	default:
		return connectors.Mark(connectors.ErrFull, "a queue bound to exchange %q refused the message: it is full or unavailable", f.exchange)
	}
}

func (p *publisher) end(cause error) {
	p.sink.mu.Lock()
	open := slices.DeleteFunc(p.flights, func(f flight) bool { return !f.open() })
	p.ended = blame(cause, open)
	for _, f := range open {
		p.sink.fail(f.slot, p.ended)
	}
	p.flights, p.bytes = nil, 0
	p.sink.mu.Unlock()
	signal(p.idle)
	if !errors.Is(cause, wire.ErrClosed) {
		p.sink.setBlocked("")
	}
}

// blame classes the end of a channel, if it can be pinned on all that was in flight.
func blame(cause error, open []flight) error {
	if len(open) == 0 || slices.ContainsFunc(open, func(f flight) bool { return f.exchange != open[0].exchange }) {
		return cause
	}
	switch code := refusal(cause); {
	case code == amqp.NotFound, code == amqp.AccessRefused:
		return classify(cause)
	case code != amqp.PreconditionFailed || len(open) > 1:
		return cause
	case strings.Contains(cause.Error(), "user_id"):
		return connectors.Mark(connectors.ErrDenied, "%w: trust_user needs a login with the impersonator tag", cause)
	default:
		return rejected("%w", cause)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
