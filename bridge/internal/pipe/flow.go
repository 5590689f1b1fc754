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
)

const (
	// nearLimitWait is how long a message that is near its delivery limit may go unconfirmed.
	nearLimitWait = 2 * time.Second

	// probeSpacing spreads the probes of many idle pipes, to 50 a second in all.
	probeSpacing = 20 * time.Millisecond
)

// errSettleFirst sends a connector queue's at-most-once message through retry, which
// settles all before it first.
var errSettleFirst = connectors.Mark(connectors.ErrBehind, "earlier messages are not settled yet")

// flow is what the two goroutines of one streaming phase share.
type flow struct {
	ctx     context.Context // the reader's
	cancel  context.CancelFunc
	halted  atomic.Bool // something has failed, so what is sent now would overtake
	batches *batchQueue
	err     error // why the reader ended; valid once batches is closed
}

func (f *flow) halt() {
	f.halted.Store(true)
	f.cancel()
}

// stream keeps a window of messages in flight until the first failure, or until the session
// is drained. It leaves in s.held what was taken and not finished, with no receipt open.
func (s *session) stream() (failure error) {
	f := &flow{batches: newBatchQueue()}
	f.ctx, f.cancel = context.WithCancel(s.intake)
	defer f.cancel()
	go func() {
		defer f.batches.close()
		f.err = s.read(f)
	}()

	for {
		group := f.batches.pop(s.window.batchSize())
		if group == nil {
			break
		}
		for _, b := range group {
			failure = client.FirstError(failure, s.confirm(b))
			if failure != nil {
				f.halt()
			}
		}
		if failure == nil && !s.settlesLater(f.batches) {
			s.window.resize(len(s.held), time.Now())
			failure = s.finishOldest(true)
			if failure != nil {
				f.halt()
			}
		}
	}
	return cmp.Or(s.aborted(), client.FirstError(failure, f.err))
}

// read takes messages and sends them on, until the flow ends. Between whiles it probes an idle destination.
func (s *session) read(f *flow) error {
	for f.ctx.Err() == nil {
		period, cancel := context.WithTimeout(f.ctx, recheckInterval)
		s.forward(period, f)
		cancel()
		if f.ctx.Err() != nil || !s.isDueForProbe() {
			continue
		}
		if err := s.probe(f.ctx); err != nil && f.ctx.Err() == nil {
			return err
		}
	}
	return nil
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
			f.batches.push(b)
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
		return transfers, err
	}
	now := time.Now()
	taken := make([]*convert.Transfer, len(deliveries))
	for i, d := range deliveries {
		taken[i] = convert.NewTransfer(d, now)
	}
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
	return s.data.Send(transfers)
}

func goesAtMostOnce(t *convert.Transfer) bool { return t.Target.AtMostOnce() }

// settleFirst removes at-most-once messages from the source before they are sent, so that no
// crash can repeat them. They must be the oldest that are not settled.
func (s *session) settleFirst(transfers []*convert.Transfer) error {
	if err := s.journal.Record(s.work, nil); err != nil { // so that a loss shows
		return err
	}
	return s.settle(transfers)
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

// confirmLimit is 0 where a destination may take as long as it shows signs of life.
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

// settlesLater reports whether confirmed messages should wait for the batches behind
// them. A page of the journal costs enough to wait a moment for the next batch.
func (s *session) settlesLater(batches *batchQueue) bool {
	const moment = 3 * time.Millisecond
	if s.window.worthSettling(len(s.held)) {
		return false
	}
	if s.journal != nil && batches.empty() {
		time.Sleep(moment)
	}
	return !batches.empty()
}

// finishOldest settles the longest run of oldest transfers that have an outcome, once their
// dead letters, reports and journal entries are confirmed too.
func (s *session) finishOldest(recycle bool) error {
	if err := s.aborted(); err != nil {
		return err
	}
	failure := s.verifyUnroutable()
	decided := convert.Leading(s.held, func(t *convert.Transfer) bool { return !t.IsPending() })
	failure = client.FirstError(failure, s.parker.Park(s.work, s.side, s.deadLetters(decided)))
	final := convert.Leading(decided, (*convert.Transfer).IsFinal)
	failure = client.FirstError(failure, s.report(final))
	done := convert.Leading(final, func(t *convert.Transfer) bool { return t.Reported })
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
