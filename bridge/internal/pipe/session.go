package pipe

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/journal"
	"github.com/qbridge/qbridge/bridge/internal/sent"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	// closeTimeout bounds the wait for a source to take its last settlements.
	closeTimeout = 10 * time.Second

	// recheckInterval is how often a pipe looks again at what it checked when it opened.
	recheckInterval = 10 * time.Second

	// idleRechecks is about how many idle pipes do so in one interval.
	idleRechecks = 2000
)

// session is a pipe's work on one open Source.
//
// While it streams, a reader goroutine takes, converts and sends, and the run's goroutine
// confirms and settles. In every other phase the run's goroutine owns it all.
type session struct {
	*Plan
	pipe *Pipe
	*shutdown

	// Safe for concurrent use.
	owned       func() bool
	source      connectors.Source
	window      *window
	health      *health
	journal     *journal.Writer
	retryQueues *retryQueues // nil unless the pipe reads replies
	background  sync.Mutex   // held by a recheck, which must end before the source closes
	rechecks    int          // the intervals so far, from a random start; guarded by background
	active      atomic.Bool  // it has taken a message since the last recheck
	abortCause  atomic.Pointer[error]

	// Owned by the reader while the session streams.
	converter *convert.Converter
	data      *client.Sender // sends the messages
	sent      *sent.Record   // nil unless some go at most once
	probed    time.Time

	// Owned by the run's goroutine.
	side         *client.Sender // sends dead letters and reports
	parker       deadletter.Parker
	held         []*convert.Transfer // taken and not finished, oldest first
	spilled      spilled
	opened       time.Time
	lastOutage   time.Time // when a caller's system was last found down
	progressed   bool      // it has settled a message
	sourceFailed bool      // the source could not be opened
}

// abort ends the session because the source has failed or the lease is lost. Nothing more is
// settled, and the source takes back the rest. It returns err.
func (s *session) abort(err error) error {
	s.abortCause.CompareAndSwap(nil, &err)
	return err
}

