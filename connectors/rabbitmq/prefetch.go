package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
)

// RabbitMQ limits a consumer only by a count, fixed when it starts. So a source begins
// with one message, learns their size, and follows its demand by replacing the consumer.
//
// A quorum queue requeues, out of order, what is on its way to a cancelled consumer.
// One is therefore replaced only while it is full, with acks held back.
//
// If a node dies, a quorum queue requeues nothing that a cancelled consumer there holds. From
// RabbitMQ 4 the new consumer therefore takes the old one's tag, and with it the messages.

const (
	// A quorum queue's prefetch grows by at most this factor at a time, or up to these bytes. On a slow
	// link a consumer never fills its prefetch, so that stays within what a short-lived process can read.
	growthFactor = 4
	growthBytes  = 256 << 10

	resizeRetry = 250 * time.Millisecond
	wakeAfter   = 100 * time.Millisecond
)

type consumer struct {
	owner      string
	generation int
	prefetch   int    // 0 while there is no consumer
	after      uint64 // the last tag that went to its predecessors
	unacked    int
}

// consumerPrefix begins the tag of every consumer that this bridge's pipes have.
func (s *system) consumerPrefix() string { return "qbridge:" + s.env.Bridge + ":" }

// tag sorts by age, the order in which a quorum queue requeues its consumers' messages.
func (c consumer) tag() string {
	return fmt.Sprintf("%s:%08d", clip.Text(c.owner, maxShort-16), c.generation)
}

func (c consumer) start(ch *amqp.Channel, queue string) error {
	if err := ch.Qos(c.prefetch, 0, false); err != nil {
		return err
	}
	return c.subscribe(ch, queue)
}

func (c consumer) subscribe(ch *amqp.Channel, queue string) error {
	// A stream refuses this priority, the default. It would otherwise skip all that it holds.
	_, err := ch.Consume(queue, c.tag(), false, false, false, false, amqp.Table{"x-priority": 0})
	return err
}

// resumesConsumer reports whether a new consumer inherits the old one's messages, which then count toward its prefetch.
func (r *reader) resumesConsumer() bool {
	return r.source.settings.kind == quorum && r.channel.Conn().Release() >= 4
}

// overfull reports whether a resumed consumer holds more than its prefetch. Each ack would
// still bring another message, so acks are sent only while it is cancelled.
func (r *reader) overfull() bool {
	return r.consumer.prefetch > 0 && r.consumer.unacked > r.consumer.prefetch && r.resumesConsumer()
}

// nextConsumer makes later deliveries count as those of a new consumer. It keeps the tag only if there are messages
// to inherit. Otherwise the queue has forgotten the old consumer and numbers deliveries from 0 again, so that an ack
// which the broker repeats after a change of leader would settle messages that nobody has confirmed.
func (r *reader) nextConsumer(prefetch int) (old, next consumer) {
	old = r.consumer
	if old.unacked > 0 && r.resumesConsumer() {
		r.consumer.prefetch = prefetch
		return old, r.consumer
	}
	r.consumer = consumer{owner: old.owner, generation: old.generation + 1, prefetch: prefetch, after: r.lastTag}
	return old, r.consumer
}

// consume starts a consumer on a reader that has none.
func (r *reader) consume(ctx context.Context, prefetch int) error {
	r.source.mu.Lock()
	_, next := r.nextConsumer(prefetch)
	r.source.mu.Unlock()
	err := r.channel.Call(ctx, func(ch *amqp.Channel) error { return next.start(ch, r.queue) })
	if refusal(err) == amqp.AccessRefused && strings.Contains(err.Error(), "in exclusive use") {
		return connectors.Mark(connectors.ErrBusy, "queue %q has an exclusive consumer", r.queue)
	}
	return classify(err)
}

// stopFetching cancels the consumer once it is full, so that acks bring no more messages.
// One that has emptied the queue instead stays.
func (r *reader) stopFetching(ctx context.Context) error {
	r.awaitResize(ctx)
	if err := r.fetch(ctx, r.mayResize); err != nil {
		return err
	}
	r.source.mu.Lock()
	full, tag := r.mayResize(), r.consumer.tag()
	if full {
		r.consumer.prefetch = 0
	}
	r.source.mu.Unlock()
	if !full {
		return nil
	}
	return r.channel.Call(ctx, func(ch *amqp.Channel) error { return ch.Cancel(tag, false) })
}

// followDemand lowers the prefetch only when an ack is about to free some.
func (r *reader) followDemand() {
	if r.poller != nil {
		r.poll()
		return
	}
	if !r.mayResize() || r.source.demand.Window == 0 {
		return
	}
	current, keptByOld := r.consumer.prefetch, len(r.unsettled)
	if r.resumesConsumer() {
		keptByOld = 0
	}
	next := nextPrefetch(current, keptByOld, r.wanted())
	if r.source.settings.kind == quorum {
		next = min(next, max(growthFactor*current, int(growthBytes/r.meanSize)))
	}
	if next > current || len(r.toAck) > 0 && (next < current || r.overfull()) {
		r.resize(next)
	}
}

