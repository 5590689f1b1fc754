package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
)

// RabbitMQ limits a consumer only by a count, fixed when it starts. So a source begins
// with one message, learns their size, and follows its demand by replacing the consumer.
//
// A quorum queue takes back, out of order, what is on its way to a cancelled consumer.
// One is therefore replaced only while it is full, with acknowledgements held back.

const nudgeAfter = 100 * time.Millisecond

type consumer struct {
	owner      string
	generation int
	prefetch   int
	after      uint64 // the last tag that went to its predecessors
}

// consumerPrefix begins the tag of every consumer that this bridge's pipes have.
func (s *system) consumerPrefix() string { return "qbridge:" + s.env.Bridge + ":" }

// tag sorts by age, the order in which a quorum queue takes messages back from consumers.
func (c consumer) tag() string {
	return fmt.Sprintf("%s:%08d", clip.Text(c.owner, maxShort-16), c.generation)
}

func (c consumer) start(ch *amqp.Channel, queue string) error {
	if err := ch.Qos(c.prefetch, 0, false); err != nil {
		return err
	}
	// A stream refuses this priority, the default. It would otherwise skip all that it holds.
	_, err := ch.Consume(queue, c.tag(), false, false, false, false, amqp.Table{"x-priority": 0})
	return err
}

// resizeIfDue needs s.mu.
func (s *source) resizeIfDue() {
	if !s.mayResize() || s.demand.Window == 0 || s.closing {
		return
	}
	if prefetch := nextPrefetch(s.consumer.prefetch, len(s.sizes), s.heldBytes, s.demand); prefetch != s.consumer.prefetch {
		s.resize(prefetch)
	}
}

func (s *source) lastTag() uint64 { return s.settled + uint64(len(s.sizes)) }

func (s *source) mayResize() bool {
	full := s.lastTag()-max(s.acked, s.consumer.after) >= uint64(s.consumer.prefetch)
	return full && s.resizing == nil && s.err == nil
}

func (s *source) resize(prefetch int) {
	old := s.consumer
	s.consumer = consumer{owner: old.owner, generation: old.generation + 1, prefetch: prefetch, after: s.lastTag()}
	s.resizing = make(chan struct{})
	go s.replace(old, s.consumer)
}

// nextPrefetch changes only for a clear difference.
func nextPrefetch(current, held int, heldBytes int64, demand connectors.Demand) int {
	mean := max(1, heldBytes/int64(max(1, held)))
	want := int(max(1, min(int64(demand.Window), demand.WindowBytes/mean, math.MaxUint16)))
	switch room := want - held; {
	case want*2 < current*3 && want*5 >= current*4:
		return current
	case room*4 >= want*3:
		return room
	default:
		return want
	}
}

func (s *source) replace(old, next consumer) {
	err := s.channel.Call(s.system.alive, func(ch *amqp.Channel) error {
		if err := next.start(ch, s.queue); err != nil { // first, since an auto-delete queue goes with its last consumer
			return err
		}
		return ch.Cancel(old.tag(), false)
	})
	if err != nil {
		s.fail(err)
	}
	time.AfterFunc(nudgeAfter, func() { s.nudge(next) })
	s.mu.Lock()
	defer s.mu.Unlock()
	done := s.resizing
	defer close(done)
	s.resizing = nil
	_ = s.acknowledge() // the channel's end fails the source
	s.resizeIfDue()
}

// nudge wakes a classic queue with a single active consumer. RabbitMQ 3.10 promotes the
// next consumer, but gives it nothing until another one comes or a message is published.
func (s *source) nudge(c consumer) {
	ctx := s.system.alive
	s.mu.Lock()
	silent := s.lastTag() == c.after && s.err == nil
	s.mu.Unlock()
	if !silent || !s.hasBacklog(ctx) {
		return
	}
	if kind, _ := s.system.queueType(ctx, s.queue); kind != classic {
		return
	}
	c.owner += ":nudge"
	_ = s.channel.Call(ctx, func(ch *amqp.Channel) error { // the channel's end fails the source
		return cmp.Or(c.start(ch, s.queue), ch.Cancel(c.tag(), false))
	})
}

func (s *source) hasBacklog(ctx context.Context) bool {
	var state amqp.Queue
	err := s.channel.Call(ctx, func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(s.queue, false, false, false, false, nil)
		return err
	})
	return err == nil && state.Messages > 0
}
