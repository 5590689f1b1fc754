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
	if a.use == connectors.UseStandIn && info.Consumers == 0 && info.Ready+info.Unsettled > 0 {
		if err := s.countBusyApplications(ctx, l, a, &info); err != nil {
			return info, err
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
		Created: createdAt(stream, consumers), Life: l.lifeOf(stream), Received: int64(stream.State.LastSeq) - int64(max(stream.Config.FirstSeq, 1)-1),
		Held: held, Acknowledged: connectors.Unknown, Deliveries: map[string]int64{},
		Margin: max(removedFrom(later)-removedFrom(stream), awaitingRemoval(stream, consumers, held), 0),
	}
	c.PurgesSince, c.Purged = l.purgesOf(ctx, stream.Config.Name) // last, so that it has each purge that the counts reflect
	c.Discards, c.Full = discarding(stream, queueLimits(&stream.Config, consumers, a))
	if l.omitsConsumers(ctx, stream, a, len(consumers), min(stream.State.Consumers, later.State.Consumers)) {
		c.Forgets, c.Life = true, ""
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
		if a.use == connectors.UseStandIn || s.owns(a, consumer.Name) { // a move asks about the stand-in as its new home
			c.Margin += int64(consumer.NumAckPending) // the journal may have them already
		}
		if !s.owns(a, consumer.Name) {
			key := fmt.Sprint(consumer.Name, " ", consumer.Created.Unix())
			c.Deliveries[key] = max(int64(consumer.Delivered.Consumer)-int64(consumer.NumAckPending), int64(consumer.AckFloor.Consumer))
			c.Forgets = c.Forgets || !hasWholeCount(stream, consumer)
		}
	}
	return c, nil
}

// discarding reports whether a stream can remove messages unasked, and whether it is so full that it does.
func discarding(stream *jetstream.StreamInfo, limits *connectors.Limits) (can, full bool) {
	messages, bytes := int64(stream.State.Msgs), int64(stream.State.Bytes)
	if !limits.RefusesWhenFull {
		can = limits.MaxMessages > 0 || limits.MaxBytes > 0
		full = limits.MaxMessages > 0 && messages >= limits.MaxMessages || limits.MaxBytes > 0 && bytes+bytes/max(messages, 1) > limits.MaxBytes
	}
	return can || limits.MaxAge > 0 || limits.KeepsNothing || stream.Config.AllowMsgTTL || stream.Config.AllowRollup, full
}

// omitsConsumers reports whether a cluster may have listed fewer than exist. It leaves out those with no leader.
func (l *link) omitsConsumers(ctx context.Context, stream *jetstream.StreamInfo, a *address, seen, existing int) bool {
	if seen >= existing || stream.Cluster == nil || stream.Cluster.Name == "" {
		return false
	}
	if holdsOnly(&stream.Config, a) {
		return true
	}
	all, err := l.consumers(ctx, stream.Config.Name)
	return err != nil || len(all) < existing
}

// createdAt is zero where the stream is older than it says. Release 2.12 and earlier
// take the time of a restart for it, if the stream is then updated.
func createdAt(stream *jetstream.StreamInfo, consumers []*jetstream.ConsumerInfo) time.Time {
	before := stream.Created.Add(-time.Second)
	if stream.Config.Replicas <= 1 && (stream.State.Msgs > 0 && stream.State.FirstTime.Before(before) ||
		slices.ContainsFunc(consumers, func(c *jetstream.ConsumerInfo) bool { return c.Created.Before(before) })) {
		return time.Time{}
	}
	return stream.Created
}

// lifeOf is the id that a stream's only server chose when it started, if the link is to that server.
func (l *link) lifeOf(stream *jetstream.StreamInfo) string {
	if stream.Config.Replicas > 1 || stream.Cluster == nil || stream.Cluster.Leader != l.conn.ConnectedServerName() || l.throughLeaf() {
		return ""
	}
	return l.conn.ConnectedServerId()
}

// hasWholeCount reports whether a consumer's delivery count is exact. An unreplicated consumer saves it up to 100
// ms after an acknowledged message is deleted. A replicated one counts a delivery a moment after it is pending.
func hasWholeCount(stream *jetstream.StreamInfo, c *jetstream.ConsumerInfo) bool {
	since211, replicated := stream.Config.Metadata["_nats.level"] != "", c.Cluster != nil && len(c.Cluster.Replicas) > 0
	return since211 && replicated && c.Config.AckPolicy != jetstream.AckNonePolicy && !c.Config.FlowControl && c.NumAckPending == 0
}

// awaitingRemoval counts what a replicated work queue still holds, although its consumer has had the acknowledgment.
func awaitingRemoval(stream *jetstream.StreamInfo, consumers []*jetstream.ConsumerInfo, held int64) int64 {
	if stream.Config.Retention != jetstream.WorkQueuePolicy || stream.Config.Replicas <= 1 || len(consumers) != 1 {
		return 0
	}
	c := consumers[0]
	if c.Config.MaxDeliver > 0 || stream.State.FirstSeq > c.Delivered.Stream {
		return 0
	}
	return min(held-int64(c.NumPending), int64(c.Delivered.Stream-stream.State.FirstSeq)+1) - int64(c.NumAckPending)
}

// skippedNewest reports whether the newest message left the stream undelivered. That shows a purge which redeliveries would hide.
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
