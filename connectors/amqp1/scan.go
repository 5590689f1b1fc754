package amqp1

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

const (
	scanCredit = 32

	// scanAhead is how many bytes are read before any is visited. A queue within that
	// is read to its end first, so what a visit causes to be parked anew is not visited.
	scanAhead = 64 << 20
)

// Scan takes the messages, and gives back all but those to be removed.
func (s *system) Scan(ctx context.Context, queue connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := queue.(*address)
	if !a.deadLetters {
		return connectors.Mark(errors.ErrUnsupported,
			"an AMQP 1.0 client cannot look at %s without taking its messages, which a broker counts as deliveries", a)
	}
	facts, err := s.readable(ctx, a)
	if err != nil {
		return err
	}
	l, err := s.readers.openReceiver(ctx, a, false)
	if err != nil {
		return err
	}
	scanner := scanner{system: s, link: l, address: a, limit: facts.limit(l.conn.product)}
	return cmp.Or(scanner.run(ctx, visit), describe(l.close(ctx), "reading", a))
}

type scanner struct {
	system  *system
	link    *link
	address *address
	limit   deliveryLimit
	credit  int
	atEnd   bool
	ahead   []scanned
	bytes   int

	nearLimit bool // one of those ahead is
}

type scanned struct {
	native   *amqp.Message
	delivery connectors.Delivery
}

func (s *scanner) run(ctx context.Context, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	for {
		if err := s.readAhead(ctx); err != nil {
			return err
		}
		if len(s.ahead) == 0 {
			return nil
		}
		next := s.ahead[0]
		s.ahead[0], s.ahead = scanned{}, s.ahead[1:]
		s.bytes -= next.delivery.Message.Size()

		verdict, err := visit(next.delivery)
		if err == nil && verdict&connectors.Remove != 0 {
			err = describe(s.link.accept(ctx, next.native), "removing a message from", s.address)
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
}

func (s *scanner) readAhead(ctx context.Context) error {
	for !s.atEnd && s.bytes < scanAhead {
		if err := s.fetch(ctx); err != nil {
			return describe(err, "reading", s.address)
		}
		if s.nearLimit && (s.atEnd || s.bytes >= scanAhead) {
			if err := s.renew(ctx); err != nil {
				return fmt.Errorf("the dead letters are near the broker's delivery limit, and cannot be stored anew: %w", err)
			}
		}
	}
	return nil
}

// renew replaces the messages that were read ahead with copies that have used no delivery,
// since a broker may count each scan as one. The scan goes on to read the copies.
func (s *scanner) renew(ctx context.Context) error {
	sink := s.system.newSink(connectors.SinkOptions{})
	defer func() { _ = sink.Close(ctx) }() // each copy has had its outcome
	for _, old := range s.ahead {
		if err := connectors.SendOne(ctx, sink, connectors.Outgoing{To: s.address, Message: old.delivery.Message}); err != nil {
			return err
		}
		if err := s.link.accept(ctx, old.native); err != nil {
			return err
		}
	}
	s.ahead, s.bytes, s.atEnd, s.nearLimit = nil, 0, false, false
	return nil
}

// fetch reads one more message, or finds the end.
func (s *scanner) fetch(ctx context.Context) error {
	if s.credit < scanCredit/2 {
		_ = s.link.receiver.IssueCredit(uint32(scanCredit - s.credit)) // it fails only during a drain
		s.credit = scanCredit
	}
	m, err := s.link.receiveUnlessEmpty(ctx, s.address)
	s.atEnd = m == nil
	if m != nil {
		s.credit--
		s.nearLimit = s.nearLimit || s.limit.near(s.link.conn.product.historyOf(m).used) != ""
		d := s.link.conn.product.unseal(m, "")
		s.ahead = append(s.ahead, scanned{m, d})
		s.bytes += d.Message.Size()
	}
	return err
}
