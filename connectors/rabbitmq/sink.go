package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// A sink with more than this in flight uses the bulk connection, until it has had less for bulkLinger.
	bulkMessages = 64
	bulkBytes    = 1 << 20
	bulkLinger   = 5 * time.Second

	// safeBody is a size that any broker is taken to accept, unless a queue expects to meet its limit.
	safeBody = 64 << 10

	// closeGrace is how long the broker gets to close a channel that has unconfirmed messages.
	closeGrace = 5 * time.Second
)

// sink publishes on one channel at a time, which it opens on first use.
type sink struct {
	system    *system
	onBlocked func(string)
	latch     connectors.Latch // closed by a full or missing queue behind an exchange, an unbound keyed exchange, or a size limit

	// These belong to the goroutine that sends.
	capacity
	callers      callers
	keyed        map[string]keyedBinding // by queue
	publisher    *publisher
	lastBulk     time.Time
	properties   []byte
	acceptedBody int  // the largest body that the broker has taken
	impersonates bool // the login may speak for other users
	lastUser     string

	mu      sync.Mutex // also guards the publishers and the receipts
	broken  error      // an outcome is unknown, so nothing may be sent behind it
	refused *route     // that of the first message that an exchange has refused since the last Probe
	blocked string
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return s.newSink(options.OnBlocked), nil
}

func (s *system) newSink(onBlocked func(string)) *sink {
	return &sink{
		system: s, onBlocked: onBlocked,
		capacity: capacity{limited: map[string][]*limitedQueue{}}, keyed: map[string]keyedBinding{},
	}
}

func (s *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	r := newReceipt(s, len(batch))
	if len(batch) == 0 {
		return connectors.Results(nil)
	}
	s.callers.check(ctx, s.system, batch, time.Now())
	shared := s.prepare(ctx, batch) // the result of all that follows a failure
	var movedBack []bool
	if shared == nil {
		movedBack, shared = s.system.findMovedBack(ctx, batch)
		shared = s.latch.Note(shared)
	}
	now := time.Now()
	for i := range batch {
		err := shared
		if movedBack != nil && movedBack[i] {
			err = connectors.ErrDuplicate
		}
		if err == nil {
			err = s.send(ctx, &batch[i], slot{r, i}, now)
		}
		if err == nil {
			continue
		}
		s.mu.Lock()
		s.fail(slot{r, i}, err)
		s.mu.Unlock()
		if class := connectors.Classify(err); class != connectors.ClassRejected && class != connectors.ClassNoQueue && class != connectors.ClassDuplicate {
			shared = cmp.Or(shared, s.latch.Err(), err)
		}
	}
	if s.publisher != nil {
		s.publisher.channel.Flush()
	}
	return r
}

// prepare opens a channel on the connection that suits the load. Two channels keep
// no order between them, so it changes only with nothing in flight.
func (s *sink) prepare(ctx context.Context, batch []connectors.Outgoing) error {
	messages, bytes := len(batch), 0
	for i := range batch {
		bytes += len(batch[i].Message.Body)
	}
	p := s.publisher
	s.mu.Lock()
	broken, idle, ended := s.broken, true, false
	if p != nil {
		messages, bytes, idle, ended = messages+len(p.pending), bytes+p.bytes, len(p.pending) == 0, p.ended != nil || p.released
	}
	s.mu.Unlock()
	if broken != nil {
		return broken
	}

	if messages > bulkMessages || bytes > bulkBytes {
		s.lastBulk = time.Now()
	}
	wanted := &s.system.publishing
	if time.Since(s.lastBulk) < bulkLinger || !idle && p.pool != wanted {
		wanted = &s.system.flooding
	}
	if p != nil && !ended && (p.pool == wanted || p.channel.Conn().Blocked() != "") {
		return nil
	}
	return s.reopen(ctx, wanted)
}

func (s *sink) reopen(ctx context.Context, on *pool) error {
	if old := s.publisher; old != nil {
		if err := s.drain(ctx); err != nil {
			return err
		}
		if !old.closeOnceCounted() {
			_ = old.channel.Close(ctx) // all its messages are confirmed
		}
	}
	p, err := openPublisher(ctx, s, on)
	if err == nil {
		s.publisher = p
	}
	return err
}

// drain waits until nothing is in flight.
func (s *sink) drain(ctx context.Context) error {
	p := s.publisher
	p.channel.Flush()
	for {
		s.mu.Lock()
		broken, idle := s.broken, len(p.pending) == 0
		s.mu.Unlock()
		if broken != nil || idle {
			return broken
		}
		select {
		case <-p.idle:
		case <-ctx.Done():
			return unconfirmed(ctx)
		}
	}
}

