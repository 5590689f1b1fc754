package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// A queue with x-expires is deleted, with its messages, when it has gone unused for that long. A
// pipe that waits or is paused has no consumer, so the connector touches its queue regularly.

const (
	expirySweep   = 250 * time.Millisecond
	renewEvery    = 15 * time.Second // at least, since a policy may set an expiry that AMQP does not show
	renewTimeout  = 10 * time.Second
	maxRenewals   = 4
	settingsStale = 5 * time.Minute
)

var _ connectors.QueueAllowlister = (*system)(nil)

// renewal says when a queue must next be used.
type renewal struct {
	address  *address
	settings queueSettings
	holding  *queueFacts // as the management API last told them, or nil
	learnt   time.Time
	due      time.Time
}

// Admit names the queues to keep bound and from expiring. It adds the dead-letter queue, which has no consumer either.
func (s *system) Admit(queues []connectors.Address) {
	dead := s.env.Bridge + ".dead"
	queued := []*renewal{{address: deadLetterAddress(cmp.Or(s.settings.DeadLetter, dead), dead)}}
	for _, queue := range queues {
		if a, ok := queue.(*address); ok {
			queued = append(queued, &renewal{address: a})
		}
	}
	s.running.Store(true)
	ctx, cancel := context.WithCancel(s.alive)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopRenewing()
	s.stopRenewing = cancel
	go s.renewUnread(ctx, queued)
}

func (s *system) renewUnread(ctx context.Context, queues []*renewal) {
	for wait.Sleep(ctx, expirySweep) {
		var renewals errgroup.Group
		renewals.SetLimit(maxRenewals)
		for _, queue := range queues {
			if time.Now().Before(queue.due) {
				continue
			}
			s.postponeIfRead(queue)
			if time.Now().After(queue.due) {
				renewals.Go(func() error { return s.renew(ctx, queue) })
			}
		}
		_ = renewals.Wait() // a queue that is missing or down is its pipe's to report
	}
}

// postponeIfRead puts off the renewal of a queue that a pipe is reading.
func (s *system) postponeIfRead(queue *renewal) {
	s.standIn(queue.address.Queue).each(func(src *source) {
		if src.current == src.main && src.main.poller == nil { // a poller stops asking while its window is full
			queue.learnt, queue.due = time.Time{}, time.Now().Add(renewalInterval(src.settings))
		}
	})
}

func renewalInterval(q queueSettings) time.Duration {
	return min(cmp.Or(q.expires/4, renewEvery), renewEvery)
}

