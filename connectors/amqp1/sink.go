package amqp1

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// maxTargets bounds the idle links of a sink that sends replies to many addresses.
	maxTargets = 100

	// blockedAfter is how long a message may wait for credit before the pipe is told.
	blockedAfter = 2 * time.Second
)

type sink struct {
	pool      *pool
	ownPrefix string // begins the names of the bridge's own queues
	onBlocked func(reason string)
	targets   map[string]*target // by address
	uses      uint64

	// stuck is set once a call has been abandoned while it was writing.
	stuck error
}

// target is one address of a sink.
type target struct {
	address       *address
	link          *link // nil until attached
	lastUsed      uint64
	needsNewLimit bool // a message waits for a higher size limit, which only a new link would tell

	starvedAt time.Time // when a reply last timed out waiting for credit

	awaited     atomic.Int64 // messages whose receipts are open
	unconfirmed atomic.Int64 // messages written to this link that have no outcome
	broken      atomic.Bool  // the link has ended
	rejected    atomic.Bool  // the broker has rejected a message on this link, and may detach for that

	latch connectors.Latch
}

// transfer is one message on its way. If err is nil, its receipt is to be awaited.
type transfer struct {
	target  *target
	link    *link
	pieces  encoded
	waits   bool // if it is too large
	receipt amqp.SendReceipt
	err     error
}

func (s *sink) Probe(ctx context.Context, to connectors.Address) error {
	if s.stuck != nil {
		return s.stuck
	}
	for _, t := range s.targets {
		if t.awaited.Load() == 0 {
			t.latch.Reset()
		}
	}
	// A broker need not detach an idle link whose queue has gone, so ask it again.
	t := s.target(to.(*address))
	if t.link != nil && t.awaited.Load() == 0 && t.usable() && t.link.roundTrip(ctx, t.address) != nil {
		t.detach()
	}
	return s.attach(ctx, t)
}

func (s *sink) target(to *address) *target {
	t := s.targets[to.Address]
	if t == nil {
		s.evict()
		t = &target{address: to}
		s.targets[to.Address] = t
	}
	s.uses++
	t.lastUsed = s.uses
	return t
}

// attach gives the target a link. It replaces one only while nothing is in flight.
func (s *sink) attach(ctx context.Context, t *target) (err error) {
	if t.link != nil && t.awaited.Load() == 0 && !t.usable() {
		t.detach()
	}
	if t.link == nil {
		t.link, err = s.pool.openSender(ctx, t.address)
	}
	return err
}

// usable is false, among other times, once the broker has detached a link for being idle.
func (t *target) usable() bool {
	return !t.needsNewLimit && !t.broken.Load() && !t.rejected.Load() && !t.link.conn.ended() && !detached(t.link.sender)
}

// evict makes room by closing the idle link that was used longest ago.
func (s *sink) evict() {
	if len(s.targets) < maxTargets {
		return
	}
	var oldest *target
	for _, t := range s.targets {
		if t.awaited.Load() == 0 && (oldest == nil || t.lastUsed < oldest.lastUsed) {
			oldest = t
		}
	}
	if oldest != nil {
		oldest.detach()
		delete(s.targets, oldest.address.Address)
	}
}

// detach does not wait: no outcome is open on the link.
func (t *target) detach() {
	if l := t.link; l != nil {
		go func() { _ = l.end() }()
	}
	t.link, t.needsNewLimit = nil, false
	t.broken.Store(false)
	t.rejected.Store(false)
	t.unconfirmed.Store(0)
}

// linkError describes the end of the link. That leaves every unconfirmed message in
// doubt, unless only one message can have caused it.
func (t *transfer) linkError(err error) error {
	if to := t.target; to.broken.Swap(true) || to.rejected.Load() || to.unconfirmed.Load() > 1 {
		err = unclassified(err)
	} else {
		err = classify(err, true)
	}
	return t.fail(err)
}

func (t *transfer) fail(err error) error {
	return t.target.latch.Note(connectors.HoldTooLarge(t.waits, fmt.Errorf("sending to %s: %w", t.target.address, err)))
}

func (s *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	if s.stuck == nil {
		s.stuck = ctx.Err()
	}
	if s.stuck != nil {
		return connectors.Failed(len(batch), s.stuck)
	}
	transfers := make(receipt, len(batch))
	now := time.Now()
	for i, out := range batch {
		transfers[i] = s.prepare(ctx, out, now)
	}
	s.stuck = s.write(ctx, transfers)
	if s.stuck != nil {
		return connectors.Failed(len(batch), s.stuck)
	}
	return transfers
}

