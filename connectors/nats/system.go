package nats

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats/internal/embedded"
)

// connKind says what a connection is for. Backlogs have connections of their own, opened on first
// use, so that a lone message never queues behind another queue's flood.
type connKind uint8

const (
	readConn connKind = iota // and every request to JetStream
	writeConn
	bulkReadConn
	bulkWriteConn
	stateConn
	connKinds
)

var connNames = [connKinds]string{"read", "write", "bulk read", "bulk write", "state"}

var errClosed = errors.New("the system is closed")

type system struct {
	settings *settings
	env      connectors.Env
	life     context.Context
	end      context.CancelFunc

	mu        sync.Mutex
	attempts  [connKinds]*attempt
	presences map[string]*presence // by subject
	backlogs  map[string]*backlog  // of plain sources that have closed, by their addresses' keys
	filling   map[string]*backlog  // of the latest plain source on each address

	bound sync.Map // the names of the streams that this process knows to be bound to an exchange

	serverMu sync.Mutex
	server   *embedded.Server
	listener *embedded.Listener
}

// attempt is one try at connecting, whose outcome all callers share.
type attempt struct {
	done chan struct{}
	link *link
	err  error
	at   time.Time
}

func (a *attempt) stale() bool {
	const failureStands = 100 * time.Millisecond
	select {
	case <-a.done:
		return a.err != nil && time.Since(a.at) > failureStands || a.err == nil && a.link.life.Err() != nil
	default:
		return false
	}
}

func (s *settings) Open(env connectors.Env) connectors.System { return s.OpenJetStream(env) }

func (s *settings) OpenJetStream(env connectors.Env) JetStreamSystem {
	if env.Log == nil {
		env.Log = slog.New(slog.DiscardHandler)
	}
	sys := &system{settings: s, env: env, presences: map[string]*presence{}, backlogs: map[string]*backlog{}, filling: map[string]*backlog{}}
	sys.life, sys.end = context.WithCancel(context.Background())
	if s.Embedded != nil {
		return embeddedSystem{sys}
	}
	return sys
}

// link returns the connection of a kind, making one if there is none.
func (s *system) link(ctx context.Context, kind connKind) (*link, error) {
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return nil, errClosed
	}
	a := s.attempts[kind]
	if a == nil || a.stale() {
		a = &attempt{done: make(chan struct{})}
		s.attempts[kind] = a
		go func() {
			defer close(a.done)
			a.link, a.err = s.connect(kind)
			a.at = time.Now()
		}()
	}
	s.mu.Unlock()
	select {
	case <-a.done:
		return a.link, a.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *system) Close(ctx context.Context) error {
	s.mu.Lock()
	s.end()
	attempts := s.attempts
	for _, b := range s.backlogs {
		b.discard(errClosed)
	}
	s.mu.Unlock()
	return within(ctx, func() error {
		for _, a := range attempts {
			if a != nil {
				<-a.done
				if a.link != nil {
					a.link.close(errClosed)
				}
			}
		}
		return s.closeEmbedded()
	})
}

// within returns when ctx ends, even if work is stuck on a socket.
func within(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// OpenTemporary subscribes to an inbox.
func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, "", err
	}
	inbox := &address{Subject: l.conn.NewInbox(), Core: true, settings: s.settings}
	source, err := s.subscribe(ctx, l, inbox, false, connectors.SourceOptions{Application: true})
	return source, inbox.Subject, err
}
