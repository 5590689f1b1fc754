package amqp1

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/qbridge/qbridge/internal/wait"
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
	dials       singleflight.Group // all who need a connection wait for one attempt
	failure     error              // of the latest attempt that failed
	failedAt    time.Time

	// trials is for the suspects: addresses whose attach has coincided with the end of a connection.
	trials   *pool
	suspects map[string]bool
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
		c, dialing, err := p.reserveOrDial()
		if dialing == nil {
			return c, err
		}
		select {
		case dialed := <-dialing:
			if dialed.Err != nil {
				return nil, dialed.Err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errClosed
}

func (p *pool) reserveOrDial() (_ *connection, dialing <-chan singleflight.Result, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connections = slices.DeleteFunc(p.connections, (*connection).ended)
	for _, c := range p.connections {
		if c.sessions < sessionsPerConnection {
			c.sessions++
			return c, nil, nil
		}
	}
	if time.Since(p.failedAt) < redialAfter {
		return nil, nil, p.failure
	}
	return nil, p.dials.DoChan("", func() (any, error) { return nil, p.dial() }), nil
}

func (p *pool) dial() error {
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
		p.connections = append(p.connections, c)
		return nil
	}
	p.failure, p.failedAt = err, time.Now()
	return err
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
		_ = wait.Call(ctx, c.Close) // nothing is left to lose
		c.abort()
	}
	if p.trials != nil {
		p.trials.close(ctx)
	}
}
