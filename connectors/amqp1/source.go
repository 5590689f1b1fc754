package amqp1

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

type source struct {
	link    *link
	from    *address
	bridge  string
	limit   deliveryLimit
	confirm bool // SourceOptions.ConfirmSettle
	credit  credit
	inflow  *inflow       // nil with no budget
	sole    *soleConsumer // nil if other consumers are allowed, or cannot be seen

	// Only Receive and Close use these.
	batch []connectors.Delivery
	next  *amqp.Message // has left the library, and has no room yet
	last  history
	taken int

	mu        sync.Mutex
	unsettled []*amqp.Message // oldest first
}

func newSource(l *link, from *address) *source {
	return &source{link: l, from: from, credit: credit{receiver: l.receiver, canDrain: l.conn.product == rabbitMQ}}
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	if s.link.conn.ended() {
		return nil, s.lost(errors.Join(errors.New("the connection has ended"), s.link.conn.Err()))
	}
	s.credit.setDemand(demand)
	defer s.credit.setReceiving(false)
	m := s.prefetched()
	if m == nil {
		s.credit.setReceiving(true)
		var err error
		if m, err = s.link.receiver.Receive(ctx, nil); err != nil {
			return nil, s.lost(err)
		}
	}
	if !s.inflow.claim(m, func(bytes int64) bool { return s.awaitRoom(ctx, bytes) }) {
		s.next = m
		return nil, ctx.Err()
	}
	clear(s.batch)
	s.batch = s.batch[:0]
	for bytes := int64(0); m != nil; {
		reserved, err := s.inflow.restore(m)
		if err != nil {
			return nil, s.lost(err)
		}
		bytes += s.take(m, reserved)
		if len(s.batch) >= demand.Messages || bytes >= demand.Bytes {
			break
		}
		m = s.prefetched()
		if m != nil && !s.inflow.claim(m, s.tryReserve) {
			s.next, m = m, nil
		}
	}
	return s.batch, nil
}

// prefetched returns the oldest message that has arrived, or nil.
func (s *source) prefetched() (m *amqp.Message) {
	m, s.next = s.next, nil
	if m != nil {
		return m
	}
	return s.link.receiver.Prefetched()
}

func (s *source) tryReserve(bytes int64) bool { return s.inflow.Budget.TryReserve(bytes) }

func (s *source) awaitRoom(ctx context.Context, bytes int64) bool {
	s.credit.setReceiving(false)
	return s.inflow.Budget.Reserve(ctx, bytes) == nil
}

// Spill implements connectors.Spiller.
func (s *source) Spill() { s.inflow.spill() }

// take adds a message to the batch, and returns its size.
func (s *source) take(m *amqp.Message, reserved int64) int64 {
	s.last = s.link.conn.product.historyOf(m)
	d := s.link.conn.product.unseal(m, s.bridge)
	if s.from.replies {
		s.link.conn.product.readReply(&d)
	}
	d.NearLimit, d.Redeliveries, d.Reserved = s.limit.near(s.last.used), int(max(s.last.used, s.last.acquired)), reserved
	s.batch = append(s.batch, d)
	s.taken++
	size := int64(d.Message.Size())
	s.credit.received(size, s.last.locked)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled = append(s.unsettled, m)
	return size
}

func (s *source) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	if n > len(s.unsettled) {
		defer s.mu.Unlock()
		return fmt.Errorf("cannot settle %d messages of %d", n, len(s.unsettled))
	}
	oldest := s.unsettled[:n:n]
	s.mu.Unlock()

	err := s.link.accept(ctx, oldest...)
	if err == nil && s.confirm && !s.link.confirmsSettlement {
		err = s.roundTrip(ctx)
	}
	if err != nil {
		return s.lost(err)
	}
	s.mu.Lock()
	clear(s.unsettled[:n])
	s.unsettled = s.unsettled[n:]
	s.mu.Unlock()
	s.credit.settled(n)
	return nil
}

func (s *source) roundTrip(ctx context.Context) error {
	if s.sole != nil {
		s.sole.counting.Lock()
		defer s.sole.counting.Unlock()
	}
	return s.link.roundTrip(ctx, s.from)
}

// Recheck implements connectors.Rechecker.
func (s *source) Recheck(ctx context.Context) error {
	if s.sole == nil {
		return nil
	}
	return s.sole.recheck(ctx, s.link.conn)
}

// Close leaves it to the detach to give messages back on the brokers that it knows.
// That costs no delivery on ActiveMQ or RabbitMQ 4.3, and nothing is cheaper on the others.
func (s *source) Close(ctx context.Context) error {
	defer s.inflow.close()
	outstanding := s.credit.close()
	switch product := s.link.conn.product; {
	case product == rabbitMQ && (outstanding || len(s.unsettled) > 0):
		s.takeRequeued(ctx)
	case product == activeMQClassic && (len(s.unsettled) > 0 || s.prefetched() != nil):
		s.takeRedelivered(ctx)
	case product == otherProduct && !outstanding: // with credit left, a released message would come straight back
		_ = settleEach(ctx, s.unsettled, s.link.receiver.ReleaseMessage) // the detach gives back what this does not
	}
	return s.lost(s.link.close(ctx))
}

// takeRequeued takes the rest of the messages that were requeued earlier, since a quorum
// queue would put this source's messages behind them. That costs each a delivery, so
// order is given up once they have used a quarter of their limit.
func (s *source) takeRequeued(ctx context.Context) {
	for h := s.last; h.requeued && (s.limit <= 0 || h.used < int64(s.limit/4)); {
		m := s.prefetched()
		if m == nil {
			_ = s.link.receiver.IssueCredit(1) // it fails only during a drain
			m, _ = s.link.receiveUnlessEmpty(ctx, s.from)
		}
		if m == nil {
			return
		}
		s.inflow.skim(m)
		h = rabbitMQ.historyOf(m)
	}
}

// takeRedelivered does the same for Classic, which does not say which messages it has delivered before. They come
// first, and are no more than a source takes, so it takes that many. That costs no delivery.
func (s *source) takeRedelivered(ctx context.Context) {
	const mostMessages, mostBytes, step = 10_000, 64 << 20, 64
	if deadline, ok := ctx.Deadline(); ok { // a detach that comes too late would cost each a delivery
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	for n, size := 0, int64(0); s.taken+n < mostMessages && size < mostBytes; n++ {
		if n%step == 0 {
			_ = s.link.receiver.IssueCredit(step) // it fails only during a drain
		}
		m, _ := s.link.receiveUnlessEmpty(ctx, s.from)
		if m == nil {
			return
		}
		size += s.inflow.skim(m)
		m.Data = nil
	}
}

func (s *source) lost(err error) error { return describe(err, "reading", s.from) }
