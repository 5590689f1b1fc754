package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

// A stand-in's holding queue keeps its oldest messages where no delivery limit applies.
// It is created on first use and never deleted, since a quorum queue cannot be deleted
// on condition that it is empty.

const (
	// holdingPrefetch never changes. No more than this are ever requeued, so each reader
	// gets them all in one step, and their order cannot change.
	holdingPrefetch = 64

	moveMessages = 256
	moveBytes    = 1 << 20
	moveTimeout  = 30 * time.Second
	moveRoomWait = 10 * time.Second

	// A held message has its own body. Its properties ride in a header, so that the broker
	// does not act again on its user, expiration, priority or CC.
	heldVersion        = 1
	headerHeld         = message.HeaderPrefix + "Held"
	headerHeldAt       = headerHeld + "-At" // Unix milliseconds, from which its expiration counts
	headerHeldExchange = headerHeld + "-Exchange"
	headerHeldKey      = headerHeld + "-Routing-Key"
)

func (s *system) holdingQueue(queue string) string {
	return s.settings.LegalName(s.env.Bridge + ".holding." + queue)
}

func (a *arrival) wrap() *message.Message {
	return &message.Message{Properties: message.Properties{Persistent: true}, Body: a.Body, Headers: message.Fields{
		{Name: headerHeld, Value: message.Int32(heldVersion)},
		{Name: headerHeldAt, Value: message.Int64(a.at.UnixMilli())},
		{Name: headerHeldExchange, Value: message.String(a.Exchange)},
		{Name: headerHeldKey, Value: message.String(a.Key)},
		{Name: headerProperties, Value: message.Bytes([]byte(a.Properties))},
	}}
}

// unwrap leaves a message that someone else sent to the holding queue as it is.
func (a *arrival) unwrap() error {
	var n native
	_ = n.parse(a.Properties) // wrap writes nothing that cannot be read
	version, held := n.headers.Get(headerHeld)
	if !held {
		return nil
	}
	if version.Int() != heldVersion {
		return connectors.Mark(connectors.ErrUnreadable, "its holding queue has a message of version %s, from a later release of the bridge", version.Text())
	}
	at, _ := n.headers.Get(headerHeldAt)
	properties, _ := n.headers.Get(headerProperties)
	a.at, a.Properties, a.Redelivered = time.UnixMilli(at.Int()), string(properties.Bytes()), true
	a.Exchange, a.Key = n.headers.Text(headerHeldExchange), n.headers.Text(headerHeldKey)
	return nil
}

// lookUpHolding takes a holding queue that the login may not look at to be missing.
func (s *system) lookUpHolding(ctx context.Context, queue string) (state amqp.Queue, exists bool, err error) {
	state, err = s.lookUp(ctx, s.holdingQueue(queue))
	if errors.Is(err, connectors.ErrNoQueue) || refusal(err) == amqp.AccessRefused {
		return state, false, nil
	}
	return state, err == nil, err
}

// countHolding adds a stand-in's holding queue to the counts of the stand-in itself.
func (s *system) countHolding(ctx context.Context, a *address, info *connectors.QueueInfo) error {
	var emptied, reading bool
	s.standIn(a.Queue).each(func(src *source) { emptied, reading = src.current == src.main, src.holding != nil })
	if emptied || a.use != connectors.UseStandIn || s.isListedWithoutHolding(ctx, a.Queue) {
		return nil
	}
	state, exists, err := s.lookUpHolding(ctx, a.Queue)
	if exists && isBlank(state) && !reading {
		state, err = s.observe(ctx, a.Queue, state.Name, holdingPrefetch)
	}
	if errors.Is(err, errSlowCount) || exists && isBlank(state) && reading {
		return connectors.Mark(connectors.ErrUnavailable, "the holding queue of %q has no leader, or is slow to answer", a.Queue)
	}
	if state.Consumers > 0 && !reading {
		info.Unsettled = connectors.Unknown
	}
	info.Ready += int64(state.Messages)
	return err
}

