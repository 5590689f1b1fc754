package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// source consumes one queue on a channel of its own, so its delivery tags count 1, 2, 3.
type source struct {
	system  *system
	queue   string
	channel *wire.Channel
	wake    chan struct{}

	// These belong to the goroutine that receives.
	converter converter
	taken     []arrival
	batch     []connectors.Delivery

	mu        sync.Mutex
	demand    connectors.Demand
	waiting   []arrival // delivered, and not yet received
	sizes     []int     // of all that is delivered and not yet settled
	heldBytes int64     // their sum
	settled   uint64    // the tag of the last settled message
	acked     uint64    // settled, once the broker is told
	shuffled  []uint64  // the first tags as they are received, if not 1, 2, 3; they are acknowledged together
	consumer  consumer
	resizing  chan struct{} // non-nil while one consumer replaces another
	spill     spill
	err       error

	amidReturned bool // the next message may be one that a quorum queue took back earlier
	restoring    bool // nothing is received until restoreOrder has ended
	closing      bool
}

type arrival struct {
	wire.Content
	at      time.Time
	size    int
	tag     uint64
	returns uint64
	spilled spilled
}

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
	if !options.Application && !a.Shared {
		if err := s.checkUnread(ctx, a.Queue); err != nil {
			return nil, err
		}
	}
	src, err := s.newSource(ctx, options)
	if err != nil {
		return nil, err
	}
	started, err := src.start(ctx, a.Queue)
	if err == nil && !options.Application && !a.Shared {
		src.setRestoring(true)
		go src.restoreOrder(s.alive)
	}
	return started, err
}

// checkUnread looks more than once, since a quorum queue is slow to notice that a consumer has left.
func (s *system) checkUnread(ctx context.Context, queue string) error {
	for pause := 10 * time.Millisecond; ; pause *= 3 {
		state, err := s.lookUp(ctx, queue)
		if err != nil || state.Consumers == 0 {
			return err
		}
		if pause < time.Second/2 {
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
			}
		}
		return connectors.Mark(connectors.ErrBusy, "queue %q has another consumer: stop that, or set shared: true on the address", queue)
	}
}

func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	src, err := s.newSource(ctx, connectors.SourceOptions{Application: true})
	if err != nil {
		return nil, "", err
	}
	var queue amqp.Queue
	err = src.channel.Call(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclare("", false, true, true, false, nil)
		return err
	})
	if err != nil {
		_ = src.channel.Close(ctx)
		return nil, "", classify(err)
	}
	replies, err := src.start(ctx, queue.Name)
	return replies, queue.Name, err
}

func (s *system) newSource(ctx context.Context, options connectors.SourceOptions) (src *source, err error) {
	src = &source{system: s, wake: make(chan struct{}, 1), amidReturned: !options.Application}
	src.consumer = consumer{owner: s.consumerPrefix() + s.env.Instance, prefetch: 1}
	if options.Application {
		src.consumer.owner = "qbridge-receive"
	}
	src.channel, err = s.reading.channel(ctx, wire.Handler{
		Delivered: src.delivered,
		Cancelled: func() { src.fail(errors.New("the queue was deleted, or its node was lost")) },
		Ended:     src.fail,
	})
	return src, err
}

func (s *source) start(ctx context.Context, queue string) (connectors.Source, error) {
	s.mu.Lock()
	s.queue = queue
	s.mu.Unlock()
	first := s.consumer
	err := s.channel.Call(ctx, func(ch *amqp.Channel) error { return first.start(ch, queue) })
	if err == nil {
		s.system.addReader(s)
		return s, nil
	}
	_ = s.channel.Close(ctx)
	switch code := refusal(err); {
	case code == amqp.AccessRefused && strings.Contains(err.Error(), "in exclusive use"):
		return nil, connectors.Mark(connectors.ErrBusy, "queue %q has an exclusive consumer", queue)
	case code == amqp.PreconditionFailed && strings.Contains(err.Error(), "rabbit_stream_queue"):
		return nil, connectors.Mark(errors.ErrUnsupported, "%q is a RabbitMQ stream, and only classic and quorum queues can be read", queue)
	default:
		return nil, classify(err)
	}
}

