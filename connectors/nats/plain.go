package nats

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// plainSource reads a subject that stores nothing.
type plainSource struct {
	receiver
	system      *system
	link        *link
	from        *address
	sub         *nats.Subscription
	backlog     *backlog
	application bool
	since       time.Time     // when it subscribed
	checkpoints *checkpointer // nil unless it reads a topic

	// stored: a stream takes in the subject, so a reply subject is where the sender
	// awaits that stream's acknowledgment.
	stored bool

	// leave ends watch, and waits for it.
	leave func()

	// Only Recheck and Close use these.
	closed       bool
	streamSeen   bool // a stream has begun to keep the topic's events
	beforeStream int  // the backlog's messages up to this one may be older than that stream
}

func (s *system) subscribe(ctx context.Context, l *link, a *address, stored bool, options connectors.SourceOptions) (_ connectors.Source, err error) {
	src := &plainSource{
		system: s, link: l, from: a, backlog: s.backlogFor(a), application: options.Application, stored: stored,
	}
	src.arrived, src.decoder = src.backlog.arrived, decoder{from: a}
	src.backlog.attach(options)
	if a.role == roleSubscription {
		src.checkpoints = &checkpointer{system: s, from: a}
		src.checkpoints.ensure(ctx)
	}
	// Instances form a queue group, so that each message crosses once.
	group := a.subscriber
	if group == "" && !options.Application {
		group = nameFor(s.env.Bridge)
	}
	src.sub, err = l.subscribe(ctx, a.Subject, group, src.backlog.push)
	if err != nil {
		s.keepBacklog(a, src.backlog)
		return nil, err
	}
	src.since = time.Now()
	src.life, src.fail = context.WithCancelCause(l.life)
	open, cancel := context.WithCancel(s.life)
	var watching sync.WaitGroup
	src.leave = func() {
		cancel()
		watching.Wait()
	}
	if options.OnGap != nil {
		watching.Go(func() { src.watch(open, group, options.OnGap) })
	}
	return src, nil
}

// watch reports each lost connection as a gap, since the server tells a slow consumer nothing else. It
// also subscribes again, because a pipe whose destination is down opens no new Source until that is back.
func (src *plainSource) watch(open context.Context, group string, onGap func(error)) {
	const retry = 250 * time.Millisecond
	s := src.system
	for l, sub := src.link, src.sub; ; {
		select {
		case <-l.life.Done():
		case <-open.Done():
		}
		if l.life.Err() == nil || s.life.Err() != nil {
			if sub != src.sub {
				drain(s.life, l.life, sub)
			}
			return
		}
		onGap(context.Cause(l.life))
		for sub = nil; sub == nil; {
			if !wait.Sleep(open, retry) {
				return
			}
			var err error
			l, err = s.link(open, readConn)
			if err == nil {
				sub, _ = l.subscribe(s.life, src.from.Subject, group, src.backlog.push) // one that is abandoned might stay
			}
		}
	}
}

func (src *plainSource) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	err := src.take(ctx, func(taken []*nats.Msg) []*nats.Msg {
		src.backlog.awaitRoom(ctx)
		return src.backlog.pop(taken, demand)
	})
	if err != nil {
		return nil, err
	}
	defer clear(src.taken)
	for _, m := range src.taken {
		reply := m.Reply
		if src.stored {
			reply = ""
		}
		src.deliveries = append(src.deliveries, src.decoder.decode(m.Subject, reply, m.Header, m.Data))
	}
	src.deliveries[0].Reserved = src.backlog.passOn()
	return src.deliveries, nil
}

// IsVolatile is for a topic that no stream keeps.
func (*plainSource) IsVolatile() bool { return true }

func (src *plainSource) Spill() { src.backlog.spill() }

// Settle succeeds even on a lost connection: an at-most-once pipe would otherwise drop what it has taken.
func (*plainSource) Settle(context.Context, int) error { return nil }

// Recheck has a topic opened anew once a stream keeps its events, and the older ones have been received.
func (src *plainSource) Recheck(ctx context.Context) error {
	if src.from.role != roleSubscription {
		return nil
	}
	stream, stored, err := src.link.topicStream(ctx, src.from)
	if err != nil {
		return err
	}
	removed, waiting := src.backlog.progress()
	if !src.streamSeen {
		src.beforeStream = removed + waiting
	}
	src.streamSeen = stream != nil
	switch {
	case stream != nil && removed >= src.beforeStream:
		return connectors.Mark(connectors.ErrUnreadable, "stream %s now keeps the events of %s", stream.Config.Name, src.from.Subject)
	case stream == nil && stored != src.stored:
		return connectors.Mark(connectors.ErrUnreadable, "the streams that take in %s have changed", src.from.Subject)
	}
	src.checkpoints.ensure(ctx)
	return nil
}

func (src *plainSource) Close(ctx context.Context) error {
	if src.closed {
		return nil
	}
	src.closed = true
	defer src.fail(errSourceClosed)
	if src.application {
		defer src.backlog.discard(nil)
	} else {
		defer src.system.keepBacklog(src.from, src.backlog)
	}
	return within(ctx, func() error {
		defer src.leave()
		if src.from.role == roleSubscription {
			src.unsubscribeFromTopic(ctx)
		} else {
			drain(ctx, src.life, src.sub)
		}
		return nil
	})
}

// unsubscribeFromTopic records where to go on from, if a stream has begun to keep the topic's events.
func (src *plainSource) unsubscribeFromTopic(ctx context.Context) {
	stream, _, _ := src.link.topicStream(ctx, src.from) // with no answer, a later stream is read from its start
	subscribed := time.Since(src.since)
	drain(ctx, src.life, src.sub)
	if stream == nil || src.life.Err() != nil {
		return
	}
	removed, waiting := src.backlog.progress()
	next := uint64(1)
	if behind := uint64(waiting); behind <= stream.State.LastSeq && (behind == 0 || holdsOnly(&stream.Config, src.from)) {
		next = stream.State.LastSeq - behind + 1
	}
	if stream.TimeStamp.Sub(stream.Created) < subscribed { // an older stream may hold events that never came here
		src.checkpoints.save(ctx, checkpoint{StreamCreated: stream.Created, Next: next})
	}
	if src.streamSeen && removed >= src.beforeStream {
		src.backlog.discard(nil) // the stream has them
	}
}

// drain unsubscribes, and returns once the handler has had all that the server sent.
func drain(ctx, life context.Context, sub *nats.Subscription) {
	closed := sub.StatusChanged(nats.SubscriptionClosed)
	if life.Err() != nil || sub.Drain() != nil {
		return
	}
	select {
	case <-closed:
	case <-life.Done():
	case <-ctx.Done():
	}
}
