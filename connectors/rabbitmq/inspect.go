package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (s *system) Inspect(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	info, err := s.inspect(ctx, at, false)
	if a, ok := at.(*address); ok && a.reply && errors.Is(err, connectors.ErrNoQueue) {
		if through, split := splitReplyAddress(a.Queue); split {
			return s.inspectSplit(ctx, through)
		}
	}
	return info, err
}

func (s *system) Examine(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	info, err := s.inspect(ctx, at, true)
	if a, ok := at.(*address); ok && a.hasQueue() && errors.Is(err, connectors.ErrNoQueue) {
		q, neighbours := s.onceCreated(ctx, a)
		info.Limits, info.Behaviour = q.limits(), s.behaviourOf(ctx, q, neighbours)
	}
	return info, err
}

// onceCreated describes a missing queue as the virtual host's default type and policies would make it.
func (s *system) onceCreated(ctx context.Context, a *address) (*queueFacts, *topology) {
	q := a.facts()
	if s.settings.ManagementURL != "" {
		if t, err := s.recentTopology(ctx); err == nil {
			q.assumeType(s.defaultTypeIn(ctx, t))
			q.applyPolicies(t)
			return q, t
		}
	}
	q.unseen = "its policies"
	return q, &topology{}
}

func (s *system) defaultTypeIn(ctx context.Context, t *topology) string {
	t.typeOnce.Do(func() { t.defaultQueueType = s.defaultType(ctx) })
	return t.defaultQueueType
}

func (s *system) inspect(ctx context.Context, at connectors.Address, thorough bool) (connectors.QueueInfo, error) {
	a, ok := at.(*address)
	if !ok || !a.hasQueue() {
		return s.inspectExchange(ctx, at)
	}
	began := time.Now()
	state, err := s.lookUp(ctx, a.Queue)
	answeredIn := time.Since(began)
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	info, own, err := s.countMessages(ctx, a, state)
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	if own > s.standIn(a.Queue).deadConsumers() && info.Consumers == 0 && !thorough {
		return info, nil // a running pipe asks often, and only for its backlog
	}
	var kind string
	if a.use == connectors.UseStandIn {
		kind, err = s.probeType(ctx, a.Queue)
		if err := cmp.Or(err, checkKind(a, kind)); err != nil {
			return connectors.QueueInfo{}, err
		}
	}
	if kind == stream {
		if err := s.countStream(ctx, a, &info); err != nil || !thorough && s.running.Load() {
			return info, err
		}
	}

	q, neighbours, err := s.describe(ctx, a, state)
	if err != nil {
		info.Warnings = append(info.Warnings, fmt.Sprintf("the queue's settings and consumers are unknown: %v", err))
	}
	info.Advice = s.adviceOnCounters(neighbours, err)
	if thorough {
		q = s.examineQueue(ctx, a, q, state, neighbours, &info)
	}
	info.Warnings = append(info.Warnings, neighbours.deadEndWarnings(&q)...)
	applications, names := s.applications(&q, neighbours, state.Consumers, own)
	info.History = slices.Contains([]string{kind, q.kind()}, stream)
	if info.History {
		applications, names = s.streamApplications(&q, neighbours)
	}
	a.hideOwnExpiry(&q)
	onlyBridgeReads := a.isUnsharedStandIn() && applications == 0
	info.Warnings = append(info.Warnings, q.warnings(onlyBridgeReads)...)
	if (kind == quorum || thorough && q.kind() == quorum) && max(state.Messages, state.Consumers) == 0 {
		if advice := s.confirmZero(ctx, &q, answeredIn); advice != "" && !s.provenEmpty(ctx, a) {
			info.Ready, info.Unsettled, info.Consumers, info.Counters = connectors.Unknown, connectors.Unknown, connectors.Unknown, nil
			info.Advice = "a quorum queue also reports 0 messages when it has no leader: " + advice
			return info, nil
		}
	}
	info.Consumers, info.ConsumerNames = applications, names
	if info.Consumers == 0 {
		info.NotConsumed, info.MaybeNotConsumed = neighbours.purpose(&q)
	}
	return info, nil
}

