package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/wait"
)

// source reads one queue. On a quorum queue, a goroutine first deals with the messages
// that earlier readers left (see prepare), and chooses the reader that Receive takes from.
type source struct {
	system   *system
	address  *address
	options  connectors.SourceOptions
	settings queueSettings
	standIn  *standIn
	main     *reader

	receivable chan struct{} // wakes Receive
	changed    chan struct{} // wakes prepare

	stopPreparing context.CancelFunc
	preparing     sync.WaitGroup

	// These belong to prepare.
	holdingFailed bool
	warnedOfOrder bool
	moved         int // to the holding queue

	leader leaderWatch // belongs to Recheck

	// These belong to the goroutine that receives.
	converter converter
	taken     []arrival
	batch     []connectors.Delivery

	mu      sync.Mutex // also guards the readers
	holding *reader    // nil unless the holding queue is being read
	current *reader    // nil while nothing may be received
	demand  connectors.Demand
	limit   deliveryLimit
	err     error
}

var _ connectors.Rechecker = (*source)(nil)

func (s *system) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	a, err := queueAt(from)
	if err != nil {
		return nil, err
	}
	if options.OnDemand {
		if src, err := s.openOnDemand(ctx, a.Queue); !errors.Is(err, errNeedsConsumer) {
			return src, err
		}
	}
	src := s.newSource(a, options)
	release, err := acquire(ctx, src.standIn.opening)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := src.checkStillBusy(ctx); err != nil {
		return nil, err
	}
	src.settings, err = s.readableSettings(ctx, a)
	switch {
	case err != nil:
		return nil, err
	case src.settings.kind == stream && options.Application:
		return nil, connectors.Mark(errors.ErrUnsupported, "%q is a RabbitMQ stream, from which no message can be taken: browse shows what it holds", a.Queue)
	case src.settings.kind == stream:
		return s.openStream(ctx, a, connectors.BudgetOf(options))
	}
	if err := src.open(ctx); err != nil {
		_ = src.Close(ctx)
		return nil, err
	}
	return src, nil
}

func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	a := &address{}
	src := s.newSource(a, connectors.SourceOptions{Application: true})
	if err := src.main.open(ctx); err != nil {
		return nil, "", err
	}
	var queue amqp.Queue
	err := classify(src.main.channel.Call(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclare("", false, true, true, false, nil)
		return err
	}))
	if err == nil {
		src.mu.Lock()
		a.Queue, src.main.queue, src.current = queue.Name, queue.Name, src.main
		src.mu.Unlock()
		err = src.main.consume(ctx, 1)
	}
	if err != nil {
		_ = src.Close(ctx)
		return nil, "", err
	}
	return src, a.Queue, nil
}

func (s *system) newSource(a *address, options connectors.SourceOptions) *source {
	src := &source{
		system: s, address: a, options: options, standIn: s.standIn(a.Queue), limit: noDeliveryLimit,
		receivable: make(chan struct{}, 1), changed: make(chan struct{}, 1), stopPreparing: func() {},
	}
	src.main = src.newReader(a.Queue)
	if a.replies {
		src.converter.repliesOf = s.env.Bridge
	}
	return src
}

// open does all that is slow or may fail before it takes a message.
func (s *source) open(ctx context.Context) (err error) {
	s.limit = s.settings.limit
	if err := s.checkMain(ctx); err != nil {
		if errors.Is(err, connectors.ErrBusy) {
			s.standIn.busyKind = s.settings.kind
		}
		return err
	}
	if err := s.main.open(ctx); err != nil {
		return err
	}
	if !s.options.Application { // a classic queue may have replaced a quorum queue that left one
		err = s.openHolding(ctx)
	}
	if err == nil && s.holding == nil {
		err = s.startMain(ctx)
	}
	if err != nil {
		return err
	}

	s.standIn.add(s)
	if s.options.Application || s.settings.kind != quorum && s.holding == nil {
		s.receiveFrom(s.main)
		return nil
	}
	var preparing context.Context
	preparing, s.stopPreparing = context.WithCancel(s.system.alive)
	s.preparing.Go(func() {
		if err := s.prepare(preparing); err != nil && preparing.Err() == nil {
			s.fail(err)
		}
	})
	return nil
}

