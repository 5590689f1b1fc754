package nats

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	a := addressOf(from)
	if !a.Core && !a.mayBePlain() {
		stream, err := l.streamOf(ctx, a)
		if err != nil {
			return nil, err
		}
		return s.openStream(ctx, l, stream, a, options)
	}
	stream, stored, err := l.topicStream(ctx, a)
	switch {
	case err != nil:
		return nil, err
	case stream != nil && a.role == roleSubscription:
		s.backlogFor(a).discard(errors.New("the topic is now read from a stream"))
		return s.openStream(ctx, l, stream, a, options)
	}
	return s.subscribe(ctx, l, a, stored, options)
}

func (s *system) openStream(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address, options connectors.SourceOptions) (connectors.Source, error) {
	application := options.Application
	name, existing, err := s.findConsumer(ctx, l, stream, a, application)
	shared := a.Shared
	if err == nil && existing != nil {
		// The bridge made that one before the address said shared, and no application reads through it.
		shared = shared && (existing.Config.AckPolicy != jetstream.AckAllPolicy || !s.owns(a, name))
		err = checkUsable(existing, shared)
	}
	if err == nil && existing != nil && isBound(&stream.Config) && leavesEvents(&existing.Config, a) && !s.isDisposable(stream, a, name) {
		err = connectors.Mark(connectors.ErrUnreadable, "stream %s %s", stream.Config.Name, describeNarrow(existing))
	}
	if err != nil {
		return nil, err
	}
	as := bridgeReader
	if application {
		as = commandReader
	}
	other, release, err := s.announce(ctx, l, s.presenceSubject(l, stream.Config.Name, name), as)
	if err != nil {
		return nil, err
	}
	src := &streamSource{
		system: s, link: l, from: a, stream: stream, name: name, release: release,
		application: application, alone: !application && !shared, confirmSettle: options.ConfirmSettle,
	}
	src.prefetch.Budget, src.prefetch.Log = connectors.BudgetOf(options), s.env.Log
	if !application && stream.Config.Retention != jetstream.WorkQueuePolicy {
		src.checkpoints = &checkpointer{system: s, from: a}
	}
	if err := src.start(ctx, other); err != nil {
		release()
		return nil, err
	}
	if !application {
		s.saveLastReader(ctx, stream, a)
	}
	return src, nil
}

// isDisposable reports whether a consumer can be deleted with no loss: it is the bridge's own, on a work queue.
func (s *system) isDisposable(stream *jetstream.StreamInfo, a *address, consumer string) bool {
	return stream.Config.Retention == jetstream.WorkQueuePolicy && s.owns(a, consumer)
}

func (src *streamSource) disposable() bool {
	return src.system.isDisposable(src.stream, src.from, src.name)
}

// takeOver readies the consumer, so that what an earlier reader left comes first.
func (src *streamSource) takeOver(ctx context.Context, other readerKind) (c *jetstream.ConsumerInfo, err error) {
	l, stream := src.link, src.stream.Config.Name
	c, err = src.checkFree(ctx, other)
	if err != nil {
		return nil, err
	}
	soleReader := src.alone || c != nil && src.system.owns(src.from, src.name) && other == noReader && !hasActiveReader(c)
	narrow := c != nil && isBound(&src.stream.Config) && leavesEvents(&c.Config, src.from)
	if c != nil && src.disposable() && (narrow || soleReader && (c.NumAckPending > 0 || hasActiveReader(c))) {
		if err = l.deleteConsumer(ctx, stream, src.name); err != nil {
			return nil, err
		}
		c = nil
	}
	if c == nil {
		if c, err = src.createConsumer(ctx); err != nil {
			return nil, err
		}
	}
	if src.alone {
		c = src.recallExhausted(ctx, src.liftLimits(ctx, c))
		src.deleteFormerConsumers(ctx, c)
	}
	if soleReader && c.NumAckPending > 0 {
		return src.rewind(ctx, c)
	}
	return c, nil
}

// checkFree fails if the source must read alone and someone else is reading. It returns the
// consumer as it is now that the announcement keeps other bridges from changing it, or nil.
func (src *streamSource) checkFree(ctx context.Context, other readerKind) (*jetstream.ConsumerInfo, error) {
	stream := src.stream.Config.Name
	if src.alone && (other == bridgeReader || other == commandReader) {
		return nil, connectors.Mark(connectors.ErrBusy, "another %s is reading stream %s through consumer %s", other, stream, src.name)
	}
	c, err := src.link.consumer(ctx, stream, src.name)
	if err == nil && c != nil && src.alone && other == noReader && (hasActiveReader(c) || !src.system.owns(src.from, src.name)) {
		return src.link.checkNoReader(ctx, c)
	}
	return c, err
}

func (src *streamSource) createConsumer(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	config, err := src.system.resumingConfig(ctx, src.stream, src.from, src.application)
	if err != nil {
		return nil, err
	}
	config.Name, config.Durable = src.name, src.name
	return src.link.createConsumer(ctx, src.stream.Config.Name, config)
}

// rewind makes the unsettled messages due at once. Where it has to give them back
// one by one they may return in any order, and src.leftOver says how many to sort.
func (src *streamSource) rewind(ctx context.Context, c *jetstream.ConsumerInfo) (*jetstream.ConsumerInfo, error) {
	if reset := src.reset(ctx, c); reset != nil {
		return reset, nil
	}
	src.leftOver = c.NumAckPending
	const mostNaks = 250_000
	first := max(c.AckFloor.Stream+1, src.stream.State.FirstSeq)
	if c.Delivered.Stream < first+mostNaks {
		return c, src.link.nakRange(ctx, c, first)
	}
	if last := c.Delivered.Last; last != nil && time.Since(*last) < c.Config.AckWait {
		return nil, connectors.Mark(connectors.ErrBusy, "consumer %s on stream %s has messages out, which return within %s",
			c.Name, c.Stream, c.Config.AckWait)
	}
	return c, nil
}

// reset moves the consumer back to its first unsettled message, which uses up no
// delivery. It returns nil if it cannot, or if that would repeat a settled one.
func (src *streamSource) reset(ctx context.Context, c *jetstream.ConsumerInfo) *jetstream.ConsumerInfo {
	settledInOrder := c.Config.AckPolicy == jetstream.AckAllPolicy ||
		c.Delivered.Consumer-c.AckFloor.Consumer == uint64(c.NumAckPending)
	// Until its first acknowledgment, a consumer's floor may lie before its start.
	knownFloor := c.AckFloor.Consumer > 0 || c.Config.DeliverPolicy == jetstream.DeliverAllPolicy
	harmless := settledInOrder && knownFloor || src.stream.Config.Retention == jetstream.WorkQueuePolicy
	if !harmless || !src.link.atLeast(14) {
		return nil
	}
	reset, err := api(ctx, src.link, "CONSUMER.RESET."+c.Stream+"."+c.Name, func(ctx context.Context) (*jetstream.ConsumerResetResponse, error) {
		return src.link.js.ResetConsumer(ctx, c.Stream, c.Name)
	})
	if err != nil {
		return nil
	}
	return reset.ConsumerInfo
}