func (s *system) renew(ctx context.Context, queue *renewal) error {
	q := s.standIn(queue.address.Queue)
	select {
	case q.opening <- struct{}{}:
		defer func() { <-q.opening }()
	default:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	if time.Since(queue.learnt) > settingsStale {
		if err := s.learn(ctx, queue); err != nil {
			queue.due = time.Now().Add(renewEvery / 5)
			return err
		}
		if queue.settings.kind == quorum {
			_, exists, err := s.lookUpHolding(ctx, queue.address.Queue)
			q.hasHolding.Store(exists || err != nil)
		}
	}
	queue.due = time.Now().Add(renewalInterval(queue.settings))
	return errors.Join(s.renewMain(ctx, queue), s.renewHolding(ctx, queue), s.rebind(ctx, queue.address))
}

// learn keeps what it knew of a policy while the management API fails, and soon asks again.
func (s *system) learn(ctx context.Context, queue *renewal) error {
	settings, err := s.readableSettings(ctx, queue.address)
	if err != nil {
		return err
	}
	queue.learnt = time.Now()
	if facts, ok := s.managedQueue(ctx, queue.address.Queue); ok {
		settings = settings.with(&facts)
	} else if s.settings.ManagementURL != "" {
		queue.learnt = queue.learnt.Add(2*renewEvery - settingsStale)
		if known := queue.settings; known.kind == settings.kind && known.expires > 0 {
			settings.expires, settings.limit = min(known.expires, cmp.Or(settings.expires, known.expires)), known.limit
		}
	}
	queue.settings = settings
	return nil
}

func (s *system) renewMain(ctx context.Context, queue *renewal) error {
	if queue.settings.hidden || queue.settings.kind == quorum && queue.settings.expires == 0 {
		return nil
	}
	if queue.settings.kind == quorum && queue.address.deadLetters != nil {
		return s.renewDeadLetters(ctx, queue)
	}
	state, err := s.lookUp(ctx, queue.address.Queue) // that renews a classic queue
	if err != nil || queue.settings.kind != quorum || state.Consumers > s.standIn(queue.address.Queue).deadConsumers() {
		return err
	}
	return s.renewQuorum(ctx, queue, state.Messages > 0)
}

// renewDeadLetters takes a letter and gives it back, while no scan could miss it. That costs nothing without a delivery limit.
func (s *system) renewDeadLetters(ctx context.Context, queue *renewal) error {
	if queue.settings.limit != noDeliveryLimit {
		return nil
	}
	private := &pool{system: s, purpose: "dead letters"}
	defer private.close(ctx)
	if err := s.lockScan(ctx, private, queue.address.deadLetters.lock); err != nil {
		return err
	}
	g, err := openGetter(ctx, private, queue.address.Queue, 1)
	if err != nil {
		return err
	}
	_, tags, err := g.nextBatch(ctx, 1)
	if err == nil {
		queue.due = time.Now().Add(min(queue.settings.expires/4, settingsStale))
	}
	g.kept = len(tags)
	return cmp.Or(err, g.close(ctx))
}

// renewQuorum consumes for a moment, which is all that a quorum queue counts as use.
// What that delivers goes to the holding queue.
func (s *system) renewQuorum(ctx context.Context, queue *renewal, hasMessages bool) error {
	src := s.newSource(queue.address, connectors.SourceOptions{})
	src.settings = queue.settings
	defer func() { _ = src.Close(ctx) }()
	if hasMessages {
		if err := s.createHolding(ctx, queue.address.Queue, false); err != nil {
			return err
		}
	}
	r := src.main
	if err := src.checkMain(ctx); err != nil {
		return err
	}
	if err := r.open(ctx); err != nil {
		return err
	}
	if err := r.consume(ctx, 1); err != nil {
		return err
	}
	if err := r.fetch(ctx, func() bool { return len(r.waiting) > 0 && r.hasAllRequeued() }); err != nil {
		return err
	}
	if r.fetched() == 0 {
		return nil
	}
	if err := s.createHolding(ctx, queue.address.Queue, false); err != nil { // for a message that has only just come
		return err
	}
	src.standIn.renewed.Store(true)
	src.standIn.hasHolding.Store(true)
	return src.moveToHolding(ctx)
}

// renewHolding is for a policy that gives the holding queue an expiry too. Consuming from it for
// a moment keeps its order, and costs nothing unless the policy also limits deliveries.
func (s *system) renewHolding(ctx context.Context, queue *renewal) error {
	q := s.standIn(queue.address.Queue)
	reading := false
	q.each(func(*source) { reading = true })
	if reading || !q.hasHolding.Load() {
		return nil
	}
	state, exists, err := s.lookUpHolding(ctx, q.queue) // that renews a classic queue
	if !exists {
		q.hasHolding.Store(err != nil)
		return err
	}
	if facts, ok := s.managedQueue(ctx, state.Name); ok {
		queue.holding = &facts
	}
	facts := cmp.Or(queue.holding, &queueFacts{})
	holding := queueSettings{}.with(facts)
	queue.due = time.Now().Add(min(renewalInterval(queue.settings), renewalInterval(holding)))
	if holding.expires == 0 || facts.kind() != quorum || facts.deliveryLimit() != noDeliveryLimit || state.Consumers > 0 {
		return nil
	}
	src := s.newSource(queue.address, connectors.SourceOptions{})
	return errors.Join(src.openHolding(ctx), src.Close(ctx))
}
