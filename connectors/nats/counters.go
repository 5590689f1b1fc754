package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Examine(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	a := addressOf(at)
	info, err := s.Inspect(ctx, at)
	if a.role == roleQueue && errors.Is(err, connectors.ErrNoQueue) {
		info.Limits = a.plannedLimits()
	}
	if err != nil || a.Core || a.mayBePlain() {
		return info, err
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return info, err
	}
	if a.use == connectors.UseHome && (a.MaxAge > 0 || a.MaxMessages > 0) { // a move is about to set them
		stream, err := l.streamOf(ctx, a)
		if err != nil {
			return info, err
		}
		if maxAge, maxMessages := limitsDue(stream, a); maxAge != stream.Config.MaxAge || maxMessages != stream.Config.MaxMsgs {
			info.Limits.MaxAge, info.Limits.MaxMessages = maxAge, max(maxMessages, 0)
		}
	}
	info.Counters, err = s.counters(ctx, l, a)
	return info, err
}

// counters takes a consumer's sequence as its evidence. A purge moves a consumer's position
// in the stream just as acknowledgments do, but not its count of deliveries.
func (s *system) counters(ctx context.Context, l *link, a *address) (*connectors.Counters, error) {
	stream, err := l.streamOf(ctx, a)
	if err != nil {
		return nil, err
	}
	held, err := l.count(ctx, stream, a)
	if err != nil {
		return nil, err
	}
	consumers, err := l.consumersOf(ctx, stream, a)
	if err != nil {
		return nil, err
	}
	later, err := l.stream(ctx, stream.Config.Name)
	if err != nil {
		return nil, err
	}
	c := &connectors.Counters{
		Created: stream.Created, Received: int64(stream.State.LastSeq) - int64(max(stream.Config.FirstSeq, 1)-1), Held: held,
		Acknowledged: connectors.Unknown, Deliveries: map[string]int64{},
		Margin: max(removedFrom(later)-removedFrom(stream), 0),
	}
	if stream.Config.Retention != jetstream.WorkQueuePolicy && len(consumers) > 0 {
		// Each consumer gets every message, so the queue is what one of them has left.
		reader := s.mainConsumer(consumers, a)
		consumers = []*jetstream.ConsumerInfo{reader}
		c.Held = int64(reader.NumPending) + int64(reader.NumAckPending)
		c.Margin += int64(later.State.LastSeq - stream.State.LastSeq)
		if reader.Config.DeliverPolicy != jetstream.DeliverAllPolicy || !allWithin([]string{a.filter()}, filtersOf(reader, &stream.Config)[0]) {
			c.Received = connectors.Unknown
		}
	}
	if !holdsOnly(&stream.Config, a) {
		c.Received = connectors.Unknown
	}
	c.Skipped = c.Received != connectors.Unknown && skippedNewest(stream, consumers)
	for _, consumer := range consumers {
		if a.use == connectors.UseStandIn {
			c.Margin += int64(consumer.NumAckPending) // the journal may have them already
		}
		if !s.owns(a, consumer.Name) {
			key := fmt.Sprint(consumer.Name, " ", consumer.Created.Unix())
			c.Deliveries[key] = max(int64(consumer.Delivered.Consumer)-int64(consumer.NumAckPending), 0)
		}
	}
	return c, nil
}

// skippedNewest sees a purge that redeliveries would make up for in the counts.
func skippedNewest(stream *jetstream.StreamInfo, consumers []*jetstream.ConsumerInfo) bool {
	var clockSkew time.Duration
	if stream.Config.Replicas > 1 {
		clockSkew = 2 * time.Second
	}
	return stream.State.Msgs == 0 && len(consumers) == 1 && consumers[0].Delivered.Last != nil &&
		stream.State.LastTime.Sub(*consumers[0].Delivered.Last) > clockSkew
}

func removedFrom(stream *jetstream.StreamInfo) int64 {
	return int64(stream.State.LastSeq - stream.State.Msgs)
}

// mainConsumer returns the consumer that the address implies, or else the one that has read most.
func (s *system) mainConsumer(consumers []*jetstream.ConsumerInfo, a *address) *jetstream.ConsumerInfo {
	implied := slices.IndexFunc(consumers, func(c *jetstream.ConsumerInfo) bool { return c.Name == s.positionName(a) })
	if implied >= 0 && (a.Consumer != "" || a.use == connectors.UseStandIn) {
		return consumers[implied]
	}
	return slices.MaxFunc(consumers, func(x, y *jetstream.ConsumerInfo) int { return cmp.Compare(x.Delivered.Consumer, y.Delivered.Consumer) })
}
