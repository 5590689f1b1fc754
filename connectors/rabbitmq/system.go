package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// maxErrands keeps a thousand starting pipes from opening a channel each at once.
const maxErrands = 32

type system struct {
	settings *settings
	env      connectors.Env
	alive    context.Context
	stop     context.CancelFunc
	lastNode atomic.Int64

	// RabbitMQ slows or stops a connection that publishes as a whole. So reading has
	// one to itself, and a flood is kept apart from the pipes that send little.
	reading, publishing, flooding pool

	errands  chan struct{}
	rights   rights
	topology topologyCache

	mu      sync.Mutex
	readers map[string][]*source // this process's, by queue
}

var (
	_ connectors.Requester  = (*system)(nil)
	_ connectors.Discoverer = (*system)(nil)
)

func (s *settings) Open(env connectors.Env) connectors.System {
	sys := &system{settings: s, env: env, errands: make(chan struct{}, maxErrands), readers: map[string][]*source{}}
	sys.alive, sys.stop = context.WithCancel(context.Background())
	sys.reading = pool{system: sys, purpose: "reading"}
	sys.publishing = pool{system: sys, purpose: "publishing"}
	sys.flooding = pool{system: sys, purpose: "bulk publishing"}
	return sys
}

func (s *system) Close(ctx context.Context) error {
	s.stop()
	var closing sync.WaitGroup
	for _, p := range []*pool{&s.reading, &s.publishing, &s.flooding} {
		closing.Go(func() { p.close(ctx) })
	}
	closing.Wait()
	return nil
}

// errand runs f on a channel of its own, since any refusal closes the channel.
func (s *system) errand(ctx context.Context, f func(*amqp.Channel) error) error {
	return s.errandOn(ctx, &s.reading, f)
}

func (s *system) errandOn(ctx context.Context, p *pool, f func(*amqp.Channel) error) error {
	select {
	case s.errands <- struct{}{}:
		defer func() { <-s.errands }()
	case <-ctx.Done():
		return fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
	}
	return callOnce(ctx, p, wire.Handler{}, f)
}

func callOnce(ctx context.Context, p *pool, handler wire.Handler, f func(*amqp.Channel) error) error {
	ch, err := p.channel(ctx, handler)
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close(ctx) }() // f's outcome is known already
	return classify(ch.Call(ctx, f))
}

// lookUp counts a queue's ready messages and its consumers.
func (s *system) lookUp(ctx context.Context, queue string) (amqp.Queue, error) {
	var state amqp.Queue
	err := s.errand(ctx, func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
}

func (s *system) lookUpExchange(ctx context.Context, exchange string) error {
	return s.errand(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(exchange, amqp.ExchangeTopic, false, false, false, false, nil)
	})
}

// refusal returns the broker's code for closing a channel, or 0.
func refusal(err error) int {
	var r *wire.ChannelError
	if errors.As(err, &r) {
		return r.Code
	}
	return 0
}

func classify(err error) error {
	switch refusal(err) {
	case amqp.NotFound:
		if !strings.HasPrefix(err.Error(), "NOT_FOUND - no ") {
			// It exists, with its messages, on a node that is down. A refusal to publish there has this class too.
			return connectors.Mark(connectors.ErrFull, "%w", err)
		}
		return connectors.Mark(connectors.ErrNoQueue, "%w", err)
	case amqp.AccessRefused:
		return connectors.Mark(connectors.ErrDenied, "%w", err)
	case amqp.ResourceLocked:
		return connectors.Mark(connectors.ErrBusy, "%w", err)
	default:
		return err
	}
}