// wanted is how many messages the reader should hold.
func (r *reader) wanted() int {
	demand := r.source.demand
	return int(max(1, min(int64(demand.Window), demand.WindowBytes/r.meanSize, math.MaxUint16)))
}

// nextPrefetch changes only for a clear difference.
func nextPrefetch(current, held, want int) int {
	switch room := want - held; {
	case want*2 < current*3 && want*5 >= current*4:
		return current
	case room*4 >= want*3:
		return room
	default:
		return want
	}
}

func (r *reader) mayResize() bool {
	full := r.consumer.prefetch > 0 && r.consumer.unacked >= r.consumer.prefetch
	return full && r.resizing == nil && r.source.err == nil && !r.closing
}

// fetchMore makes room for so many more messages.
func (r *reader) fetchMore(messages int) {
	if r.resumesConsumer() {
		messages = min(messages+r.consumer.unacked, math.MaxUint16)
	}
	r.resize(messages)
}

func (r *reader) resize(prefetch int) {
	if time.Now().After(r.resizeAfter) {
		r.resizing = make(chan struct{})
		go r.replaceConsumer(prefetch)
	}
}

func (r *reader) awaitResize(ctx context.Context) {
	r.source.mu.Lock()
	resizing := r.resizing
	r.source.mu.Unlock()
	if resizing != nil {
		select {
		case <-resizing:
		case <-ctx.Done():
		}
	}
}

func (r *reader) replaceConsumer(prefetch int) {
	s, ctx := r.source, r.source.system.alive
	hasLeader := r.hasLeader(ctx)
	if hasLeader && r.resumesConsumer() {
		r.resumeConsumer(ctx, prefetch)
	} else if hasLeader {
		s.mu.Lock()
		old, next := r.nextConsumer(prefetch)
		s.mu.Unlock()
		err := r.channel.Call(ctx, func(ch *amqp.Channel) error {
			if err := next.start(ch, r.queue); err != nil { // first, so that the queue is never without a consumer
				return err
			}
			return ch.Cancel(old.tag(), false)
		})
		if err != nil {
			s.fail(err)
		} else if s.settings.kind == classic && r.channel.Conn().Release() == 3 && !s.settings.hidden {
			time.AfterFunc(wakeAfter, func() { r.wakeQueue(ctx, next) })
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if !hasLeader {
		r.resizeAfter = time.Now().Add(resizeRetry)
		time.AfterFunc(resizeRetry, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			r.noteChange()
		})
	}
	defer close(r.resizing)
	r.resizing = nil
	_ = r.sendAcks() // the channel's end fails the source
	r.noteChange()
}

// resumeConsumer waits for no answer while the consumer is cancelled, since a node that died then would keep its messages.
func (r *reader) resumeConsumer(ctx context.Context, prefetch int) {
	s := r.source
	err := r.channel.Call(ctx, func(ch *amqp.Channel) error {
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		s.mu.Lock()
		tag := r.consumer.tag()
		s.mu.Unlock()
		if err := ch.Cancel(tag, true); err != nil {
			return err
		}
		s.mu.Lock()
		err := r.writeAcks()
		_, next := r.nextConsumer(prefetch)
		s.mu.Unlock()
		return cmp.Or(err, next.subscribe(ch, r.queue))
	})
	if err != nil {
		s.fail(err)
	}
}

// hasLeader is for a reader that is consuming. Consuming from a quorum queue that has no
// leader would close the connection, with every other queue's channel.
func (r *reader) hasLeader(ctx context.Context) bool {
	if r.source.settings.kind != quorum || r.source.settings.hidden {
		return true
	}
	state, _ := r.lookUp(ctx) // the channel's end fails the source
	return state.Consumers > 0
}

// wakeQueue wakes a classic queue with a single active consumer. RabbitMQ 3.10 promotes the
// next consumer, but gives it nothing until another one comes or a message is published.
func (r *reader) wakeQueue(ctx context.Context, c consumer) {
	r.source.mu.Lock()
	silent := r.lastTag == c.after && r.source.err == nil && !r.closing
	r.source.mu.Unlock()
	if !silent {
		return
	}
	if state, _ := r.lookUp(ctx); state.Messages == 0 {
		return
	}
	c.owner += ":nudge"
	_ = r.channel.Call(ctx, func(ch *amqp.Channel) error { // the channel's end fails the source
		return cmp.Or(c.start(ch, r.queue), ch.Cancel(c.tag(), false))
	})
}

// oldestConsumer is the generation of the oldest consumer that the broker may still count.
// A quorum queue counts a cancelled one until its messages are acked.
func (r *reader) oldestConsumer() int {
	oldest := r.consumer.generation
	switch {
	case r.consumer.prefetch == 0:
		oldest++
	case r.resizing != nil && !r.resumesConsumer():
		oldest--
	}
	if r.source.settings.kind == quorum {
		for _, m := range r.unsettled {
			oldest = min(oldest, m.generation)
		}
	}
	return oldest
}

func (r *reader) consumersSince(generation int) int { return r.consumer.generation - generation + 1 }