// openHolding starts to read the holding queue, if there is one.
func (s *source) openHolding(ctx context.Context) error {
	_, exists, err := s.system.lookUpHolding(ctx, s.address.Queue)
	if !exists {
		return err
	}
	s.standIn.hasHolding.Store(true)
	r := s.newReader(s.system.holdingQueue(s.address.Queue))
	r.backlog, err = s.system.checkUnread(ctx, r.queue, quorum, holdingPrefetch)
	if err != nil {
		return err
	}
	if err := r.open(ctx); err != nil {
		return err
	}
	if err := r.consume(ctx, holdingPrefetch); err != nil {
		_ = r.close(ctx)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = r
	return nil
}

// drainHolding returns once all that the holding queue had is settled.
func (s *source) drainHolding(ctx context.Context) error {
	r := s.holding
	s.receiveFrom(r)
	for emptyAnswers := 0; ; {
		s.mu.Lock()
		idle, err := len(r.unsettled) == 0, s.err
		drained := idle && emptyAnswers >= 2 // the first answer can overtake a delivery
		if drained {
			s.holding, s.current = nil, nil
		}
		s.mu.Unlock()
		if drained {
			return r.close(ctx)
		} else if err != nil {
			return err
		}

		var due <-chan time.Time
		if idle {
			due = time.After(lookUpAfter)
		}
		select {
		case <-s.changed:
			emptyAnswers = 0
		case <-due:
			if state, _ := r.lookUp(ctx); state.Messages == 0 && state.Consumers > 0 {
				emptyAnswers++
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// holdingHasMore checks again after drainHolding: deliveries that were in transit when the queue looked empty have been requeued.
func (s *system) holdingHasMore(ctx context.Context, queue string) (bool, error) {
	holding := s.holdingQueue(queue)
	dead := s.standIn(holding).deadConsumers()
	state, err := s.awaitUnread(ctx, amqp.Queue{Name: holding, Consumers: dead + 1})
	return state.Messages > 0 || state.Consumers > dead, err
}

// canHold is false on an at-most-once pipe, since a crash during a move repeats messages.
func (s *source) canHold() bool { return !s.options.ConfirmSettle && !s.holdingFailed }

// ensureHolding creates the holding queue if need be. If it cannot, canHold becomes false.
func (s *source) ensureHolding(ctx context.Context, testPolicy bool) {
	if !s.canHold() {
		return
	}
	if err := s.system.createHolding(ctx, s.address.Queue, testPolicy); err != nil {
		s.disableHolding(err)
	}
}

func (s *source) disableHolding(cause error) {
	s.holdingFailed = true
	s.system.env.Log.Warn("redelivered messages cannot be moved to the holding queue, so they are parked if they near their delivery limit",
		"queue", s.address.Queue, "error", cause)
}

// createHolding makes a quorum queue, or a classic one if a policy would limit a quorum queue's deliveries.
// Testing for such a policy takes seconds, so a reader that keeps being cut off passes false for testPolicy.
func (s *system) createHolding(ctx context.Context, queue string, testPolicy bool) error {
	if _, exists, err := s.lookUpHolding(ctx, queue); exists || err != nil {
		return err
	}
	const year = 365 * 24 * time.Hour
	d := declaration{queue: s.holdingQueue(queue), own: true, unlimited: true, arguments: amqp.Table{
		argumentType: quorum, "x-overflow": "reject-publish", "x-consumer-timeout": year.Milliseconds(),
	}}
	if testPolicy && s.policyLimitsDeliveries(ctx, d.queue) {
		d.unlimited, d.arguments[argumentType] = false, classic
		delete(d.arguments, "x-consumer-timeout") // classic queues refuse it from 4.3
	}
	return s.declareDurable(ctx, d)
}

// moveToHolding moves the fetched messages, acking each batch once it is confirmed. What
// cannot be moved goes on waiting.
func (s *source) moveToHolding(ctx context.Context) error {
	r := s.main
	if err := r.stopFetching(ctx); err != nil {
		return err
	}
	if err := r.sortWaiting(ctx); err != nil { // a requeued message may have come while the holding queue was made
		return err
	}
	// The move is finished even after a stop, which would leave a batch in both queues.
	sending, stopSending := context.WithCancelCause(s.system.alive)
	defer stopSending(nil)
	sink := s.system.newSink(func(reason string) {
		if reason != "" {
			stopSending(errors.New(reason))
		}
	})
	defer func() { _ = sink.Close(sending) }()
	for left := r.fetched(); left > 0 && !s.holdingFailed; {
		limited, cancel := context.WithTimeout(ctx, moveRoomWait)
		_ = r.awaitRoom(limited) // after a time-out, the move exceeds the budget
		cancel()
		moved, err := s.moveBatch(sending, sink, min(left, moveMessages))
		if err != nil {
			return err
		}
		left, s.moved = left-moved, s.moved+moved
	}
	return r.channel.Call(ctx, roundTrip)
}

func (s *source) moveBatch(ctx context.Context, sink connectors.Sink, most int) (moved int, err error) {
	r := s.main
	s.mu.Lock()
	taken := r.take(nil, most, moveBytes)
	if len(taken) == 0 {
		taken = r.takeFirst(nil, min(len(r.waiting), 1))
	}
	s.mu.Unlock()
	if err := r.load(taken); err != nil || len(taken) == 0 {
		return 0, cmp.Or(err, wire.ErrClosed)
	}
	to := &address{Queue: s.system.holdingQueue(r.queue)}
	batch := make([]connectors.Outgoing, len(taken))
	for i := range taken {
		batch[i] = connectors.Outgoing{To: to, Message: taken[i].wrap()}
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	stored, err := sendAll(ctx, sink, batch)
	if err != nil {
		s.disableHolding(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range taken {
		r.intake.Budget.Release(taken[i].reserved)
		if i >= stored {
			r.intake.putBack(&taken[i])
		}
	}
	r.waiting = append(taken[stored:], r.waiting...)
	return stored, cmp.Or(s.err, r.settle(stored))
}

// sendAll returns how many messages were stored before the first that was not.
func sendAll(ctx context.Context, sink connectors.Sink, batch []connectors.Outgoing) (stored int, err error) {
	for i, result := range sink.Send(ctx, batch).Wait(ctx) {
		if result != nil {
			return i, result
		}
	}
	return len(batch), nil
}

// restoreHeld returns a holding queue's messages to a queue that is a home again. Only the running bridge does that.
func (s *system) restoreHeld(ctx context.Context, home *address) error {
	isHome := home.use == connectors.UseHome && home.inCatalog && home.hasQueue()
	if !isHome || !s.running.Load() || s.standIn(home.Queue).restored.Load() {
		return nil
	}
	state, exists, err := s.lookUpHolding(ctx, home.Queue)
	if err != nil || state.Consumers > 0 {
		return nil //nolint:nilerr // the home itself may be well, and the next probe looks again
	}
	for more := exists; more; {
		err = s.emptyHolding(ctx, home.Queue)
		if err == nil {
			more, err = s.holdingHasMore(ctx, home.Queue)
		}
		if err != nil {
			return fmt.Errorf("returning the messages of %q to %q: %w", s.holdingQueue(home.Queue), home.Queue, err)
		}
	}
	s.standIn(home.Queue).restored.Store(true)
	return nil
}

func (s *system) emptyHolding(ctx context.Context, queue string) error {
	to := &address{Queue: queue, inCatalog: true}
	src := s.newSource(to, connectors.SourceOptions{})
	defer func() { _ = src.Close(ctx) }()
	if err := src.openHolding(ctx); err != nil || src.holding == nil {
		return err
	}
	sink := s.newSink(nil)
	defer func() { _ = sink.Close(ctx) }()

	drained := errors.New("the holding queue is empty")
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	src.preparing.Go(func() { stop(cmp.Or(src.drainHolding(reading), drained)) })
	for {
		deliveries, err := src.Receive(reading, connectors.Demand{Messages: moveMessages, Bytes: moveBytes})
		if errors.Is(context.Cause(reading), drained) {
			return nil
		} else if err != nil {
			return err
		}
		batch := make([]connectors.Outgoing, len(deliveries))
		for i, d := range deliveries {
			if origin, ok := s.settings.Origin(d.Message); ok {
				origin.SetHeaders(&d.Message.Headers)
			}
			batch[i] = connectors.Outgoing{To: to, Message: d.Message}
		}
		stored, err := sendAll(ctx, sink, batch)
		if err := cmp.Or(src.Settle(ctx, stored), err); err != nil {
			return err
		}
	}
}
