package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// A quorum queue redelivers messages in the order in which they were requeued. A reader
// that stops with only some of them fetched therefore leaves the oldest last. Those have
// been requeued more often than the others, so the next reader can fetch all and sort them.
//
// That costs each of them a delivery, so it cannot go on. Once a message has been requeued
// twice, all are moved in order to the holding queue, which has no delivery limit.

const (
	noDeliveryLimit      = -1
	defaultDeliveryLimit = 20 // from RabbitMQ 4.0

	// minProtectedLimit is the lowest delivery limit that leaves a second try at moving a message.
	minProtectedLimit = 2

	// maxStride bounds how many new messages a search for requeued ones fetches as well.
	maxStride = 512

	// fetchTimeout ends a search that gets nothing, as when another consumer has precedence.
	fetchTimeout = 10 * time.Second
	emptyTimeout = time.Second
	lookUpAfter  = 10 * time.Millisecond
)

// deliveryLimit is how often a quorum queue requeues a message. The next time, it discards it.
type deliveryLimit int

func defaultLimitOf(release int) deliveryLimit {
	if release < 4 {
		return noDeliveryLimit
	}
	return defaultDeliveryLimit
}

// assumed is the limit, or the default if none is known: a policy may set one that AMQP does not show.
func (l deliveryLimit) assumed() int {
	if l < 0 {
		return defaultDeliveryLimit
	}
	return int(l)
}

// moveAt is the count at which requeued messages go to the holding queue.
func (l deliveryLimit) moveAt() int { return min(2, max(1, l.assumed()-1)) }

// hurryAt is the count which shows that readers do not live long enough to fetch all
// requeued messages. They are then moved as they come, in whatever order that is.
func (l deliveryLimit) hurryAt() int {
	return max(l.moveAt()+1, min(l.assumed(), defaultDeliveryLimit)/2)
}

// stride is how many messages are fetched before each move, past hurryAt. Each is requeued again if the
// reader dies first, so the number falls to a quarter with each requeue, and is 1 for the last five.
func (l deliveryLimit) stride(requeues int) int {
	const last, mostSteps = 5, 5
	return 1 << (2 * min(max(l.assumed()-requeues-last, 0), mostSteps))
}

// warning is Delivery.NearLimit.
func (l deliveryLimit) warning(requeues int) string {
	if limit := int(l); limit >= 0 && requeues >= limit-max(1, limit/4) {
		return fmt.Sprintf("it has used %d of its %d redeliveries", requeues, limit)
	}
	return ""
}

// requeuesOf reads the count that a quorum queue adds to a redelivery.
func requeuesOf(c *wire.Content) int {
	if !c.Redelivered {
		return 0
	}
	var n native
	_ = n.parse(c.Properties) // a message that cannot be read is parked at once
	count, ok := n.headers.Get(headerAcquiredCount)
	if !ok {
		count, _ = n.headers.Get(headerDeliveryCount)
	}
	if !count.Kind().Signed() {
		return 0
	}
	return int(min(max(count.Int(), 0), math.MaxInt32))
}

// prepare lets Receive take from the holding queue until that is empty, and from the
// source's own queue once no message there needs to be moved.
func (s *source) prepare(ctx context.Context) error {
	for {
		for s.holding != nil {
			if err := s.drainHolding(ctx); err != nil {
				return err
			}
			if err := s.resume(ctx); err != nil {
				return err
			}
		}
		moved, err := s.sortOrMove(ctx)
		if err != nil {
			return err
		}
		if !moved {
			s.receiveFrom(s.main)
			return nil
		}
	}
}

// resume goes back to the holding queue if that has messages again, and else on to the source's own.
func (s *source) resume(ctx context.Context) error {
	release, err := acquire(ctx, s.standIn.opening)
	if err != nil {
		return err
	}
	defer release()
	more, err := s.system.holdingHasMore(ctx, s.address.Queue)
	if err != nil {
		return err
	}
	if more || s.standIn.renewed.Load() {
		s.standIn.renewed.Store(false)
		if err := s.openHolding(ctx); err != nil || s.holding != nil {
			return err
		}
	}
	return s.resumeMain(ctx)
}

func (s *source) resumeMain(ctx context.Context) error {
	s.mu.Lock()
	consuming, holds := s.main.consumer.prefetch > 0, len(s.main.waiting) > 0
	s.main.backlog = 0
	s.mu.Unlock()
	if consuming {
		return nil
	}
	if !holds { // else the queue still counts the cancelled consumer
		if err := s.checkMain(ctx); err != nil {
			return err
		}
	}
	return s.startMain(ctx)
}

