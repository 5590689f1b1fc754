package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

var (
	errSourceClosed = errors.New("the source is closed")
	errBadHeaders   = errors.New("its NATS headers cannot be parsed, so only the body is kept")
)

// unacked is a message that the consumer has delivered and the bridge not yet settled.
type unacked struct {
	reply    string
	sequence uint64
	size     int
}

// streamSource reads a stream through a pull consumer. One goroutine, run, pulls and
// acknowledges, so that neither Receive nor Settle can be stuck on a socket.
type streamSource struct {
	receiver
	system        *system
	link          *link
	from          *address
	stream        *jetstream.StreamInfo
	name          string // the consumer's
	config        jetstream.ConsumerConfig
	created       time.Time // tells the consumer from a later one of its name
	skipBefore    uint64    // earlier messages have crossed already
	application   bool
	alone         bool // no one else may read through the consumer
	confirmSettle bool
	release       func()
	checkpoints   *checkpointer // nil where the stream itself is the position

	origins   origins       // only Receive uses it
	rechecks  int           // only Recheck uses it
	rechecked consumerState // likewise
	joined    atomic.Bool   // an application has begun to read through the consumer

	work    signal
	stopped chan struct{} // closed when run has returned
	closing chan struct{}

	mu        sync.Mutex      // guards all below
	ready     fifo[*nats.Msg] // arrived, and not yet returned by Receive
	held      fifo[unacked]   // first those that Receive has returned, then those in ready
	heldBytes int64
	settled   []unacked // not yet acknowledged
	delivered uint64    // the consumer's count at the last delivery
	highest   uint64    // the highest sequence so far
	demand    connectors.Demand
	puller
	memory

	leftOver int // messages that an earlier reader left, which come in no order
	lastAck  []unacked
}

func (src *streamSource) start(ctx context.Context, other readerKind) error {
	c, err := src.takeOver(ctx, other)
	if err != nil {
		return err
	}
	src.config, src.created, src.delivered, src.behind = c.Config, c.Created, c.Delivered.Consumer, c.NumPending
	src.skipBefore = src.firstUncrossed(ctx, c)
	src.work, src.stopped, src.closing = newSignal(), make(chan struct{}), make(chan struct{})
	src.arrived, src.decoder = newSignal(), decoder{from: src.from, stored: true}
	src.life, src.fail = context.WithCancelCause(src.link.life)
	err = src.listenOn(ctx, src.link)
	if err == nil && src.leftOver > 0 {
		err = src.fetchLeftOver(ctx, c.Delivered.Stream)
	}
	if err != nil {
		src.fail(err)
		src.stopListening()
		src.prefetch.Close()
		return err
	}
	src.saveCheckpoint(ctx, c)
	go src.run()
	return nil
}

// fetchLeftOver fetches all that an earlier reader left, and puts it in order.
func (src *streamSource) fetchLeftOver(ctx context.Context, through uint64) error {
	for before := -1; ; {
		src.mu.Lock()
		have, reachedNew := len(src.held.items), src.highest > through
		src.mu.Unlock()
		if have >= src.leftOver || have == before || reachedNew {
			break
		}
		before = have
		if err := src.pullNow(ctx, src.leftOver-have); err != nil {
			return err
		}
	}
	c, err := src.link.consumer(ctx, src.stream.Config.Name, src.name)
	if err != nil {
		return err
	}
	src.mu.Lock()
	defer src.mu.Unlock()
	if c == nil || c.NumAckPending > len(src.held.items) {
		return connectors.Mark(connectors.ErrBusy, "consumer %s on stream %s still has messages out", src.name, src.stream.Config.Name)
	}
	src.leftOver = 0
	slices.SortFunc(src.held.items, func(a, b unacked) int { return cmp.Compare(a.sequence, b.sequence) })
	slices.SortFunc(src.ready.items, func(a, b *nats.Msg) int {
		x, _ := parsePosition(a.Reply)
		y, _ := parsePosition(b.Reply)
		return cmp.Compare(x.stream, y.stream)
	})
	return nil
}

// onMessage tells a delivery from a status by its reply subject. The client library
// goes by the Status header, and so never delivers an empty message that has one.
func (src *streamSource) onMessage(m *nats.Msg) {
	src.mu.Lock()
	defer src.mu.Unlock()
	if src.life.Err() != nil {
		return
	}
	p, isDelivery := parsePosition(m.Reply)
	if !isDelivery {
		src.onStatus(m)
		return
	}
	cumulative := src.config.AckPolicy == jetstream.AckAllPolicy
	// A consumer that was reset to its very start may report its count from before.
	follows := p.consumer == src.delivered+1 || p.consumer == 1 && src.highest == 0
	if (src.alone || cumulative) && !follows {
		src.fail(src.errorf("delivery %d followed %d: messages went astray, or to another reader", p.consumer, src.delivered))
		return
	}
	src.delivered, src.behind = p.consumer, p.behind
	src.count(m.Size())
	if p.stream <= src.highest && src.holds(p.stream) {
		return
	}
	src.highest = max(src.highest, p.stream)
	if p.stream < src.skipBefore && len(src.held.items) == 0 {
		src.settled = append(src.settled, unacked{reply: m.Reply})
		src.work.raise()
		return
	}
	src.held.push(unacked{reply: m.Reply, sequence: p.stream, size: m.Size()})
	src.heldBytes += int64(m.Size())
	src.ready.push(m)
	src.admit(m, src.leftOver > 0)
	src.arrived.raise()
}

