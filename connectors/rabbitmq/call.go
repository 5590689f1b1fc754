package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

const (
	// maxCalls keeps a thousand starting pipes from opening a channel each at once.
	maxCalls = 32

	// A call that has taken slowCall no longer counts, so that it holds up no others.
	slowCall = 250 * time.Millisecond

	maxIdleChannels = 4
)

// control makes synchronous calls, on a connection that carries no messages. RabbitMQ
// answers some calls by closing the connection, and a resource alarm never blocks this one.
type control struct {
	pool
	slots chan struct{}
	idle  chan *wire.Channel
}

func newControl(s *system) *control {
	return &control{
		pool:  pool{system: s, purpose: "control"},
		slots: make(chan struct{}, maxCalls), idle: make(chan *wire.Channel, maxIdleChannels),
	}
}

// call runs f on a channel that is closed afterwards. f may be run twice.
func (s *system) call(ctx context.Context, f func(*amqp.Channel) error) error {
	return s.control.runIsolated(ctx, func(ch *wire.Channel) error {
		defer func() { _ = ch.Close(ctx) }() // f's outcome is known already
		return ch.Call(ctx, f)
	})
}

// request is call for an f that leaves no state on its channel, which is reused.
func (s *system) request(ctx context.Context, f func(*amqp.Channel) error) error {
	return s.control.runIsolated(ctx, func(ch *wire.Channel) error { return ch.Call(ctx, f) })
}

// runIsolated is run, except that if the broker closes the connection, use is repeated on a
// private one: another call may have been the cause.
func (c *control) runIsolated(ctx context.Context, use func(*wire.Channel) error) error {
	err := c.run(ctx, use)
	if _, closed := errors.AsType[*wire.ConnectionError](err); !closed || refusedAt(err) > 0 {
		return err
	}
	private := newControl(c.system)
	defer private.close(ctx)
	return private.run(ctx, use)
}

// run lends a channel to use, and keeps it for the next call unless use fails or closes it.
func (c *control) run(ctx context.Context, use func(*wire.Channel) error) error {
	slots, limited := c.slots, c.system.channelLimit.reached()
	if limited {
		slots = c.system.channelLimit.turn
	}
	release, err := acquire(ctx, slots)
	if err != nil {
		return err
	}
	defer release()
	ch, err := c.idleChannel(ctx)
	if err != nil {
		return c.system.channelLimit.note(err)
	}
	if !limited {
		defer time.AfterFunc(slowCall, release).Stop()
	}
	err = use(ch)
	c.takeBack(ch, err)
	return classify(err)
}

func (c *control) takeBack(ch *wire.Channel, failure error) {
	if failure == nil && ch.Err() == nil {
		select {
		case c.idle <- ch:
			return
		default:
		}
	}
	go func() { _ = ch.Close(c.system.alive) }() // the broker may still be working on the call
}

// reserve sees that a channel is open for the next call.
func (c *control) reserve(ctx context.Context) error {
	ch, err := c.idleChannel(ctx)
	if err == nil {
		c.takeBack(ch, nil)
	}
	return err
}

func (c *control) idleChannel(ctx context.Context) (*wire.Channel, error) {
	for {
		select {
		case ch := <-c.idle:
			if ch.Err() == nil {
				return ch, nil
			}
		default:
			return c.openChannel(ctx, wire.Handler{}, nil)
		}
	}
}

// acquire takes a slot of a semaphore. It is safe to call release more than once.
func acquire(ctx context.Context, slots chan struct{}) (release func(), err error) {
	select {
	case slots <- struct{}{}:
		return sync.OnceFunc(func() { <-slots }), nil
	case <-ctx.Done():
		return nil, noAnswer(ctx)
	}
}

func noAnswer(ctx context.Context) error {
	return fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
}

// callOnce runs f on a new channel of the given pool.
func callOnce(ctx context.Context, p *pool, handler wire.Handler, f func(*amqp.Channel) error) error {
	ch, err := p.channel(ctx, handler)
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close(ctx) }() // f's outcome is known already
	return classify(ch.Call(ctx, f))
}

// responds reports whether the broker still answers on a connection.
func responds(ctx context.Context, conn *wire.Conn) bool {
	ch, err := conn.Channel(ctx, wire.Handler{})
	if err != nil {
		return errors.Is(err, amqp.ErrChannelMax)
	}
	return ch.Close(ctx) == nil
}

// refusal returns the broker's code for closing a channel, or 0.
func refusal(err error) int {
	if r, ok := errors.AsType[*wire.ChannelError](err); ok {
		return r.Code
	}
	return 0
}

// missingText matches how RabbitMQ and LavinMQ say that something does not exist. Any other
// NOT_FOUND is for a queue that exists, with its messages, but is down.
var missingText = regexp.MustCompile(`^NOT_FOUND - [Nn]o |' (doesn't exists?|not found|not declared)$`)

func classify(err error) error {
	if isLowOnDisk(err) {
		return connectors.Mark(connectors.ErrFull, "%w", err)
	}
	switch refusal(err) {
	case amqp.NotFound:
		if missingText.MatchString(err.Error()) {
			return connectors.Mark(connectors.ErrNoQueue, "%w", err)
		}
		return connectors.Mark(connectors.ErrUnavailable, "%w", err)
	case amqp.AccessRefused:
		return connectors.Mark(connectors.ErrDenied, "%w", err)
	case amqp.ResourceLocked:
		return connectors.Mark(connectors.ErrBusy, "%w", err)
	default:
		return err
	}
}
