package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// failureMemory is how long a failure to connect answers for later callers too.
const failureMemory = 100 * time.Millisecond

// pool hands out the channels for one purpose. It has one connection, and more
// only when that has no room for another channel.
type pool struct {
	system  *system
	purpose string

	mu      sync.Mutex
	conns   []*wire.Conn
	attempt *attempt
}

// attempt is one try at connecting, whose outcome all who wait for it share.
type attempt struct {
	done     chan struct{}
	conn     *wire.Conn
	err      error
	finished time.Time // guarded by pool.mu
}

func (p *pool) openChannel(ctx context.Context, handler wire.Handler, except []*wire.Conn) (*wire.Channel, error) {
	for {
		conn, err := p.connection(ctx, except)
		if err != nil {
			return nil, err
		}
		ch, err := conn.Channel(ctx, handler)
		if !errors.Is(err, amqp.ErrChannelMax) {
			return ch, err
		}
		except = append(except, conn)
	}
}

func (p *pool) inUse() []*wire.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.conns), func(c *wire.Conn) bool { return !c.InUse() })
}

func (p *pool) connection(ctx context.Context, except []*wire.Conn) (*wire.Conn, error) {
	p.mu.Lock()
	p.conns = slices.DeleteFunc(p.conns, func(c *wire.Conn) bool { return c.Err() != nil })
	for _, conn := range p.conns {
		if !slices.Contains(except, conn) {
			p.mu.Unlock()
			return conn, nil
		}
	}
	a := p.attempt
	if a == nil || !a.finished.IsZero() && (a.err == nil || time.Since(a.finished) > failureMemory) {
		a = &attempt{done: make(chan struct{})}
		p.attempt = a
		go p.connect(a)
	}
	p.mu.Unlock()

	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, fmt.Errorf("connecting to RabbitMQ: %w", context.Cause(ctx))
	}
}

func (p *pool) connect(a *attempt) {
	defer close(a.done)
	conn, err := p.system.dial(p.system.alive, p.purpose)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.conns = append(p.conns, conn)
		if p.system.alive.Err() != nil {
			conn.Abort(wire.ErrClosed)
		}
	}
	a.conn, a.err, a.finished = conn, err, time.Now()
}

func (p *pool) close(ctx context.Context) {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for _, conn := range conns {
		conn.Close(ctx)
	}
}
