package amqp1

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// sessionsPerConnection is below RabbitMQ's default limit of 64.
	sessionsPerConnection = 50

	// maxSuspects bounds the memory that callers' reply addresses can take.
	maxSuspects = 1000

	// redialAfter is how long a failure to connect answers for everyone who asks.
	redialAfter = 100 * time.Millisecond
)

var errClosed = errors.New("the system is closed")

// pool shares connections among sessions, and opens more as they fill.
type pool struct {
	settings *settings
	life     context.Context
	end      context.CancelFunc

	mu          sync.Mutex
	connections []*connection
	attempt     *attempt // the latest

	// trials is for the suspects: addresses whose attach has coincided with the end of a connection.
	trials   *pool
	suspects map[string]bool
}

// attempt is one try at connecting, which all who need a connection wait for.
type attempt struct {
	done    chan struct{}
	err     error
	expires time.Time // zero while it lasts
}

func newPool(s *settings) *pool {
	life, end := context.WithCancel(context.Background())
	return &pool{settings: s, life: life, end: end, trials: &pool{settings: s, life: life, end: end}, suspects: map[string]bool{}}
}

func (p *pool) isSuspect(a *address) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.suspects[a.Address]
}

func (p *pool) setSuspect(a *address, suspect bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.suspects) >= maxSuspects {
		clear(p.suspects)
	}
	if suspect {
		p.suspects[a.Address] = true
	} else {
		delete(p.suspects, a.Address)
	}
}

// acquire reserves room for one session, until release.
func (p *pool) acquire(ctx context.Context) (*connection, error) {
	for p.life.Err() == nil {
		c, attempt := p.reserveOrDial()
		if c != nil {
			return c, nil
		}
		select {
		case <-attempt.done:
			if attempt.err != nil {
				return nil, attempt.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errClosed
}

func (p *pool) reserveOrDial() (*connection, *attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connections = slices.DeleteFunc(p.connections, (*connection).ended)
	for _, c := range p.connections {
		if c.sessions < sessionsPerConnection {
			c.sessions++
			return c, nil
		}
	}
	if a := p.attempt; a == nil || !a.expires.IsZero() && time.Now().After(a.expires) {
		p.attempt = &attempt{done: make(chan struct{})}
		go p.dial(p.attempt)
	}
	return nil, p.attempt
}

func (p *pool) dial(a *attempt) {
	defer close(a.done)
	c, err := p.settings.dial(p.life)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil:
	case p.life.Err() != nil:
		c.abort()
		err = errClosed
	case c.ended():
		err = errors.Join(errors.New("the broker closed a new connection"), c.Err())
	default:
		p.connections, p.attempt = append(p.connections, c), nil
		return
	}
	a.err, a.expires = err, time.Now().Add(redialAfter)
}

func (p *pool) release(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.sessions--
}

func (p *pool) close(ctx context.Context) {
	p.end()
	p.mu.Lock()
	connections := p.connections
	p.connections = nil
	p.mu.Unlock()
	for _, c := range connections {
		_ = await(ctx, c.Close) // nothing is left to lose
		c.abort()
	}
	if p.trials != nil {
		p.trials.close(ctx)
	}
}

// await returns when ctx ends even if call has not. The library's calls block while
// the socket does, whatever their context.
func await(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