// aborted returns the first error given to abort, or nil.
func (s *session) aborted() error {
	if cause := s.abortCause.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (r *run) newSession() *session {
	s := &session{
		Plan: &r.Plan, pipe: r.Pipe, shutdown: newShutdown(), owned: func() bool { return true },
		window: newWindow(&r.env.Budget, &r.Plan), health: &health{meter: r.meter, blocked: map[*client.System]string{}},
		journal: journal.NewWriter(r.env.Journal, &r.Source, r.From.Timeout),
		parker:  deadletter.Parker{Source: &r.Source, Queue: r.DeadLetters, Log: r.log},
	}
	s.health.onBlocked = s.window.account.setBlocked
	s.window.account.onReserve = func() { r.meter.setAwaitsMemory(true) }
	if r.lease != nil {
		s.owned = r.lease.Held
		go s.drainWhenEnding(r.lease)
	}
	s.data, s.side = s.newSender(s.work, r.Needs.Deduplicate), s.newSender(s.work, false)
	converter, translator := r.env.NewConverter(&r.Source, r.keyPrefix)
	s.converter, s.sent = converter, r.newSentRecord()
	if r.Replies != nil {
		s.retryQueues = &retryQueues{run: r, inUse: map[string]*Pipe{}}
		translator.RetryQueue = s.retryQueues.inUseFor
	}
	return s
}

func (s *session) newSender(ctx context.Context, deduplicate bool) *client.Sender {
	options := connectors.SinkOptions{Pipe: s.pipe.keyPrefix, Window: s.window.ceiling, Deduplicate: deduplicate, Owned: s.owned}
	return client.NewSender(ctx, s.pipe.env.System, options, s.health.noteBlocked)
}

// open takes nothing from the source until the destination looks ready, unless the
// source would lose what nobody takes.
func (s *session) open() error {
	if s.Target != nil && !s.Traits.Volatile {
		if err := s.probe(s.intake); err != nil {
			return err
		}
	}
	options := connectors.SourceOptions{
		ConfirmSettle: s.Needs.AtMostOnce, OnDropped: s.pipe.meter.lostAtSource, OnGap: s.pipe.meter.gap, Budget: s.window.account,
		OnBlocked: func(reason string) { s.health.noteSourceBlocked(s.From, reason) },
	}
	err := s.From.Call(s.intake, func(ctx context.Context) error {
		source, err := s.From.Connector.OpenSource(ctx, s.Address, options)
		if err == nil {
			s.source = source
		}
		return err
	})
	if err != nil {
		s.sourceFailed = true
		return err
	}
	s.opened = time.Now()
	source, mayBeVolatile := s.source.(connectors.VolatileSource)
	s.pipe.foundVolatile.Store(mayBeVolatile && source.IsVolatile())
	if s.mayStartFast() {
		s.window.skipSlowStart()
	}
	s.retryQueues.resume(s.intake)
	if s.Replies != nil {
		go s.pipe.env.forwarders.Renew(s.intake, s.From, s.Replies, s.pipe.env.Returns)
	}
	if _, ok := s.source.(connectors.Rechecker); ok || s.retryQueues != nil {
		s.rechecks = rand.N(idleRechecks)
		time.AfterFunc(wait.Aligned(recheckInterval/2+rand.N(recheckInterval/2)), s.recheck)
	}
	return nil
}

// mayStartFast is false where a refusal is costly: it loses at-most-once messages, and repeats events to other subscribers.
func (s *session) mayStartFast() bool {
	source, ok := s.source.(connectors.Redeliverer)
	return ok && source.RedeliversFreely() && s.Role == convert.RoleStandIn && !s.Needs.AtMostOnce
}

func (s *session) probe(ctx context.Context) error {
	s.probed = time.Now()
	return s.data.Probe(ctx, s.Target)
}

// recheck runs on a timer, so that an idle pipe needs no goroutine for it.
func (s *session) recheck() {
	if s.intake.Err() != nil { // so as not to wait for a slow close, which has the lock
		return
	}
	s.background.Lock()
	defer s.background.Unlock()
	if s.intake.Err() != nil {
		return
	}
	defer time.AfterFunc(wait.Aligned(recheckInterval), s.recheck)
	s.retryQueues.retireEmpty(s.intake)
	if source, ok := s.source.(connectors.Rechecker); ok && s.isDueForRecheck() {
		if err := s.From.Call(s.intake, source.Recheck); connectors.Refused(err) || errors.Is(err, errors.ErrUnsupported) {
			s.drain(err, time.Now().Add(s.pipe.env.DrainTimeout()))
		}
	}
}

// isDueForRecheck spreads the rechecks of idle stand-ins where there are thousands: a second consumer does
// no harm while no message comes. A subscription is always due, since a lost binding makes it look idle.
func (s *session) isDueForRecheck() bool {
	s.rechecks++
	turns := max(s.pipe.env.PipeCount()/idleRechecks, 1)
	return s.active.Swap(false) || s.rechecks%turns == 0 || s.Role != convert.RoleStandIn || s.health.isStalled()
}

func (s *session) drainWhenEnding(lease Lease) {
	select {
	case <-lease.Ending():
		s.drain(errLeaseLost, time.Now().Add(s.pipe.env.DrainTimeout()))
		if !lease.Held() {
			s.cancelWork()
		}
	case <-s.work.Done():
	}
}

// drain lets what is in flight finish until the deadline. A stalled pipe would not finish, so it
// gets only lastAnswerWait, unless its source cannot requeue the messages.
func (s *session) drain(why error, deadline time.Time) {
	const lastAnswerWait = time.Second
	s.begin(why, deadline)
	if s.health.isStalled() && !s.pipe.isVolatile() {
		s.after(lastAnswerWait, s.cancelWork)
	}
}

func (s *session) close() {
	s.health.close()
	s.cancelWork()
	defer s.cancelClosing()
	ctx, cancel := context.WithTimeout(s.closing, closeTimeout)
	defer cancel()
	s.background.Lock()
	defer s.background.Unlock()
	if s.source != nil {
		s.rescue(ctx)
		if err := s.source.Close(ctx); err != nil {
			s.pipe.log.Debug("the source did not close cleanly, so it may repeat messages", "error", err)
		} else {
			s.forgetAlike(ctx)
		}
	}
	s.data.Close(ctx)
	s.side.Close(ctx)
	s.held, s.spilled.bodies = nil, nil
	s.spilled.store.Close()
	s.window.account.close()
	s.pipe.meter.gaveBack()
}

// rescue parks the unsent messages that the source will not deliver again: all that came from a
// volatile source, and those that were settled first.
func (s *session) rescue(ctx context.Context) {
	stranded := convert.Leading(s.held, func(t *convert.Transfer) bool { return t.Settled || s.pipe.isVolatile() })
	if len(stranded) == 0 {
		return
	}
	for _, t := range convert.Filter(stranded, (*convert.Transfer).IsPending) {
		t.Park("the pipe closed before it could send the message, and the source cannot take it back")
	}
	sender := s.newSender(ctx, false)
	defer sender.Close(ctx)
	_ = s.reloadParked() // a message whose body is lost is dropped, not parked
	if err := s.parker.Park(ctx, sender, stranded); err != nil {
		s.pipe.log.Error("messages are lost", "error", err)
	}
	for _, t := range convert.Filter(stranded, func(t *convert.Transfer) bool { return t.NeedsPark }) {
		t.Drop(t.Reason)
	}
	s.pipe.env.Spans.Record(&s.Source, stranded)
	if err := s.journal.Record(ctx, stranded); err != nil {
		s.pipe.log.Warn("the journal lacks the last messages", "error", err)
	}
	s.pipe.meter.settled(stranded, time.Now())
}
