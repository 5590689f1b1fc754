package pipe

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	// nearLimitWait is how long a message that is near its delivery limit may go unconfirmed.
	nearLimitWait = 2 * time.Second

	// probeSpacing spreads the probes of many idle pipes, to 50 a second in all.
	probeSpacing = 20 * time.Millisecond
)

// errSettleFirst hands a batch from a connector queue to retry, if it has an at-most-once message.
// That must be settled before it is sent, and so only after all messages ahead of it.
var errSettleFirst = connectors.Mark(connectors.ErrBehind, "earlier messages are not settled yet")

// batch is transfers that were sent together, or could not be.
type batch struct {
	transfers []*convert.Transfer
	sent      client.Sent
	sentAt    time.Time
	err       error
	next      chan batch // brings the batch behind this one
}

// flow is what the two goroutines of one streaming phase share.
type flow struct {
	ctx    context.Context // the reader's
	cancel context.CancelFunc
	halted atomic.Bool // something has failed, so what is sent now would overtake
	err    error       // why the reader ended; valid once tail is closed

	// The reader pushes batches at the tail, and the run's goroutine pops them at the head. Each
	// has a channel of its own, since one with room for a whole window would be costly on idle pipes.
	head, tail chan batch
}

func (f *flow) halt() {
	f.halted.Store(true)
	f.cancel()
}

func (f *flow) push(b batch) {
	b.next = make(chan batch, 1)
	f.tail <- b
	f.tail = b.next
}

func (f *flow) hasBatch() bool { return len(f.head) > 0 }

// pop waits for a batch and adds those behind it, up to about limit transfers. It
// returns nil once the reader has ended and no batch is left.
func (f *flow) pop(limit int) (popped []batch) {
	for transfers := 0; transfers == 0 || transfers < limit && f.hasBatch(); {
		b, open := <-f.head
		if !open {
			break
		}
		popped, f.head = append(popped, b), b.next
		transfers += len(b.transfers)
	}
	return popped
}

// stream keeps a window of messages in flight until the first failure, or until the session
// is drained. It leaves in s.held what was taken and not finished, with no receipt open.
func (s *session) stream() (failure error) {
	first := make(chan batch, 1)
	f := &flow{head: first, tail: first}
	f.ctx, f.cancel = context.WithCancel(s.intake)
	defer f.cancel()
	go s.read(f)

	for {
		group := f.pop(s.window.batchSize())
		if group == nil {
			break
		}
		for _, b := range group {
			failure = client.FirstError(failure, s.confirm(b))
			if failure != nil {
				f.halt()
			}
		}
		if failure == nil && !s.settlesLater(f) {
			s.window.resize(len(s.held), time.Now())
			failure = s.finishOldest(true)
			if failure != nil {
				f.halt()
			}
		}
	}
	return cmp.Or(s.aborted(), client.FirstError(failure, f.err))
}

// read takes messages and sends them on, until the flow ends. Every recheckInterval it probes the destination, if the
// pipe is idle, and continues in a new goroutine, so that an idle pipe does not keep the large stack that sending took.
func (s *session) read(f *flow) {
	period, cancel := context.WithTimeout(f.ctx, wait.Aligned(recheckInterval))
	s.forward(period, f)
	cancel()
	if f.ctx.Err() == nil && s.isDueForProbe() {
		if err := s.probe(f.ctx); f.ctx.Err() == nil {
			f.err = err
		}
	}
	if f.ctx.Err() != nil || f.err != nil {
		close(f.tail)
		return
	}
	go s.read(f)
}

func (s *session) isDueForProbe() bool {
	if s.Target == nil || !s.window.isEmpty() {
		return false
	}
	spacing := time.Duration(s.pipe.env.PipeCount()) * probeSpacing
	return time.Since(s.probed) >= spacing || s.pipe.env.System(s.Target.System).Suspect.Load()
}

// forward takes and sends until ctx ends. A stop still sends what was taken.
func (s *session) forward(ctx context.Context, f *flow) {
	for ctx.Err() == nil {
		transfers, err := s.take(ctx)
		if err != nil && ctx.Err() == nil {
			_ = s.abort(err)
			f.halt()
		}
		for len(transfers) > 0 {
			b := batch{transfers: s.window.nextBatch(transfers), sentAt: time.Now(), err: connectors.ErrBehind}
			transfers = transfers[len(b.transfers):]
			if !f.halted.Load() {
				b.sent, b.err = s.send(b.transfers)
			}
			if b.err != nil {
				f.halt()
			}
			f.push(b)
		}
	}
}

// take waits for room and then for messages. It may return some with an error.
func (s *session) take(ctx context.Context) ([]*convert.Transfer, error) {
	demand, err := s.window.awaitRoom(ctx)
	if err != nil {
		return nil, err
	}
	transfers, err := s.receive(ctx, demand, nil)
	if err != nil || s.Policy.Linger <= 0 {
		return transfers, err
	}
	lingering, cancel := context.WithTimeout(s.intake, s.Policy.Linger)
	defer cancel()
	for err == nil && len(transfers) < s.window.batchSize() {
		demand, ok := s.window.room()
		if !ok {
			break
		}
		transfers, err = s.receive(lingering, demand, transfers)
	}
	if lingering.Err() != nil {
		return transfers, nil
	}
	return transfers, err
}

