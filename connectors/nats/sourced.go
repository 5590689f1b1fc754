package nats

import (
	"context"
	"errors"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// headerSource begins with the name of the stream that the server has copied a message from.
const headerSource = "Nats-Stream-Source"

// origin is the exchange behind a stream. It is zero for any other stream.
type origin struct{ exchange, subject string }

// origins remembers them by the streams' names.
type origins map[string]origin

// label gives an event that was published on an exchange here the form of one that came from another system:
// it has the queue's subject, and says its exchange and routing key in headers.
func (known *origins) label(ctx context.Context, l *link, queue *address, d *connectors.Delivery) error {
	if d.Route == queue.Subject || queue.role != roleQueue {
		return nil
	}
	m := d.Message
	stream, _, fed := strings.Cut(m.Headers.Text(headerSource), ":C=")
	if !fed || checkName(stream) != nil {
		return nil
	}
	from, err := known.find(ctx, l, stream)
	if from.exchange == "" {
		return err
	}
	m.Headers.Delete(headerSource)
	key, _ := (&exchangeAddress{Subject: from.subject}).RoutingKey(d)
	connectors.Origin{Exchange: from.exchange, Key: key}.SetHeaders(&m.Headers)
	d.Route = queue.Subject
	return nil
}

func (e *exchangeAddress) RoutingKey(d *connectors.Delivery) (string, bool) {
	prefix, keyed := strings.CutSuffix(e.Subject, ">")
	if !keyed { // the producer may give one
		return d.Message.Headers.Text(message.HeaderRoutingKey), d.Route == e.Subject
	}
	key, ok := strings.CutPrefix(d.Route, prefix)
	if key == noToken {
		key = ""
	}
	return key, ok
}

func (known *origins) find(ctx context.Context, l *link, stream string) (origin, error) {
	from, ok := (*known)[stream]
	if ok {
		return from, nil
	}
	info, err := l.stream(ctx, stream)
	switch {
	case errors.Is(err, connectors.ErrNoQueue), errors.Is(err, connectors.ErrDenied):
	case err != nil:
		return origin{}, err
	case len(info.Config.Subjects) == 1:
		from = origin{info.Config.Metadata[metadataExchange], info.Config.Subjects[0]}
	}
	if *known == nil {
		*known = origins{}
	}
	(*known)[stream] = from
	return from, nil
}