// sortOrMove fetches the requeued messages and puts them in order. It reports whether it
// has moved them. If the holding queue cannot be had they stay, and NearLimit protects them.
func (s *source) sortOrMove(ctx context.Context) (moved bool, err error) {
	r := s.main
	if s.holdingFailed || s.settings.kind != quorum {
		return false, nil
	}
	if err := r.fetch(ctx, func() bool { return len(r.waiting) > 0 }); err != nil {
		return false, err
	}
	requeues := r.mostRequeues()
	limit := s.refreshLimit(ctx, requeues)
	if !s.exclusive() {
		return false, nil
	}

	if requeues >= limit.hurryAt() {
		s.ensureHolding(ctx, false)
	}
	if err := s.fetchRequeued(ctx, limit); err != nil {
		return false, err
	}
	if err := r.sortWaiting(ctx); err != nil {
		return false, err
	}
	requeues = r.mostRequeues()
	if r.fetched() == 0 || requeues < limit.moveAt() {
		return false, nil
	}
	s.ensureHolding(ctx, requeues == limit.moveAt())
	if !s.canHold() {
		return false, nil
	}
	if err := s.moveToHolding(ctx); err != nil {
		return false, err
	}
	if err := s.openHolding(ctx); err != nil || s.holding != nil {
		return true, err
	}
	return true, s.resumeMain(ctx)
}

// fetchRequeued fetches all requeued messages, or only a stride of them once any has reached
// hurryAt or, if they cannot be moved, is near the limit. The stride grows with what this reader has moved already.
func (s *source) fetchRequeued(ctx context.Context, limit deliveryLimit) error {
	r := s.main
	most, seen, hurried := 0, 0, false
	err := r.fetch(ctx, func() bool {
		for ; seen < len(r.waiting); seen++ {
			most = max(most, r.waiting[seen].requeues)
		}
		stride := min(max(limit.stride(most), growthFactor*s.moved), maxStride)
		urgent := most >= limit.hurryAt() && s.canHold() || limit.warning(most) != ""
		hurried = urgent && !r.hasAllRequeued() && (seen >= stride || r.bytes >= growthBytes)
		return hurried || r.hasAllRequeued()
	})
	if hurried && !s.warnedOfOrder {
		s.warnedOfOrder = true
		s.system.env.Log.Warn("restarts have used half of a delivery limit, so messages are made safe even if that changes their order",
			"queue", s.address.Queue)
	}
	return err
}

// refreshLimit asks for the queue's policy only when it matters.
func (s *source) refreshLimit(ctx context.Context, requeues int) deliveryLimit {
	if requeues == 0 {
		return s.limit
	}
	limit := s.system.withPolicy(ctx, s.address, s.settings).limit
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	return limit
}

// hasAllRequeued needs source.mu. A quorum queue delivers no new message while it has a requeued one.
func (r *reader) hasAllRequeued() bool {
	return len(r.waiting) == 0 || r.waiting[len(r.waiting)-1].requeues == 0
}

func (r *reader) fetched() int {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	return len(r.waiting)
}

func (r *reader) mostRequeues() (most int) {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	for i := range r.waiting {
		most = max(most, r.waiting[i].requeues)
	}
	return most
}

// sortWaiting puts the oldest first. Nothing may have been taken.
func (r *reader) sortWaiting(ctx context.Context) error {
	oldestFirst := func(a, b arrival) int { return cmp.Compare(b.requeues, a.requeues) }
	r.source.mu.Lock()
	sorted := slices.IsSortedFunc(r.waiting, oldestFirst)
	r.source.mu.Unlock()
	if sorted {
		return nil
	}
	if err := r.groupAcks(ctx); err != nil {
		return err
	}
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	slices.SortStableFunc(r.waiting, oldestFirst)
	byTag := slices.SortedFunc(slices.Values(r.unsettled), func(a, b unsettled) int { return cmp.Compare(a.tag, b.tag) })
	for i := range r.waiting {
		r.unsettled[i] = byTag[r.waiting[i].Tag-byTag[0].tag]
	}
	r.reordered = r.lastTag
	return nil
}

// fetch raises the prefetch until the queue is empty or enough, which is called under source.mu, is true.
func (r *reader) fetch(ctx context.Context, enough func() bool) error {
	s := r.source
	fetched, lastDelivery, emptyAnswers := 0, time.Now(), 0
	for {
		s.mu.Lock()
		done, err := enough(), s.err
		if !done && r.mayResize() {
			room := int(max(growthBytes, r.bytes/growthFactor) / r.meanSize)
			r.fetchMore(max(1, min(growthFactor*r.consumer.prefetch, room, maxStride)))
		}
		if len(r.waiting) > fetched {
			fetched, lastDelivery, emptyAnswers = len(r.waiting), time.Now(), 0
		}
		s.mu.Unlock()

		// An answer can overtake the last deliveries, and messages that were counted can expire.
		idle := time.Since(lastDelivery)
		empty := emptyAnswers >= 2 && (fetched >= r.backlog || idle > fetchTimeout/2)
		if done || err != nil || empty || emptyAnswers != 0 && idle > fetchTimeout {
			return err
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lookUpAfter):
			if r.looksEmpty(ctx, idle) {
				emptyAnswers = max(emptyAnswers, 0) + 1
			} else {
				emptyAnswers = -1
			}
		}
	}
}

// looksEmpty is for a reader that is consuming, and has had no delivery for so long.
func (r *reader) looksEmpty(ctx context.Context, idle time.Duration) bool {
	if r.source.settings.hidden {
		return r.channel.Call(ctx, roundTrip) == nil && idle > emptyTimeout
	}
	state, _ := r.lookUp(ctx) // the channel's end fails the source
	return state.Messages == 0 && state.Consumers > 0
}