// examineQueue fills in what only Examine gives, and returns the facts that it went by.
func (s *system) examineQueue(ctx context.Context, a *address, q queueFacts, state amqp.Queue, t *topology, info *connectors.QueueInfo) queueFacts {
	if !q.fromAPI {
		q = s.probeArguments(ctx, a)
	}
	info.Limits, info.Bytes = q.limits(), q.bytes(state)
	info.Counters, info.Behaviour = q.counters(state, t), s.behaviourOf(ctx, &q, t)
	return q
}

// hideOwnExpiry removes x-expires from the facts of the bridge's own queues, where it is deliberate and needs no warning.
func (a *address) hideOwnExpiry(q *queueFacts) {
	if a.own {
		delete(q.Arguments, argumentExpires)
	}
}

// countMessages also returns how many of the queue's consumers are this process's.
func (s *system) countMessages(ctx context.Context, a *address, state amqp.Queue) (info connectors.QueueInfo, own int, err error) {
	// Only the management API counts unacknowledged messages, and seconds late: too late to call a queue drained.
	info = connectors.QueueInfo{Ready: int64(state.Messages), Unsettled: connectors.Unknown, Shared: a.Shared}
	own, held := s.ownReaders(a.Queue)
	if state.Consumers == 0 || state.Consumers == own {
		info.Unsettled = held
	}
	info.Consumers = max(0, state.Consumers-own)
	err = cmp.Or(s.countHolding(ctx, a, &info), s.countFallbacks(ctx, a, &info))
	return info, own, err
}

// countFallbacks adds the dead letters that were parked while their own queue was unreachable.
func (s *system) countFallbacks(ctx context.Context, a *address, info *connectors.QueueInfo) error {
	if a.deadLetters == nil {
		return nil
	}
	for _, queue := range a.deadLetters.fallbacks {
		state, err := s.lookUp(ctx, queue)
		if err != nil && !errors.Is(err, connectors.ErrNoQueue) && !isHidden(err) {
			return err
		}
		info.Ready += int64(state.Messages)
	}
	return nil
}

func (s *system) adviceOnCounters(t *topology, apiErr error) string {
	switch {
	case apiErr != nil:
		return apiErr.Error()
	case s.settings.ManagementURL == "":
		return "set the system's management_url"
	case t.countsNothing():
		return "turn on the management plugin's message rates"
	default:
		return ""
	}
}

// applications leaves the bridge's consumers out of a queue's: this process's own, or those that the API names.
func (s *system) applications(q *queueFacts, t *topology, consumers, own int) (n int, names []string) {
	for _, c := range q.ConsumerDetails {
		if !strings.HasPrefix(c.Tag, s.consumerPrefix()) {
			names = append(names, c.describe(t))
		}
	}
	n = consumers - max(own, len(q.ConsumerDetails)-len(names))
	if n <= 0 {
		return 0, nil // the API is slow to forget them
	}
	return n, names
}

// streamApplications needs the management API, since a stream counts no consumers over AMQP.
func (s *system) streamApplications(q *queueFacts, t *topology) (n int, names []string) {
	if !q.fromAPI {
		return connectors.Unknown, nil
	}
	return s.applications(q, t, len(q.ConsumerDetails), 0)
}

func (s *system) inspectExchange(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	return uncounted, s.mayPublish(ctx, at)
}

// facts are what the address says of a queue that the bridge would create.
func (a *address) facts() *queueFacts {
	q := &queueFacts{Name: a.Queue, Type: a.kind(), Durable: !a.Transient, Arguments: jsonObject{}}
	for _, f := range a.Arguments {
		if f.Value.Kind() != message.KindNull {
			q.Arguments[f.Name] = f.Value.Text()
		}
	}
	return q
}

// describe asks the management API about a queue. Without an answer, it returns what the address says.
func (s *system) describe(ctx context.Context, a *address, state amqp.Queue) (queueFacts, *topology, error) {
	assumed := *a.facts()
	if s.settings.ManagementURL == "" {
		return assumed, &topology{}, nil
	}
	switch q, t, ok, err := s.listed(ctx, state); {
	case err != nil:
		return assumed, &topology{}, err
	case ok:
		return q, t, nil
	}
	q := queueFacts{fromAPI: true}
	if err := s.get(ctx, "queues", a.Queue, "", &q); err != nil {
		return assumed, &topology{}, err
	}
	neighbours, err := s.recentTopology(ctx)
	if err != nil {
		return q, &topology{}, err
	}
	q.applyPolicies(neighbours)
	return q, neighbours, nil
}