func (src *streamSource) holds(sequence uint64) bool {
	return slices.ContainsFunc(src.held.items, func(c unacked) bool { return c.sequence == sequence })
}

func (src *streamSource) errorf(format string, args ...any) error {
	return fmt.Errorf("consumer %s on stream %s: %w", src.name, src.stream.Config.Name, fmt.Errorf(format, args...))
}

func (src *streamSource) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	src.mu.Lock()
	if demand.Window != src.demand.Window || demand.WindowBytes != src.demand.WindowBytes || src.demand.Messages == 0 {
		src.demand = demand
		src.work.raise()
	}
	src.mu.Unlock()
	if err := src.awaitRoomForSpilled(ctx); err != nil {
		return nil, err
	}
	var reserved int64
	err := src.take(ctx, func(taken []*nats.Msg) []*nats.Msg {
		src.mu.Lock()
		defer src.mu.Unlock()
		taken = src.ready.popInto(taken, src.withRoom(allowed(src.ready.items, demand)))
		reserved = src.passOn(taken)
		return taken
	})
	if err != nil {
		return nil, err
	}
	defer clear(src.taken)
	loaded, err := src.loadPlaced()
	if err != nil {
		src.fail(err)
		return nil, err
	}
	reserved += loaded
	for _, m := range src.taken {
		d := src.decoder.decode(m.Subject, "", m.Header, m.Data)
		d.Reserved, reserved = reserved, 0 // the pipe adds them up
		p, _ := parsePosition(m.Reply)
		d.Identity = identity(p.stream, int64(p.storedAt))
		d.NearLimit = src.nearLimit(p.deliveries)
		if m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data) {
			d.Fault = errBadHeaders
		}
		if err := src.origins.label(ctx, src.link, src.from, &d); err != nil {
			src.fail(err) // the messages have left ready, and only a new source gets them again
			return nil, err
		}
		src.deliveries = append(src.deliveries, d)
	}
	return src.deliveries, nil
}

// RedeliversFreely is false for a max_deliver that is lifted, since that will be put back.
func (src *streamSource) RedeliversFreely() bool {
	return src.config.MaxDeliver <= 0 && liftedMaxDeliver(&src.config) == 0
}

func (src *streamSource) Settle(ctx context.Context, n int) error {
	if src.life.Err() != nil {
		return context.Cause(src.life)
	}
	toConfirm, err := src.dequeue(n)
	if err != nil || len(toConfirm) == 0 {
		return err
	}
	last := len(toConfirm) - 1
	next := toConfirm[last].sequence + 1
	if src.config.AckPolicy == jetstream.AckAllPolicy {
		toConfirm = toConfirm[last:]
	}
	err = within(ctx, func() error { return src.link.acknowledge(ctx, toConfirm, nil, true) })
	if err == nil && src.alone && src.expires() {
		src.advanceCheckpoint(ctx, next)
	}
	return err
}

// dequeue removes the oldest n messages from held. It returns them if Settle must
// acknowledge them itself, and otherwise leaves that to run.
func (src *streamSource) dequeue(n int) ([]unacked, error) {
	src.mu.Lock()
	defer src.mu.Unlock()
	if received := len(src.held.items) - len(src.ready.items); n > received {
		return nil, fmt.Errorf("cannot settle %d messages of %d", n, received)
	}
	for _, c := range src.held.items[:n] {
		src.heldBytes -= int64(c.size)
	}
	if src.application {
		src.demand.Messages = 0 // pull nothing until the next Receive, which may never come
	}
	src.work.raise()
	if src.confirmSettle {
		return src.held.popInto(nil, n), nil
	}
	src.settled = src.held.popInto(src.settled, n)
	return nil, nil
}

func (src *streamSource) run() {
	defer close(src.stopped)
	limit := src.config.AckWait
	if len(src.config.BackOff) > 0 {
		limit = slices.Min(src.config.BackOff)
	}
	renewal := max(limit/4, 10*time.Millisecond)
	tick := time.NewTimer(wait.Aligned(renewal))
	defer tick.Stop()
	var spare []unacked
	for {
		var err error
		select {
		case <-src.life.Done():
			return
		case <-src.closing:
			return
		case <-src.work:
		case <-tick.C:
			err = src.renew()
			tick.Reset(wait.Aligned(min(renewal, ackWait/4)))
		}
		if err == nil {
			spare, err = src.acknowledgeSettled(spare)
		}
		if err == nil {
			err = src.pull()
		}
		if err != nil {
			src.fail(err)
		}
	}
}

