package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/spill"
	"github.com/qbridge/qbridge/internal/wait"
)

var errCancelled = errors.New("RabbitMQ cancelled the consumer: the queue was deleted, its node was lost, or a message was held past the consumer timeout")

// reader takes one queue's messages on a channel of its own, so its delivery tags count
// 1, 2, 3. Its methods that take no context need source.mu.
type reader struct {
	source  *source
	queue   string
	channel *wire.Channel
	backlog int // the ready messages that were counted before it began to consume

	waiting   []arrival   // delivered, and not yet taken
	unsettled []unsettled // delivered and not yet settled, in the order in which they are taken
	bytes     int64       // of the unsettled
	meanSize  int64       // of the unsettled, as of the last delivery; at least 1
	intake    intake

	lastTag   uint64
	reordered uint64   // messages up to this tag are not taken in the order of their tags
	toAck     []uint64 // settled while the consumer is being replaced

	consumer      consumer
	resizing      chan struct{} // non-nil while one consumer replaces another
	resizeAfter   time.Time
	poller        *poller // set in place of a consumer
	closing       bool
	transactional bool
}

type arrival struct {
	wire.Content
	at           time.Time
	size         int
	requeues     int // how often a queue that counts deliveries has taken it back
	redeliveries int // for connectors.Delivery; a held message counts those of its original too
	place        spill.Place
	reserved     int64 // in the budget, once it is taken
}

type unsettled struct {
	tag        uint64
	size       int
	generation int // of the consumer that it went to
}

func (s *source) newReader(queue string) *reader {
	r := &reader{source: s, queue: queue, meanSize: growthBytes, consumer: consumer{owner: s.system.consumerPrefix() + s.system.env.Instance}}
	r.intake.Budget, r.intake.Log = connectors.BudgetOf(s.options), s.system.env.Log
	if s.options.Application {
		r.consumer.owner = "qbridge-receive"
	}
	return r
}

func (r *reader) open(ctx context.Context) (err error) {
	r.channel, err = r.source.system.reading.channel(ctx, wire.Handler{
		Announced: r.announced,
		Delivered: r.delivered,
		Empty:     r.foundEmpty,
		Cancelled: func() { r.source.fail(errCancelled) },
		Ended:     r.ended,
	})
	return err
}

func (r *reader) ended(cause error) {
	s := r.source
	s.mu.Lock()
	if r.closing {
		s.mu.Unlock()
		return
	}
	s.failLocked(cause)
	queue, consumers := r.queue, r.consumersSince(r.oldestConsumer())
	s.mu.Unlock()
	if s.settings.kind == quorum && refusal(cause) == 0 {
		s.system.standIn(queue).connectionLost(cause, consumers)
	}
}

