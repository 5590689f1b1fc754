package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

const (
	leaderTimeout = 10 * time.Second
	countTimeout  = 250 * time.Millisecond // after which the broker counts 0 for a quorum queue

	noLeader = "queue %q has no leader, or has lost its majority"

	// maxLeaderChecks bounds the connections that are open only to check an unhealthy queue.
	maxLeaderChecks = 8
)

// lookUpWithLeader is lookUp that also checks that a quorum queue has a leader. Without one the queue looks empty and unread, and
// consuming from it closes the whole connection. So unless prefetch is 0, a test consumer is started on a control connection.
func (s *system) lookUpWithLeader(ctx context.Context, queue string, prefetch int) (amqp.Queue, error) {
	state, err := s.lookUp(ctx, queue)
	if err != nil || prefetch == 0 || !isBlank(state) && !s.standIn(queue).unhealthy.Load() {
		return state, err
	}
	return s.confirmLeader(ctx, state, prefetch)
}

// isBlank reports whether a quorum queue has answered as it also does when its leader is missing or slow.
func isBlank(state amqp.Queue) bool { return state.Messages+state.Consumers == 0 }

func (s *system) confirmLeader(ctx context.Context, state amqp.Queue, prefetch int) (_ amqp.Queue, err error) {
	queue, q := state.Name, s.standIn(state.Name)
	if !q.unhealthy.Load() {
		err = s.tryConsuming(ctx, &s.control.pool, queue, prefetch)
	}
	if q.unhealthy.Load() || connectors.InDoubt(err) { // the fault may have been another queue's
		err = s.tryConsumingAlone(ctx, queue, prefetch)
	}
	closed, byBroker := errors.AsType[*wire.ConnectionError](err)
	unhealthy := byBroker && closed.Code == amqp.InternalError || errors.Is(err, errNoLeader)
	if unhealthy || err == nil {
		q.unhealthy.Store(unhealthy)
	}
	switch {
	case unhealthy:
		return state, connectors.Mark(connectors.ErrUnavailable, noLeader, queue)
	case err != nil:
		return state, err
	}
	state.Consumers = max(state.Consumers, q.deadConsumers()+1) // the one that was tried, until a prompt answer says otherwise
	return s.awaitUnread(ctx, state)
}

// observe is lookUpWithLeader for a caller that only inspects a stand-in or its holding queue. A test consumer beside a pipe's
// would take a message out of order, so one is started only if the queue promptly counts nothing, and while no source opens.
func (s *system) observe(ctx context.Context, standIn, queue string, prefetch int) (amqp.Queue, error) {
	release, err := acquire(ctx, s.standIn(standIn).opening)
	if err != nil {
		return amqp.Queue{}, err
	}
	defer release()
	state, err := s.lookUpPromptly(ctx, queue)
	if err != nil || !isBlank(state) {
		return state, err
	}
	if _, err := s.confirmLeader(ctx, state, prefetch); err != nil {
		return state, err
	}
	return s.lookUpPromptly(ctx, queue)
}

var errSlowCount = errors.New("the queue was too slow to count its messages")

// lookUpPromptly fails if a blank answer took as long as the broker waits for a leader, beyond the link's own delay.
func (s *system) lookUpPromptly(ctx context.Context, queue string) (amqp.Queue, error) {
	began := time.Now()
	state, err := s.lookUp(ctx, queue)
	took := time.Since(began)
	if err != nil || !isBlank(state) || took < countTimeout {
		return state, err
	}
	began = time.Now()
	err = s.call(ctx, roundTrip)
	if err == nil && took-time.Since(began) > countTimeout/2 {
		err = errSlowCount
	}
	return state, err
}

// provenEmpty checks with a test consumer that a quorum queue which counts nothing is really
// empty. It is false for a home, where that consumer could take an application's message.
func (s *system) provenEmpty(ctx context.Context, a *address) bool {
	if a.use != connectors.UseStandIn {
		return false
	}
	state, err := s.observe(ctx, a.Queue, a.Queue, 1)
	return err == nil && isBlank(state)
}

var errNoLeader = errors.New("the queue does not answer")

func (s *system) tryConsumingAlone(ctx context.Context, queue string, prefetch int) error {
	release, err := acquire(ctx, s.leaderChecks)
	if err != nil {
		return err
	}
	defer release()
	private := pool{system: s, purpose: "checking a queue"}
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, leaveTime)
		defer cancel()
		private.close(ctx)
	}()
	return s.tryConsuming(ctx, &private, queue, prefetch)
}

func (s *system) tryConsuming(ctx context.Context, on *pool, queue string, prefetch int) error {
	channel, err := on.channel(ctx, wire.Handler{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, leaderTimeout, errNoLeader)
	defer cancel()
	defer func() { _ = channel.Close(ctx) }() // the outcome is known already
	c := consumer{owner: s.consumerPrefix() + s.env.Instance, prefetch: prefetch}
	return classify(channel.Call(ctx, func(ch *amqp.Channel) error {
		if err := c.start(ch, queue); err != nil {
			return err
		}
		return roundTrip(ch)
	}))
}

// leaderWatch notices that a quorum queue has lost its leader, which its consumers are not told.
type leaderWatch struct {
	wasBlank bool   // at the last look
	lastTag  uint64 // of the last delivery before that look
	reported bool
}

// noteCount reports the queue as blocked once it has twice left the source's consumer out of its count, with no delivery in
// between: a slow leader does that once. The source stays open, since its consumer goes on under the next leader.
func (s *source) noteCount(state amqp.Queue) {
	s.mu.Lock()
	blank := isBlank(state) && s.settings.kind == quorum && s.current == s.main && s.main.consumer.prefetch > 0
	tag := s.main.lastTag
	s.mu.Unlock()
	last := s.leader
	s.leader = leaderWatch{blank, tag, blank && last.wasBlank && tag == last.lastTag}
	switch {
	case s.options.OnBlocked == nil:
	case s.leader.reported:
		s.options.OnBlocked(fmt.Sprintf(noLeader, s.address.Queue))
	case last.reported:
		s.options.OnBlocked("")
	}
}