// acknowledgeSettled acks the settled messages. It takes an empty list to replace theirs, and returns theirs for reuse.
func (src *streamSource) acknowledgeSettled(empty []unacked) ([]unacked, error) {
	src.mu.Lock()
	settled := src.settled
	src.settled = empty
	src.mu.Unlock()
	if len(settled) == 0 {
		return settled, nil
	}
	acks := settled
	src.lastAck = append(src.lastAck[:0], settled[len(settled)-1])
	if src.config.AckPolicy == jetstream.AckAllPolicy {
		acks = src.lastAck
	}
	err := src.link.acknowledge(src.life, acks, nil, false)
	clear(settled)
	return settled[:0], err
}

// renew extends the ack wait of the messages that have been held since it last ran, and
// notices if the consumer has gone.
func (src *streamSource) renew() error {
	src.mu.Lock()
	var old []unacked
	for _, c := range src.held.items {
		if c.sequence <= src.renewThrough {
			old = append(old, c)
		}
	}
	src.renewThrough = src.highest
	overdue := src.open != nil && time.Now().After(src.open.overdueAt)
	src.mu.Unlock()
	if overdue {
		src.link.suspect()
		return src.errorf("it does not answer")
	}
	err := src.link.acknowledge(src.life, old, ackProgress, true)
	if errors.Is(err, nats.ErrNoResponders) {
		return src.errorf("it has been deleted, or has no leader")
	}
	return err
}

func (src *streamSource) Close(ctx context.Context) error {
	select {
	case <-src.closing:
		return nil
	default:
		close(src.closing)
	}
	return within(ctx, func() error {
		<-src.stopped
		err := src.finish(ctx)
		src.release()
		if src.link.life.Err() != nil {
			return context.Cause(src.link.life)
		}
		return errors.Join(err, src.link.flush(ctx))
	})
}

// finish confirms what was settled, and makes the rest available again.
func (src *streamSource) finish(ctx context.Context) error {
	healthy := src.life.Err() == nil
	for _, in := range src.inboxes { // withdraw the open request, and take in what it has brought so far
		drain(ctx, src.life, in.sub)
	}
	src.fail(errSourceClosed)
	src.stopListening()
	src.prefetch.Close()
	_, err := src.acknowledgeSettled(nil)
	if err == nil {
		err = src.link.acknowledge(ctx, src.lastAck, nil, true)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		return src.errorf("it has gone before it confirmed the last acknowledgment")
	}
	if err != nil || !healthy {
		return err // the consumer may be another's by now
	}
	stream := src.stream.Config.Name
	if !src.disposable() && len(src.held.items) == 0 && !src.expires() && liftedMaxDeliver(&src.config) == 0 {
		return nil
	}
	c, err := src.link.consumer(ctx, stream, src.name)
	switch {
	case c == nil || !c.Created.Equal(src.created):
		return err
	case src.alone && c.Delivered.Consumer < src.delivered:
		return nil // another reader has taken over, and reset it
	case src.disposable() && !src.joined.Load() && (src.alone || src.isLastReader(ctx)):
		return src.link.deleteConsumer(ctx, stream, src.name)
	}
	src.saveCheckpoint(ctx, c)
	mostDeliveries, err := src.requeue(ctx, c)
	if err != nil || !src.alone {
		return err
	}
	return src.link.restoreMaxDeliver(ctx, c, mostDeliveries)
}

// requeue gives back the held messages, and returns the most deliveries that one has used.
func (src *streamSource) requeue(ctx context.Context, c *jetstream.ConsumerInfo) (mostDeliveries uint64, err error) {
	if c.NumAckPending == 0 || src.alone && !src.joined.Load() && !hasActiveReader(c) && src.reset(ctx, c) != nil {
		return 0, nil
	}
	if src.alone && c.NumAckPending > len(src.held.items) {
		mostDeliveries = math.MaxUint64 // of those that never reached this source, nothing is known
	}
	for _, held := range src.held.items {
		p, _ := parsePosition(held.reply)
		mostDeliveries = max(mostDeliveries, p.deliveries)
	}
	return mostDeliveries, src.link.acknowledge(ctx, src.held.items, ackNak, true)
}

func (src *streamSource) isLastReader(ctx context.Context) bool {
	subject := src.system.presenceSubject(src.link, src.stream.Config.Name, src.name)
	src.system.mu.Lock()
	c := src.system.presences[subject]
	sharedHere := c != nil && c.count > 1
	src.system.mu.Unlock()
	other, err := src.link.findReader(ctx, subject)
	return !sharedHere && err == nil && other == noReader
}
