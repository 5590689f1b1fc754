package nats

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const ackPrefix = "$JS.ACK."

// An empty ack settles a message. These have it redelivered, and extend its ack wait.
var (
	ackNak      = []byte("-NAK")
	ackProgress = []byte("+WPI")
)

// position is what a delivery's reply subject says of it.
type position struct {
	deliveries uint64 // of this message
	stream     uint64
	consumer   uint64 // counts every delivery, to any reader
	storedAt   uint64
	behind     uint64 // messages still to come
}

// parsePosition reads either form of the subject without allocating, which the
// client library's Metadata does not:
//
//	$JS.ACK.<stream>.<consumer>.<five numbers>
//	$JS.ACK.<domain>.<account>.<stream>.<consumer>.<five numbers>[.<more>]
func parsePosition(reply string) (p position, ok bool) {
	const shortForm = 6
	rest, ok := strings.CutPrefix(reply, ackPrefix)
	names := 2
	if strings.Count(rest, ".") > shortForm {
		names = 4
	}
	for range names {
		_, rest, _ = strings.Cut(rest, ".")
	}
	for _, field := range [...]*uint64{&p.deliveries, &p.stream, &p.consumer, &p.storedAt, &p.behind} {
		if ok {
			*field, rest, ok = cutNumber(rest)
		}
	}
	return p, ok
}

// cutNumber reads a subject's first token as a number, at less cost than Cut and ParseUint.
func cutNumber(subject string) (n uint64, rest string, ok bool) {
	const mostDigits = 19 // that cannot overflow
	i := 0
	for ; i < len(subject) && subject[i]-'0' <= 9; i++ {
		n = 10*n + uint64(subject[i]-'0')
	}
	rest, dotted := strings.CutPrefix(subject[i:], ".")
	return n, rest, i > 0 && i <= mostDigits && (dotted || rest == "")
}

// acknowledge sends an ack of the given kind for each delivery. With confirm, it returns only once
// the consumer has handled them, which it does in order.
func (l *link) acknowledge(ctx context.Context, held []unacked, kind []byte, confirm bool) error {
	m := nats.Msg{Data: kind}
	for i := range held {
		m.Subject = held[i].reply
		if confirm && i == len(held)-1 {
			_, err := l.request(ctx, m.Subject, kind, requestTimeout)
			return err
		}
		if err := l.publish(&m); err != nil {
			return err
		}
	}
	return nil
}

// nakRange gives back what another reader holds. It names every message from
// first on; the consumer ignores those that are not out.
func (l *link) nakRange(ctx context.Context, c *jetstream.ConsumerInfo, first uint64) error {
	var all []unacked
	for sequence := first; sequence <= c.Delivered.Stream; sequence++ {
		all = append(all, unacked{reply: fmt.Sprintf("%s%s.%s.1.%d.%d.0.0", ackPrefix, c.Stream, c.Name, sequence, c.Delivered.Consumer)})
	}
	return within(ctx, func() error { return l.acknowledge(ctx, all, ackNak, true) })
}