func (s *session) receive(ctx context.Context, demand connectors.Demand, transfers []*convert.Transfer) ([]*convert.Transfer, error) {
	deliveries, err := s.source.Receive(ctx, demand)
	if len(deliveries) == 0 {
		s.window.lastTaken = 0
		if !s.window.account.isAsking() { // any message that it asked for has gone
			s.pipe.meter.setAwaitsMemory(false)
		}
		return transfers, err
	}
	now := time.Now()
	taken := make([]*convert.Transfer, len(deliveries))
	for i, d := range deliveries {
		taken[i] = convert.NewTransfer(d, now)
	}
	clear(deliveries) // or the source would keep the bodies in memory until the next Receive
	s.active.Store(true)
	s.window.take(taken)
	s.pipe.meter.took(taken)
	s.journal.Took(taken)
	if transfers == nil {
		return taken, err
	}
	return append(transfers, taken...), err
}

// convert also makes the last checks before the transfers are sent: that the pipe has the lease, and time left.
func (s *session) convert(transfers []*convert.Transfer) error {
	if err := s.converter.Convert(s.work, transfers, time.Now()); err != nil {
		return err
	}
	if !s.owned() {
		return s.abort(errLeaseLost)
	}
	return s.work.Err()
}

// send converts a batch and starts to send it.
func (s *session) send(transfers []*convert.Transfer) (client.Sent, error) {
	if err := s.convert(transfers); err != nil {
		return nil, err
	}
	if s.Needs.AtMostOnce && slices.ContainsFunc(transfers, goesAtMostOnce) {
		if s.Target == nil {
			return nil, errSettleFirst
		}
		// The only attempt must not be spent on a connection that was lost while idle.
		if err := s.data.ProbeIfCold(s.Target); err != nil {
			return nil, err
		}
		if err := s.settleFirst(transfers); err != nil {
			return nil, err
		}
	}
	return s.sendRecorded(transfers)
}

// confirm waits for the destination's answers to a batch, which decide its outcomes.
func (s *session) confirm(b batch) error {
	if len(s.held) == 0 {
		s.pipe.meter.holdsSince(b.transfers[0].TakenAt)
	}
	s.held = append(s.held, b.transfers...)
	err := client.FirstError(b.sent.Await(s.confirmLimit(b.transfers)), b.err)
	if err == nil && len(b.sent) > 0 {
		s.window.confirmed(len(b.transfers), time.Since(b.sentAt))
	}
	return err
}

// confirmLimit bounds the wait for a batch. With 0, only the sink's watchdog does.
func (s *session) confirmLimit(transfers []*convert.Transfer) time.Duration {
	switch {
	case slices.ContainsFunc(transfers, isNearLimit):
		return nearLimitWait
	case s.retryQueues != nil:
		return s.From.Timeout
	default:
		return 0
	}
}

func isNearLimit(t *convert.Transfer) bool { return t.In.NearLimit != "" }

// settlesLater reports whether confirmed messages should be settled together with the next batch.
// With a journal it waits a moment for that batch, since each page costs a sync to disk.
func (s *session) settlesLater(f *flow) bool {
	const moment = 3 * time.Millisecond
	if s.window.worthSettling(len(s.held)) {
		return false
	}
	if s.journal != nil && !f.hasBatch() {
		time.Sleep(moment)
	}
	return f.hasBatch()
}

// finishOldest settles the longest run of oldest transfers that have an outcome, once their
// dead letters, reports and journal entries are confirmed too. It recycles them only if told
// to: after a failure, a Sink that gave up on them may still be reading them.
func (s *session) finishOldest(recycle bool) error {
	if err := s.aborted(); err != nil {
		return err
	}
	failure := s.verifyUnroutable()
	decided := convert.Leading(s.held, func(t *convert.Transfer) bool { return !t.IsPending() })
	failure = client.FirstError(failure, s.parker.Park(s.work, s.side, decided))
	final := convert.Leading(decided, (*convert.Transfer).IsFinal)
	failure = client.FirstError(failure, s.report(final))
	done := convert.Leading(final, func(t *convert.Transfer) bool { return t.Reported })
	s.pipe.env.Spans.Record(&s.Source, done)
	if err := s.journal.Record(s.settling, done); err != nil || len(done) == 0 {
		return client.FirstError(failure, err)
	}
	if err := s.settle(done); err != nil {
		return err
	}
	s.pipe.meter.settled(done, time.Now())
	s.window.free(done)
	s.progressed = true
	if recycle {
		for _, t := range done {
			t.Recycle()
		}
	}
	s.held = slices.Delete(s.held, 0, len(done))
	return failure
}

// settle is the only place where messages leave their source.
func (s *session) settle(oldest []*convert.Transfer) error {
	unsettled := oldest[len(convert.Leading(oldest, func(t *convert.Transfer) bool { return t.Settled })):]
	if len(unsettled) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.settling, s.From.Timeout)
	defer cancel()
	if err := s.source.Settle(ctx, len(unsettled)); err != nil {
		return s.abort(err)
	}
	for _, t := range unsettled {
		t.Settled = true
	}
	return nil
}