func (s *source) startMain(ctx context.Context) error {
	if s.settings.autoDelete || s.settings.unknown && !s.options.Application {
		return s.main.startPolling(ctx)
	}
	return s.main.consume(ctx, 1)
}

// exclusive reports whether nobody else may consume the queue.
func (s *source) exclusive() bool { return !s.options.Application && !s.address.Shared }

func (s *source) receiveFrom(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = r
	wait.Signal(s.receivable)
}

func (s *source) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(cause)
}

func (s *source) failLocked(cause error) {
	if s.err == nil {
		s.err = fmt.Errorf("reading queue %q: %w", s.main.queue, cause)
	}
	wait.Signal(s.receivable)
	wait.Signal(s.changed)
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	clear(s.batch)
	for {
		r, limit, roomless, err := s.take(demand)
		switch {
		case err != nil:
			return nil, err
		case len(s.taken) > 0:
			if err := r.load(s.taken); err != nil {
				return nil, err
			}
			return s.convert(limit), nil
		case roomless:
			if err := r.awaitRoom(ctx); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-s.receivable:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// take fills s.taken with what demand allows. It returns the reader, the limit that applies to
// its messages, and whether one is waiting for room.
func (s *source) take(demand connectors.Demand) (r *reader, limit deliveryLimit, roomless bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken, s.demand = s.taken[:0], demand
	r, limit = s.current, noDeliveryLimit
	if s.err != nil || r == nil {
		return r, limit, false, s.err
	}
	if r == s.main {
		limit = s.limit
		r.followDemand()
	}
	s.taken = r.take(s.taken, demand.Messages, demand.Bytes)
	return r, limit, len(r.waiting) > 0, nil
}

// RedeliversFreely goes by the queue's type, since a policy can give any quorum queue a limit.
func (s *source) RedeliversFreely() bool {
	q := s.settings
	return q.kind == classic && q.limit == noDeliveryLimit && s.main.channel.Conn().Release() > 0
}

func (s *source) convert(limit deliveryLimit) []connectors.Delivery {
	s.batch = s.batch[:0]
	for i := range s.taken {
		a := &s.taken[i]
		s.batch = append(s.batch, s.converter.delivery(&a.Content, a.at))
		s.batch[i].Reserved, s.batch[i].Redeliveries = a.reserved, a.redeliveries
		if a.requeues > 0 || limit == 0 {
			s.batch[i].NearLimit = limit.warning(a.requeues)
		}
	}
	clear(s.taken)
	return s.batch
}

func (s *source) Settle(ctx context.Context, n int) error {
	r, err := s.settle(n)
	if err != nil || n == 0 || !s.options.ConfirmSettle {
		return err
	}
	return r.flush(ctx)
}

func (s *source) settle(n int) (*reader, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, received := s.current, 0
	if r != nil {
		received = len(r.unsettled) - len(r.waiting)
	}
	switch {
	case s.err != nil, n == 0:
		return r, s.err
	case n > received:
		return r, fmt.Errorf("cannot settle %d messages of queue %q, with only %d received", n, s.main.queue, received)
	}
	return r, r.settle(n)
}

// checkAcksArrived fails if a quorum queue has no leader, since closing the channel would discard the acks that it buffers
// for the next one. It asks twice: the channel may learn of a new leader, and send the acks, only after the first answer.
func (s *source) checkAcksArrived(ctx context.Context) error {
	s.mu.Lock()
	acked := s.options.ConfirmSettle && s.err == nil && s.main.lastTag > uint64(len(s.main.unsettled))
	s.mu.Unlock()
	for range 2 {
		if acked && !s.main.hasLeader(ctx) {
			return fmt.Errorf("acknowledging messages of queue %q: %w", s.main.queue, errNoLeader)
		}
	}
	return nil
}

func (s *source) Close(ctx context.Context) error {
	s.standIn.remove(s)
	s.stopPreparing()
	prepared := make(chan struct{})
	go func() {
		defer close(prepared)
		s.preparing.Wait()
	}()
	select {
	case <-prepared:
	case <-ctx.Done():
	}

	s.mu.Lock()
	holding := s.holding
	s.current = nil
	s.mu.Unlock()
	err := errors.Join(s.checkAcksArrived(ctx), s.main.close(ctx))
	if holding != nil {
		err = errors.Join(err, holding.close(ctx))
	}
	s.fail(wire.ErrClosed)
	return err
}
