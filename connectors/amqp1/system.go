package amqp1

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/spill"
)

// system keeps readers and writers apart, so that a broker which stops reading a
// sender's connection still hears settlements.
type system struct {
	bridge           string
	log              *slog.Logger
	readers, writers *pool

	mu        sync.Mutex
	consumers map[string]*soleConsumer // by the queue's Key
}

func (s *system) OpenSource(ctx context.Context, queue connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	from := queue.(*address)
	facts, err := s.readable(ctx, from)
	if err != nil {
		return nil, err
	}
	var sole *soleConsumer
	if facts.known && !options.Application && !from.Shared {
		sole = s.soleConsumer(from)
		if err := sole.admit(facts); err != nil {
			return nil, err
		}
	}
	l, err := s.readers.openReceiver(ctx, from, options.ConfirmSettle)
	if err != nil {
		return nil, err
	}
	opened := newSource(l, from)
	opened.limit, opened.confirm, opened.sole = facts.limit(l.conn.product), options.ConfirmSettle, sole
	opened.bridge, opened.credit.onDemand = s.bridge, options.OnDemand
	if options.Budget != nil {
		opened.inflow = &inflow{Prefetch: spill.Prefetch{Budget: options.Budget, Log: s.log}}
		l.sealed.inflow.Store(opened.inflow)
	}
	return opened, nil
}

// readable looks at a queue before a receiver is attached, which alone can do harm.
func (s *system) readable(ctx context.Context, a *address) (queueFacts, error) {
	facts, err := s.readers.facts(ctx, a)
	if err != nil {
		return facts, describe(err, "reading", a)
	}
	return facts, facts.unreadable(a)
}

func (s *system) soleConsumer(a *address) *soleConsumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.consumers[a.Key()] == nil {
		s.consumers[a.Key()] = &soleConsumer{queue: a}
	}
	return s.consumers[a.Key()]
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return s.newSink(options), nil
}

func (s *system) newSink(options connectors.SinkOptions) *sink {
	return &sink{pool: s.writers, ownPrefix: s.bridge + ".", onBlocked: options.OnBlocked, targets: map[string]*target{}}
}

func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	l, err := negotiate(false, func(options amqp.ReceiverOptions) (*link, error) {
		options.DynamicAddress, options.SourceExpiryPolicy = true, amqp.ExpiryPolicyLinkDetach
		options.SourceCapabilities = []string{"temporary-queue"}
		return s.readers.open(ctx, func(ctx context.Context, l *link) (err error) {
			l.receiver, err = l.session.NewReceiver(ctx, "", &options)
			return err
		})
	})
	switch cause, refused := errors.AsType[*amqp.Error](err); {
	case refused && cause.Condition != amqp.ErrCondUnauthorizedAccess:
		return nil, "", connectors.Mark(errors.ErrUnsupported, "the broker makes no temporary queue: %w", unclassified(err))
	case err != nil:
		return nil, "", fmt.Errorf("making a temporary queue: %w", classify(err, false))
	case l.receiver.Address() == "":
		_ = l.close(ctx) // it is of no use
		return nil, "", connectors.Mark(errors.ErrUnsupported, "the broker makes no temporary queue: it gave no address")
	}
	return newSource(l, &address{Address: l.receiver.Address()}), l.receiver.Address(), nil
}

func (s *system) Close(ctx context.Context) error {
	s.writers.close(ctx)
	s.readers.close(ctx)
	return nil
}
