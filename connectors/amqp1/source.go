package amqp1

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

// maxCredit bounds what may arrive unseen, as credit counts messages and not bytes.
const maxCredit = 1024

// source keeps its credit at what the window has room for.
type source struct {
	link *link
	from string

	batch []connectors.Delivery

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
	s.giveCredit()
	return nil
}

func (l *link) accept(ctx context.Context, messages ...*amqp.Message) error {
	return await(ctx, func() error {
		for _, m := range messages {
			if err := l.receiver.AcceptMessage(context.Background(), m); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *source) Close(ctx context.Context) error {
	if err := s.link.close(ctx); err != nil {
		return s.lost(err)
	}
	return nil
}

func (s *source) lost(err error) error {
	return fmt.Errorf("reading %s: %w", s.from, classify(err, false))
}
