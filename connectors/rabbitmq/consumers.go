package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	// leaveTime is how long a quorum queue gets to notice that a consumer has left.
	leaveTime = time.Second

	// deadAfter is how long a consumer must look dead, with a node down, before it is ignored.
	deadAfter = 10 * time.Second

	// unreachableMemory is how long one look at the cluster's nodes answers for all queues.
	unreachableMemory = 2 * time.Second
)

// checkMain fails unless the source may start to consume its queue.
func (s *source) checkMain(ctx context.Context) (err error) {
	if s.settings.hidden {
		return nil
	}
	prefetch := 1
	if s.settings.kind != quorum || s.settings.limit == 0 {
		prefetch = 0
	}
	if s.exclusive() {
		s.main.backlog, err = s.system.checkUnread(ctx, s.address.Queue, s.settings.kind, prefetch)
	} else {
		_, err = s.system.lookUpWithLeader(ctx, s.address.Queue, prefetch)
	}
	return err
}

// checkStillBusy spares a waiting pipe from learning its queue's settings at each retry, which
// leaves errors in the broker's log.
func (s *source) checkStillBusy(ctx context.Context) error {
	if s.standIn.busyKind == "" || !s.exclusive() {
		return nil
	}
	_, err := s.system.checkUnread(ctx, s.address.Queue, s.standIn.busyKind, 0)
	if errors.Is(err, connectors.ErrBusy) {
		return err
	}
	s.standIn.busyKind = ""
	return nil
}

// checkUnread fails if a queue has a live consumer, and else counts its messages.
func (s *system) checkUnread(ctx context.Context, queue, kind string, prefetch int) (ready int, err error) {
	q := s.standIn(queue)
	state, err := s.lookUpWithLeader(ctx, queue, prefetch)
	if err == nil {
		state, err = s.awaitUnread(ctx, state)
	}
	switch {
	case err != nil, !q.hasOthers(state.Consumers, 0):
		return state.Messages, err
	case kind == quorum && s.allDead(ctx, q, state):
		s.env.Log.Warn("ignoring consumers that the queue still counts, since their node is down: one that outlasts the node's return"+
			" holds messages until the queue has a new leader", "queue", queue, "consumers", state.Consumers)
		return state.Messages, nil
	}
	return 0, s.busy(ctx, queue)
}

// awaitUnread looks again for a while if a queue has consumers that may have left.
func (s *system) awaitUnread(ctx context.Context, state amqp.Queue) (amqp.Queue, error) {
	dead := s.standIn(state.Name).deadConsumers()
	for pause := lookUpAfter; state.Consumers > dead && pause < leaveTime; pause *= 3 {
		wait.Sleep(ctx, pause)
		later, err := s.lookUpPromptly(ctx, state.Name)
		switch {
		case err == nil:
			state = later
		case !errors.Is(err, errSlowCount):
			return later, err
		}
	}
	return state, nil
}

func (s *system) busy(ctx context.Context, queue string) error {
	facts, _ := s.managedQueue(ctx, queue)
	var names string
	for _, c := range facts.ConsumerDetails {
		if !strings.HasPrefix(c.Tag, s.consumerPrefix()+s.env.Instance+":") {
			names += ", " + c.String()
		}
	}
	return connectors.Mark(connectors.ErrBusy, "queue %q has another consumer%s: stop that, or set shared: true on the address", queue, names)
}

// Recheck costs one round trip while all is well. A queue that is deleted or replaced cancels its consumer.
func (s *source) Recheck(ctx context.Context) error {
	if err := s.system.rebind(ctx, s.address); err != nil {
		return err
	}
	if s.settings.hidden || !s.exclusive() && s.settings.kind != quorum {
		return nil
	}
	s.mu.Lock()
	oldest, pastHolding := s.main.oldestConsumer(), s.current == s.main
	s.mu.Unlock()
	if s.exclusive() && pastHolding && s.standIn.hasHolding.Load() {
		state, exists, err := s.system.lookUpHolding(ctx, s.address.Queue)
		s.standIn.hasHolding.Store(exists || err != nil) // the broker logs each look-up of a deleted one
		if state.Messages > 0 {
			return connectors.Mark(connectors.ErrUnavailable, "more messages have reached the holding queue of %q", s.address.Queue)
		}
	}

	err := s.checkAlone(ctx, oldest)
	for looks := 1; errors.Is(err, connectors.ErrBusy) && looks < 3; looks++ {
		wait.Sleep(ctx, leaveTime)
		err = s.checkAlone(ctx, oldest)
	}
	if errors.Is(err, connectors.ErrBusy) {
		return s.system.busy(ctx, s.address.Queue)
	}
	return err
}

// checkAlone fails with ErrBusy if a queue that is not shared counts more consumers than the source has had since the given one.
func (s *source) checkAlone(ctx context.Context, oldest int) error {
	state, err := s.main.lookUp(ctx)
	if err != nil {
		return err
	}
	s.noteCount(state)
	if state.Consumers == 0 || !s.exclusive() {
		return nil
	}
	s.mu.Lock()
	own := s.main.consumersSince(oldest)
	s.mu.Unlock()
	if s.standIn.hasOthers(state.Consumers, own) {
		return connectors.ErrBusy
	}
	return nil
}

// deadConsumers is for a quorum queue, which goes on counting the consumers of a node that
// is down until the node returns or is removed. AMQP does not tell them from live ones.
type deadConsumers struct {
	known int
	lost  int       // this process's, when their connection was lost
	since time.Time // when the others began to look dead
	ready int       // the queue's messages at the last look
}

// hasOthers reports whether any of a queue's consumers is neither dead nor the caller's, which has own at most.
// If none is, it forgets the dead ones that the queue no longer counts.
func (q *standIn) hasOthers(consumers, own int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if consumers > own+q.dead.known {
		return true
	}
	q.dead = deadConsumers{known: min(q.dead.known, consumers-min(own, 1))}
	return false
}

// allDead reports whether a queue's consumers can be ignored. They can if this process
// lost as many, and the broker has had time to drop them. While a node is down, they
// also can if messages are waiting and they take none.
func (s *system) allDead(ctx context.Context, q *standIn, state amqp.Queue) bool {
	q.mu.Lock()
	d := &q.dead
	ours := state.Consumers <= d.known+d.lost
	if d.since.IsZero() || !ours && (d.ready == 0 || state.Messages < d.ready) {
		d.since = time.Now()
	}
	d.ready = state.Messages
	waited := time.Since(d.since)
	q.mu.Unlock()

	heartbeat := cmp.Or(s.settings.nodes[0].heartbeat, defaultHeartbeat)
	dropped := ours && waited > 3*heartbeat
	if !dropped && (waited < deadAfter || !s.hasUnreachableNode(ctx)) {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dead = deadConsumers{known: state.Consumers}
	return true
}

func (s *system) hasUnreachableNode(ctx context.Context) bool {
	down, _ := s.nodeDown.get(ctx, "", unreachableMemory, func(ctx context.Context) (bool, error) {
		return slices.ContainsFunc(s.settings.nodes, func(n node) bool { return s.isUnreachable(ctx, n) }), nil
	})
	return down
}

func (s *system) isUnreachable(ctx context.Context, n node) bool {
	ctx, cancel := context.WithTimeout(ctx, unreachableMemory)
	defer cancel()
	conn, err := s.settings.dial(ctx, n, s.connectionName("node check"))
	if err == nil {
		conn.Close(ctx)
	}
	return err != nil && !errors.Is(err, connectors.ErrDenied)
}
