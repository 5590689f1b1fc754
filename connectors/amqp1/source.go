package amqp1

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// maxCredit bounds what may arrive unseen, as credit counts messages and not bytes.
const maxCredit = 1024

// source keeps its credit at what the window has room for.
type source struct {
	link     *link
	from     string
	onDemand bool // only Receive gives credit

	batch    []connectors.Delivery
	returned bool // the last message had been given back to RabbitMQ before

	mu        sync.Mutex
	unsettled []*amqp.Message // oldest first
	demand    connectors.Demand
	credit    int   // given, and not yet seen as messages
	seen      int   // messages so far, up to maxCredit
	size      int64 // of a large recent message
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	if s.link.conn.ended() {
		return nil, s.lost(errors.Join(errors.New("the connection has ended"), s.link.conn.Err()))
	}
	s.mu.Lock()
	s.demand = demand
	s.giveCredit()
	s.mu.Unlock()

	m, err := s.link.receiver.Receive(ctx, nil)
	if err != nil {
		return nil, s.lost(err)
	}
	clear(s.batch)
	s.batch = s.batch[:0]
	for bytes := int64(0); m != nil; m = s.link.receiver.Prefetched() {
		s.returned = s.link.conn.rabbitMQ && wasReturned(m)
		d := unseal(m)
		size := int64(d.Message.Size())
		s.hold(m, size)
		s.batch = append(s.batch, d)
		if bytes += size; len(s.batch) >= demand.Messages || bytes >= demand.Bytes {
			break
		}
	}
	return s.batch, nil
}

func (s *source) hold(m *amqp.Message, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled = append(s.unsettled, m)
	s.credit = max(s.credit-1, 0)
	s.seen = min(s.seen+1, maxCredit)
	s.size = max(size, s.size-s.size/16)
}

// giveCredit starts with little, since the sizes are not known yet, and then gives
// it in lumps. The caller holds mu.
func (s *source) giveCredit() {
	window := max(1, min(int64(s.demand.Window), s.demand.WindowBytes/max(s.size, 1)))
	want := min(int(window)-len(s.unsettled), 4*s.seen+1, maxCredit)
	if more := want - s.credit; more > 0 && more >= s.credit/3 {
		_ = s.link.receiver.IssueCredit(uint32(more)) // it fails only during a drain
		s.credit = want
	}
}

func (s *source) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	if n > len(s.unsettled) {
		defer s.mu.Unlock()
		return fmt.Errorf("cannot settle %d messages of %d", n, len(s.unsettled))
	}
	oldest := s.unsettled[:n:n]
	s.mu.Unlock()

	if err := s.link.accept(ctx, oldest...); err != nil {
		return s.lost(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.unsettled[:n])
	s.unsettled = s.unsettled[n:]
	if !s.onDemand {
		s.giveCredit()
	}
	return nil
}

// wasReturned reads a sealed message's header, where RabbitMQ marks every first delivery.
func wasReturned(m *amqp.Message) bool {
	var header [headerFields]message.Value
	section, list, _, err := cutDescribed(m.GetData())
	return err == nil && section == sectionHeader && readFields(list, header[:]) == nil && !header[headerFirstAcquirer].Bool()
}

// gatherReturned takes the rest of the messages that an earlier source gave back. A
// quorum queue would put those that this one gives back behind them.
func (s *source) gatherReturned(ctx context.Context) {
	for s.returned {
		_ = s.link.receiver.IssueCredit(1) // it fails only during a drain
		m, _ := s.link.receiveUnlessQuiet(ctx)
		s.returned = m != nil && wasReturned(m)
	}
}

func (s *source) Close(ctx context.Context) error {
	if len(s.unsettled)+s.credit > 0 {
		s.gatherReturned(ctx)
	}
	if err := s.link.close(ctx); err != nil {
		return s.lost(err)
	}
	return nil
}

func (s *source) lost(err error) error {
	return fmt.Errorf("reading %s: %w", s.from, classify(err, false))
}