func (s *system) addReader(src *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers[src.queue] = append(s.readers[src.queue], src)
}

func (s *system) removeReader(src *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest := slices.DeleteFunc(s.readers[src.queue], func(other *source) bool { return other == src })
	if s.readers[src.queue] = rest; len(rest) == 0 {
		delete(s.readers, src.queue)
	}
}

// ownReaders counts this process's live sources on a queue, and the messages they hold, prefetched ones included.
func (s *system) ownReaders(queue string) (sources int, held int64) {
	s.mu.Lock()
	readers := slices.Clone(s.readers[queue])
	s.mu.Unlock()
	for _, src := range readers {
		src.mu.Lock()
		if src.err == nil {
			sources, held = sources+1, held+int64(len(src.sizes))
		}
		src.mu.Unlock()
	}
	return sources, held
}

func (s *source) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = fmt.Errorf("reading queue %q: %w", s.queue, cause)
	}
	signal(s.wake)
}

func (s *source) delivered(content wire.Content) {
	a := arrival{Content: content, at: time.Now(), size: len(content.Body) + len(content.Properties), returns: timesReturned(&content)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.sizes, s.heldBytes = append(s.sizes, a.size), s.heldBytes+int64(a.size)
	a.tag, s.amidReturned = s.lastTag(), a.returns > 0
	if s.closing {
		return
	}
	if len(s.waiting) > 0 && overBudget(s.heldBytes-s.spill.bytes, s.demand) {
		s.spill.put(&a)
	}
	if s.waiting = append(s.waiting, a); len(s.waiting) == 1 {
		signal(s.wake)
	}
	s.resizeIfDue()
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	clear(s.batch)
	for {
		if err := s.take(demand); err != nil {
			return nil, err
		}
		if len(s.taken) > 0 {
			break
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.batch = s.batch[:0]
	for i := range s.taken {
		s.batch = append(s.batch, s.converter.delivery(&s.taken[i].Content, s.taken[i].at))
	}
	clear(s.taken)
	return s.batch, nil
}

// take moves what demand allows from waiting to taken.
func (s *source) take(demand connectors.Demand) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = s.taken[:0]
	if s.err != nil {
		return s.err
	}
	if s.restoring {
		return nil
	}
	s.demand = demand
	s.resizeIfDue()
	n := 0
	for bytes := int64(0); n < len(s.waiting) && (n == 0 || n < demand.Messages && bytes < demand.Bytes); n++ {
		if err := s.spill.restore(&s.waiting[n]); err != nil {
			return fmt.Errorf("reading queue %q: %w", s.queue, err)
		}
		bytes += int64(s.waiting[n].size)
	}
	if n == len(s.waiting) {
		s.taken, s.waiting = s.waiting, s.taken
		return nil
	}
	s.taken = append(s.taken, s.waiting[:n]...)
	clear(s.waiting[:n])
	s.waiting = s.waiting[n:]
	return nil
}

func (s *source) Settle(_ context.Context, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if received := len(s.sizes) - len(s.waiting); n > received {
		return fmt.Errorf("cannot settle %d messages of queue %q, with only %d received", n, s.queue, received)
	}
	for _, size := range s.sizes[:n] {
		s.heldBytes -= int64(size)
	}
	s.sizes, s.settled = s.sizes[n:], s.settled+uint64(n)
	return s.acknowledge()
}

// acknowledge needs s.mu.
func (s *source) acknowledge() error {
	if s.resizing != nil || s.acked == s.settled || s.settled < uint64(len(s.shuffled)) {
		return nil
	}
	s.acked = s.settled
	return s.channel.Ack(s.acked, true)
}

// Close closes the channel with its consumer still on it, which gives messages back in order.
func (s *source) Close(ctx context.Context) error {
	s.system.removeReader(s)
	s.mu.Lock()
	s.closing = true
	for i := range s.waiting {
		s.spill.release(&s.waiting[i])
	}
	s.waiting = nil
	s.mu.Unlock()
	s.gatherReturned(ctx, time.Second)
	s.acknowledgeShuffled()
	err := s.channel.Close(ctx)
	s.fail(wire.ErrClosed)
	return err
}