func (s *sink) prepare(ctx context.Context, out connectors.Outgoing, now time.Time) transfer {
	t := s.target(out.To.(*address))
	if err := t.latch.Err(); err != nil {
		return transfer{err: err}
	}
	if err := s.attach(ctx, t); err != nil {
		return transfer{err: t.latch.Note(err)}
	}
	d, err := t.link.conn.product.newDraft(out)
	if err != nil {
		return transfer{err: err}
	}
	t.awaited.Add(1)
	d.ReplyTo = s.replyTo(d.ReplyTo, t.link.conn)
	pieces := d.encode(now)
	if limit := t.link.sender.MaxMessageSize(); limit > 0 && uint64(pieces.size()) > limit {
		err = connectors.Mark(connectors.ErrTooLarge, "the message has %d bytes, and %s takes %d at most", pieces.size(), t.address, limit)
		t.needsNewLimit = t.needsNewLimit || out.WaitIfTooLarge
	}
	return transfer{target: t, link: t.link, pieces: pieces, waits: out.WaitIfTooLarge, err: connectors.HoldTooLarge(out.WaitIfTooLarge, err)}
}

// replyTo names the bridge's reply queue in the form that RabbitMQ demands from 4.3. Before
// 4.2 the plain name stays, since a responder on AMQP 0-9-1 would get that form untranslated.
func (s *sink) replyTo(name string, c *connection) string {
	if c.product != rabbitMQ || !strings.HasPrefix(name, s.ownPrefix) || strings.HasPrefix(c.version, "4.0.") || strings.HasPrefix(c.version, "4.1.") {
		return name
	}
	return rabbitQueue(name)
}

// write waits until the broker's credit has let every transfer out. If ctx ends
// first, the transfers are no longer the caller's to touch.
func (s *sink) write(ctx context.Context, transfers []transfer) error {
	progress, done := new(atomic.Int64), make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < len(transfers) && ctx.Err() == nil; i++ {
			transfers[i].write()
			progress.Add(1)
		}
	}()
	tick := time.NewTicker(blockedAfter)
	defer tick.Stop()
	reason := ""
	announce := func(latest string) {
		if s.onBlocked != nil && latest != reason {
			reason = latest
			s.onBlocked(reason)
		}
	}
	defer announce("")
	for last := int64(0); ; {
		select {
		case <-done:
			if progress.Load() < int64(len(transfers)) {
				return ctx.Err()
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("waiting for the broker to take a message: %w", ctx.Err())
		case <-tick.C:
			written := progress.Load()
			if written == last {
				announce("the broker gives no credit to send")
			} else {
				announce("")
			}
			last = written
		}
	}
}

func (t *transfer) write() {
	if t.err != nil {
		if t.target != nil {
			_ = t.target.latch.Note(t.err) // only now, so that it stops none that is ahead of it
		}
		return
	}
	t.err = t.target.latch.Err()
	if t.err == nil && t.target.broken.Load() {
		t.err = t.target.latch.Note(connectors.ErrBehind)
	}
	if t.err != nil {
		return
	}
	if t.target.address.callers {
		t.err = t.sendToCaller()
	} else if err := t.send(context.Background()); err != nil {
		t.err = t.linkError(err)
	}
	t.pieces = encoded{}
}

func (t *transfer) send(ctx context.Context) (err error) {
	t.target.unconfirmed.Add(1)
	t.receipt, err = sendVerbatim(ctx, t.link.sender, t.pieces)
	return err
}

type receipt []transfer

func (r receipt) Wait(ctx context.Context) (results []error) {
	for i := range r {
		if err := r[i].wait(ctx); err != nil {
			if results == nil {
				results = make([]error, len(r))
			}
			results[i] = err
		}
	}
	return results
}

func (t *transfer) wait(ctx context.Context) error {
	if t.target != nil {
		defer t.target.awaited.Add(-1)
	}
	if t.err != nil {
		return t.err
	}
	outcome, err := t.receipt.Wait(ctx)
	if err != nil {
		return t.linkError(err)
	}
	if _, rejected := outcome.(*amqp.StateRejected); rejected {
		t.target.rejected.Store(true)
	}
	t.target.unconfirmed.Add(-1)
	if err := outcomeError(outcome, t.link.conn); err != nil {
		return t.fail(err)
	}
	return nil
}

func (s *sink) Close(ctx context.Context) error {
	var closing sync.WaitGroup
	for _, t := range s.targets {
		if t.link != nil {
			closing.Go(func() { _ = t.link.close(ctx) }) // a receipt has told of any failure
		}
	}
	closing.Wait()
	clear(s.targets)
	return ctx.Err()
}
