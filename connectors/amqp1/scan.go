package amqp1

import (
	"cmp"
	"context"
	"errors"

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
	l, err := s.readers.openReceiver(ctx, a)
	if err != nil {
		return err
	}
	scanner := scanner{link: l, address: a}
	return cmp.Or(scanner.run(ctx, visit), describe(l.close(ctx), "reading", a))
}

type scanner struct {
	link    *link
	address *address
	credit  int
	atEnd   bool
	ahead   []scanned
	bytes   int
}

type scanned struct {
	native   *amqp.Message
	delivery connectors.Delivery
}

func (s *scanner) run(ctx context.Context, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	for {
		for !s.atEnd && s.bytes < scanAhead {
			if err := s.fetch(ctx); err != nil {
				return describe(err, "reading", s.address)
			}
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

// fetch reads one more message, or finds the end. The protocol does not tell where
// that is, so it takes a silence that lasts beyond a round trip.
func (s *scanner) fetch(ctx context.Context) error {
	if s.credit < scanCredit/2 {
		_ = s.link.receiver.IssueCredit(uint32(scanCredit - s.credit)) // it fails only during a drain
		s.credit = scanCredit
	}
	m, err := s.link.receiveUnlessQuiet(ctx)
	if m == nil && err == nil {
		if err = s.roundTrip(ctx); err == nil {
			m, err = s.link.receiveUnlessQuiet(ctx)
		}
	}
	if s.atEnd = m == nil; m != nil {
		s.credit--
		d := unseal(m)
		s.ahead = append(s.ahead, scanned{m, d})
		s.bytes += d.Message.Size()
	}
	return err
}

// roundTrip attaches and detaches a second link to the queue, which shows that a
// silent broker is not merely slow. The library's drain takes back the credit first,
// and Proton does not answer that.
func (s *scanner) roundTrip(ctx context.Context) error {
	return await(ctx, func() error {
		return s.link.conn.insist(func(ctx context.Context) error {
			options := &amqp.ReceiverOptions{Credit: -1, SourceCapabilities: s.address.Capabilities}
			if second, err := s.link.session.NewReceiver(ctx, s.address.on(s.link.conn), options); err == nil {
				_ = second.Close(ctx)
			}
			return nil // a refusal is an answer too, and a broken session shows in the next Receive
		})
	})
}
