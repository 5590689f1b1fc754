package ibmmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

type system struct {
	settings   *settings
	bridge     string
	stateQueue *address
	pool       *pool

	mu       sync.Mutex
	sources  map[*source]bool
	readable map[string]bool // the keys of queues that need no test of the right to get
}

func (s *settings) Open(env connectors.Env) connectors.System {
	return &system{
		settings: s, bridge: env.Bridge, pool: newPool(s),
		stateQueue: s.ownAddress(roleHome, cmp.Or(s.StateQueue, s.LegalName(env.Bridge+".state"))),
		sources:    map[*source]bool{}, readable: map[string]bool{},
	}
}

// OpenSource opens the queue exclusively. That also makes it wait for a dead
// connection's messages, which come back only when that connection's handle goes.
func (s *system) OpenSource(ctx context.Context, queue connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	from := queue.(*address)
	input := mqi.InputExclusive
	if options.Application || from.Shared {
		input = mqi.InputShared
	}
	s.mu.Lock()
	s.readable[from.Key()] = true
	s.mu.Unlock()
	threshold, err := s.tryInput(ctx, from, input)
	if err != nil {
		return nil, err
	}
	opened, err := s.openSource(ctx, from, from.name(), input)
	if err != nil {
		return nil, err
	}
	opened.confirm, opened.threshold, opened.budget = options.ConfirmSettle, threshold, connectors.BudgetOf(options)
	if !options.Application {
		opened.unitLimit = longestUnit
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources[opened] = true
	return opened, nil
}

func (s *system) forget(closed *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sources, closed)
}

// tryInput uses a pooled connection. A stand-in that only a transmission queue
// serves is asked for again and again, which must not cost a new one each time.
// It returns the queue's BOTHRESH, where the login may know that.
func (s *system) tryInput(ctx context.Context, from *address, input mqi.OpenOptions) (threshold int32, err error) {
	found, err := query(ctx, s.pool, func(c *connection) (attributes, error) {
		if err := c.try(from.name(), input); err != nil {
			return unknownAttributes, queueError(from, "+get on it", err)
		}
		found, err := inquire(c.Conn, from)
		if connectors.Refused(err) {
			err = nil
		}
		return found, err
	})
	if errors.Is(err, connectors.ErrNoQueue) && from.role == roleStandIn && from.Traits().Optional {
		err = fmt.Errorf("its messages come only by the transmission queue (%w)", err)
	}
	return found.backoutThreshold, err
}

func (s *system) openSource(ctx context.Context, from *address, name mqi.Name, input mqi.OpenOptions) (*source, error) {
	conn, err := s.pool.connect(ctx)
	if err != nil {
		return nil, err
	}
	committed := make(chan struct{}, 1)
	committed <- struct{}{}
	return await(ctx, func() (*source, error) {
		queue, err := conn.Open(name, input)
		if err != nil {
			conn.Disconnect()
			return nil, queueError(from, "+get on it", err)
		}
		return &source{system: s, from: from, conn: conn, queue: queue, committed: committed, budget: connectors.BudgetOf(connectors.SourceOptions{})}, nil
	}, func(*source) { conn.Disconnect() })
}

// OpenTemporary needs a model that makes temporary queues, as the default one does.
func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	model := s.settings.ownAddress(roleReply, s.settings.ModelQueue)
	opened, err := s.openSource(ctx, model, mqi.Name{Queue: model.Queue, Dynamic: "AMQ.QBRIDGE.*"}, mqi.InputExclusive)
	if err != nil {
		return nil, "", err
	}
	opened.from = s.settings.ownAddress(roleReply, opened.queue.Name)
	return opened, opened.queue.Name, nil
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return &sink{system: s, options: options}, nil
}

func (s *system) Close(ctx context.Context) error { return s.pool.close(ctx) }