// send returns an error only if it has not put the message in flight.
func (s *sink) send(ctx context.Context, out *connectors.Outgoing, at slot, now time.Time) error {
	r, err := s.route(ctx, out)
	if err != nil {
		return err
	}
	via, err := s.detourFor(ctx, out, r.key)
	if err != nil {
		return err
	}
	// The broker refuses a body or a user by closing the channel, which would leave
	// all else on it in doubt. So what it has not yet been seen to take goes alone.
	m := out.Message
	newUser := assertsUser(out) && !s.impersonates && m.User != s.lastUser
	newSize := len(m.Body) > s.acceptedBody && (len(m.Body) > safeBody || out.WaitIfTooLarge)
	alone := newUser || newSize || s.singly > 0 && r.exchange != ""
	if alone {
		if err := s.drain(ctx); err != nil {
			return err
		}
		now = time.Now()
	}
	s.properties, err = encode(s.properties, withAcceptedExpiry(out, s.publisher.channel.Conn(), now), now)
	if err != nil {
		return err
	}
	if limit := s.publisher.channel.Conn().MaxProperties(); len(s.properties) > limit {
		size := len(s.properties)
		s.properties = nil
		return s.latch.Note(connectors.HoldTooLarge(out.WaitIfTooLarge, overFrameMax(size, limit)))
	}
	if err := s.admit(ctx, r, now); err != nil {
		return err
	}
	err = s.publish(ctx, publication{slot: at, route: r, via: via, body: m.Body, waits: out.WaitIfTooLarge})
	if err != nil || !alone {
		return err
	}

	err = s.drain(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.broken = err
	} else if s.publisher.ended == nil {
		s.acceptedBody = max(s.acceptedBody, len(m.Body))
		if newUser { // two users were accepted, so the login may impersonate
			s.impersonates, s.lastUser = s.lastUser != "", m.User
		}
	}
	return nil
}

func overFrameMax(size, limit int) error {
	return connectors.Mark(connectors.ErrTooLarge, "the properties and headers take %d bytes, and RabbitMQ's frame_max allows %d", size, limit)
}

// route is routeOf, with what only the broker knows.
func (s *sink) route(ctx context.Context, out *connectors.Outgoing) (route, error) {
	r, err := routeOf(out)
	switch a, _ := out.To.(*address); {
	case err != nil || a == nil:
	case a.deadLetters != nil:
		r.key, err = s.system.deadLetterQueue(ctx, a)
	case a.throughExchange() && a.hasQueue():
		err = s.checkHome(ctx, a)
	case s.callers.gone[a.Queue]:
		err = connectors.Mark(connectors.ErrNoQueue, "the caller has gone: its direct reply-to address has no consumer")
	case a.reply:
		if through, ok := splitReplyAddress(a.Queue); ok {
			return s.callers.route(ctx, s.system, a.Queue, through)
		}
	}
	return r, err
}

// admit fails if a message must wait, for room or behind one that was refused.
func (s *sink) admit(ctx context.Context, r route, now time.Time) error {
	if err := s.latch.Err(); err != nil {
		return err
	}
	if err := s.reserve(ctx, r, now); err != nil {
		return err
	}
	if s.singly > 0 && r.exchange != "" {
		s.singly--
	}
	return s.latch.Err() // reserve may have waited for confirmations
}

// noteRefused needs s.mu.
func (s *sink) noteRefused(r route, result error) {
	s.refused = cmp.Or(s.refused, &r)
	_ = s.latch.Note(result)
}

func (s *sink) publish(ctx context.Context, m publication) error {
	err := s.publisher.publish(m, s.properties)
	if errors.Is(err, connectors.ErrRejected) { // for an earlier message's fault
		err = s.reopen(ctx, s.publisher.pool)
		if err == nil {
			err = s.publisher.publish(m, s.properties)
		}
	} else if connectors.Refused(err) {
		err = connectors.Mark(connectors.ErrBehind, "%s", err.Error())
	}
	return err
}

// fail needs s.mu.
func (s *sink) fail(at slot, err error) {
	at.resolve(err)
	if s.broken == nil && connectors.InDoubt(err) {
		s.broken = err
	}
}

func unconfirmed(ctx context.Context) error {
	return fmt.Errorf("RabbitMQ has not confirmed the message: %w", context.Cause(ctx))
}

func (s *sink) setBlocked(reason string) {
	s.mu.Lock()
	changed := reason != s.blocked
	s.blocked = reason
	s.mu.Unlock()
	if changed && s.onBlocked != nil {
		s.onBlocked(reason)
	}
}

func (s *sink) Close(ctx context.Context) error {
	p := s.publisher
	if p == nil || p.closeOnceCounted() {
		return nil
	}
	s.mu.Lock()
	waiting := len(p.pending) > 0
	s.mu.Unlock()
	conn := p.channel.Conn()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeGrace)
		defer cancel()
		if p.channel.Close(ctx) == nil || !waiting || conn.Blocked() != "" {
			return
		}
		// A queue with no leader stalls only its channel, and the connection is other pipes' too.
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), closeGrace)
		defer cancel()
		if !responds(ctx, conn) {
			conn.Abort(errors.New("RabbitMQ stopped confirming messages, so its connection was dropped"))
		}
	}()
	if conn.Blocked() == "" {
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
	return nil
}
