package ibmmq

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wait"
)

// await is wait.Result, for calls of the MQI, none of which can be interrupted.
func await[T any](ctx context.Context, work func() (T, error), abandon func(T)) (T, error) {
	value, err := wait.Result(ctx, work, abandon)
	if err != nil && errors.Is(err, ctx.Err()) {
		err = noAnswer(ctx)
	}
	return value, err
}

func awaitDone(ctx context.Context, work func() error) error {
	_, err := await(ctx, func() (struct{}, error) { return struct{}{}, work() }, nil)
	return err
}

func noAnswer(ctx context.Context) error {
	return fmt.Errorf("gave up waiting for the queue manager: %w", ctx.Err())
}

// dialer connects one caller at a time. Callers that were waiting when an attempt failed get its error.
type dialer struct {
	settings *settings
	turn     chan struct{}
	failure  error
	failedAt time.Time
}

func (d *dialer) connect(ctx context.Context) (*mqi.Conn, error) {
	askedAt := time.Now()
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return nil, noAnswer(ctx)
	}
	if d.failedAt.After(askedAt) {
		return nil, d.failure
	}
	conn, err := await(ctx, d.dial, (*mqi.Conn).Disconnect)
	if err != nil && ctx.Err() == nil {
		d.failure, d.failedAt = err, time.Now()
	}
	return conn, err
}

func (d *dialer) dial() (*mqi.Conn, error) {
	library, err := mqi.Load(string(d.settings.Library))
	if err != nil {
		return nil, connectors.Mark(fs.ErrNotExist, "%w", err)
	}
	target, err := d.settings.target()
	if err != nil {
		return nil, err
	}
	conn, err := library.Connect(target)
	if err != nil {
		return nil, connectError(d.settings.QueueManager, err)
	}
	return conn, nil
}

const (
	poolSize = 8

	// An idle connection is let go, because its open queues cannot be deleted.
	idleLife = 30 * time.Second
)

// pool lends connections for work that leaves no unit of work open, so that any
// number of sinks share a few.
type pool struct {
	dialer
	slots chan struct{}

	mu     sync.Mutex
	idle   []*connection
	closed bool
}

func newPool(s *settings) *pool {
	return &pool{dialer: dialer{settings: s, turn: make(chan struct{}, 1)}, slots: make(chan struct{}, poolSize)}
}

// borrow runs work on a connection. Work may outlive ctx, so it must share nothing
// with the caller but its result.
func borrow[T any](ctx context.Context, p *pool, work func(*connection) (T, error)) (T, error) {
	var none T
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return none, noAnswer(ctx)
	}
	c, err := p.take(ctx)
	if err != nil {
		return none, err
	}
	return await(ctx, func() (T, error) {
		value, err := work(c)
		if !connectors.InDoubt(err) {
			p.give(c)
			return value, err
		}
		c.Disconnect()
		go p.drain() // whatever broke this one has probably broken them all
		return value, err
	}, nil)
}

// query is borrow for work that changes nothing. It tries again if an idle connection
// turns out to have broken.
func query[T any](ctx context.Context, p *pool, work func(*connection) (T, error)) (T, error) {
	for {
		value, err := borrow(ctx, p, func(c *connection) (T, error) {
			value, err := work(c)
			if connectors.InDoubt(err) && c.expiry != nil {
				err = staleError{err}
			}
			return value, err
		})
		if _, stale := errors.AsType[staleError](err); !stale {
			return value, err
		}
	}
}

type staleError struct{ error }

func (p *pool) take(ctx context.Context) (*connection, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		c := p.idle[last]
		p.idle = p.idle[:last]
		p.mu.Unlock()
		return c, nil
	}
	p.mu.Unlock()
	conn, err := p.connect(ctx)
	return &connection{Conn: conn, queues: map[opening]*openQueue{}}, err
}

func (p *pool) give(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		go c.Disconnect()
		return
	case c.expiry == nil:
		c.expiry = time.AfterFunc(idleLife, func() { p.expire(c) })
	default:
		c.expiry.Reset(idleLife)
	}
	p.idle = append(p.idle, c)
}

// expire disconnects c, unless it has been borrowed meanwhile.
func (p *pool) expire(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.idle, c); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		go c.Disconnect()
	}
}

func (p *pool) drain() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, c := range idle {
		c.expiry.Stop()
		c.Disconnect()
	}
}

func (p *pool) close(ctx context.Context) error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	return awaitDone(ctx, func() error {
		p.drain()
		return nil
	})
}

// connection is a pooled connection, which keeps its queues open.
type connection struct {
	*mqi.Conn
	queues map[opening]*openQueue
	expiry *time.Timer // nil until it has been idle
}

type openQueue struct {
	*mqi.Queue
	lastUsed time.Time
}

type opening struct {
	name    mqi.Name
	options mqi.OpenOptions
}

// use calls do with an open queue, which it opens again if its definition has changed.
func (c *connection) use(o opening, do func(*mqi.Queue) error) error {
	const maxOpen = 64 // well below a queue manager's default MAXHANDS
	if q := c.queues[o]; q != nil {
		q.lastUsed = time.Now()
		err := do(q.Queue)
		if reason := mqi.ReasonOf(err); reason != mqi.ObjectChanged && reason != mqi.QueueDeleted {
			return err
		}
		if err := c.forget(o); err != nil {
			return err
		}
	}
	for other := range c.queues {
		if len(c.queues) < maxOpen {
			break
		}
		if err := c.forget(other); err != nil {
			return err
		}
	}
	q, err := c.Open(o.name, o.options)
	if err != nil {
		return err
	}
	c.queues[o] = &openQueue{q, time.Now()}
	return do(q)
}

// closeIdle is for a connection that probes keep from ever being idle itself.
func (c *connection) closeIdle(now time.Time) error {
	for o, q := range c.queues {
		if now.Sub(q.lastUsed) > idleLife {
			if err := c.forget(o); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *connection) forget(o opening) error {
	q := c.queues[o]
	delete(c.queues, o)
	return q.Close()
}

// try opens and closes a queue, to learn whether it can be opened now.
func (c *connection) try(name mqi.Name, options mqi.OpenOptions) error {
	q, err := c.Open(name, options)
	if err != nil {
		return err
	}
	return q.Close()
}