func (r *reader) delivered(content wire.Content) {
	s := r.source
	a := arrival{Content: content, at: time.Now()}
	var err error
	if content.Redelivered {
		a.redeliveries = max(requeuesOf(&content), 1)
	}
	if r != s.main {
		err = a.unwrap()
		a.redeliveries += requeuesOf(&a.Content)
	} else if s.settings.kind == quorum || s.settings.limit > 0 {
		a.requeues = requeuesOf(&content)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	r.intake.place(&a, r.wantsMore())
	if err != nil {
		s.failLocked(err)
	}
	if s.err != nil || r.closing {
		r.intake.Drop(&a.place)
		return
	}
	r.lastTag, r.bytes = a.Tag, r.bytes+int64(a.size)
	r.unsettled = append(r.unsettled, unsettled{a.Tag, a.size, r.consumer.generation})
	r.meanSize = max(1, r.bytes/int64(len(r.unsettled)))
	r.consumer.unacked++
	r.waiting = append(r.waiting, a)
	if len(r.waiting) == 1 {
		wait.Signal(s.receivable)
	}
	if r.poller != nil {
		r.poller.found()
	}
	r.noteChange()
}

// noteChange lets whoever controls the prefetch react to a delivery or a settlement.
func (r *reader) noteChange() {
	if s := r.source; s.current == s.main && r == s.main {
		r.followDemand()
	} else {
		wait.Signal(s.changed)
	}
}

// take appends to an empty slice up to so many messages, stopping at the one that reaches bytes,
// and before one that has no room. The caller must load their bodies.
func (r *reader) take(taken []arrival, messages int, bytes int64) []arrival {
	n := 0
	for ; n < len(r.waiting) && (n == 0 || n < messages && bytes > 0) && r.intake.Claim(&r.waiting[n].place); n++ {
		bytes -= int64(r.waiting[n].size)
	}
	return r.takeFirst(taken, n)
}

func (r *reader) takeFirst(taken []arrival, n int) []arrival {
	if n == len(r.waiting) {
		taken, r.waiting = r.waiting, taken
		return taken
	}
	taken = append(taken, r.waiting[:n]...)
	clear(r.waiting[:n])
	r.waiting = r.waiting[n:]
	return taken
}

// load brings back the bodies of taken messages. It fails the source if it cannot, since they are no longer waiting.
func (r *reader) load(taken []arrival) error {
	for i := range taken {
		if err := r.intake.load(&taken[i]); err != nil {
			r.source.fail(err)
			return fmt.Errorf("reading queue %q: %w", r.queue, err)
		}
	}
	return nil
}

// settle acks the oldest n messages.
func (r *reader) settle(n int) error {
	for _, m := range r.unsettled[:n] {
		r.bytes, r.toAck = r.bytes-int64(m.size), append(r.toAck, m.tag)
	}
	r.unsettled = r.unsettled[n:]
	r.noteChange()
	return r.sendAcks()
}

// sendAcks leaves the acks for later if they would bring messages that must not come now.
func (r *reader) sendAcks() error {
	if r.resizing != nil || r.overfull() {
		return nil
	}
	return r.writeAcks()
}

func (r *reader) writeAcks() error {
	if len(r.toAck) == 0 {
		return nil
	}
	var err error
	for i, tag := range r.toAck {
		if tag > r.consumer.after {
			r.consumer.unacked--
		}
		if tag <= r.reordered || i == len(r.toAck)-1 {
			err = r.channel.Ack(tag, tag > r.reordered)
		}
	}
	r.toAck = r.toAck[:0]
	if r.transactional {
		return r.channel.Commit()
	}
	return err
}

// groupAcks makes each batch of single acks one command to a quorum queue. A channel that
// has more than 32 commands outstanding keeps the rest back, and forgets them when it closes.
func (r *reader) groupAcks(ctx context.Context) error {
	if err := r.channel.Call(ctx, (*amqp.Channel).Tx); err != nil {
		return err
	}
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.transactional = true
	return nil
}

// flush returns once the broker has passed every ack on to the queue, which a lost connection no longer undoes.
func (r *reader) flush(ctx context.Context) error {
	if err := r.awaitAcksSent(ctx); err != nil {
		return err
	}
	err := r.channel.Call(ctx, roundTrip)
	if r != r.source.main && errors.Is(err, wire.ErrClosed) {
		return nil // the holding queue was found empty, which took round trips too
	}
	return err
}

// awaitAcksSent waits for a resize to send the held acks. Sent sooner, they would bring messages that its cancel then requeues.
func (r *reader) awaitAcksSent(ctx context.Context) error {
	for s := r.source; ctx.Err() == nil; {
		s.mu.Lock()
		if len(r.toAck) > 0 && r.mayResize() {
			r.resize(r.consumer.prefetch)
		}
		held, resizing, err := len(r.toAck) > 0, r.resizing != nil, s.err
		s.mu.Unlock()
		switch {
		case !held || err != nil:
			return err
		case resizing:
			r.awaitResize(ctx)
		default:
			wait.Sleep(ctx, resizeRetry) // the queue has no leader
		}
	}
	return ctx.Err()
}

// roundTrip returns once the channel has finished with every earlier method. A quorum
// queue answers basic.consume and basic.cancel before it has acted on them.
func roundTrip(ch *amqp.Channel) error { return ch.Qos(1, 0, false) }

// lookUp counts no consumers on a quorum queue whose leader is missing or slow.
func (r *reader) lookUp(ctx context.Context) (amqp.Queue, error) {
	var state amqp.Queue
	if err := r.channel.Call(ctx, declarePassive(r.queue, &state)); err != nil {
		return amqp.Queue{}, classify(err)
	}
	return state, nil
}

// close closes the channel with its consumer still on it, which requeues messages in order.
func (r *reader) close(ctx context.Context) error {
	if r.channel == nil {
		return nil
	}
	r.source.mu.Lock()
	r.closing = true
	r.intake.dropAll(r.waiting)
	r.waiting = nil
	r.source.mu.Unlock()
	r.awaitResize(ctx)
	_ = r.sendHeldAcks() // the close reports a channel that has ended
	defer r.intake.Close()
	return r.channel.Close(ctx)
}

// sendHeldAcks is for acks that can wait no longer for a resize.
func (r *reader) sendHeldAcks() error {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	return r.writeAcks()
}
