package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// countMemory is long because the broker logs each probe of a queue's type, and each look-up of a missing queue.
const countMemory = 15 * time.Minute

var uncounted = connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown}

// Count costs one passive declaration while the queue has a consumer.
func (s *system) Count(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	a, ok := at.(*address)
	if !ok || !a.hasQueue() {
		return uncounted, nil
	}
	state, err := s.lookUpPromptly(ctx, a.Queue)
	if errors.Is(err, errSlowCount) {
		return uncounted, nil
	}
	if err != nil {
		s.countedTypes.forget(a.Queue) // it may come back as another type
		return uncounted, err
	}
	if a.deadLetters != nil && !s.mayHaveFallbacks(ctx, a) {
		a = &address{Queue: a.Queue, own: true}
	}
	info, _, err := s.countMessages(ctx, a, state)
	if err != nil || state.Consumers > 0 { // so it is no stream, and has a leader
		return info, err
	}
	switch kind, err := s.countedType(ctx, a.Queue); {
	case err != nil:
		return uncounted, err
	case kind == stream && a.use == connectors.UseStandIn && !a.own:
		err := s.countStream(ctx, a, &info)
		return info, err
	case kind == stream: // its readers keep their own offsets
		return uncounted, nil
	case kind == quorum && isBlank(state) && s.confirmZero(ctx, &queueFacts{Name: a.Queue, fromAPI: s.settings.ManagementURL != ""}, 0) != "":
		return uncounted, nil
	default:
		return info, nil
	}
}

// countedType assumes a quorum queue if the login may not probe the type, since its count of zero is the least reliable.
func (s *system) countedType(ctx context.Context, queue string) (string, error) {
	return s.countedTypes.get(ctx, queue, countMemory, func(ctx context.Context) (string, error) {
		// For statistics, the API would go through every consumer and channel.
		if facts, _ := s.queryQueue(ctx, queue, "disable_stats=true"); facts.Type != "" {
			return facts.Type, nil
		}
		kind, err := s.queueType(ctx, queue)
		if isHidden(err) {
			return quorum, nil
		}
		return kind, err
	})
}

func (s *system) mayHaveFallbacks(ctx context.Context, a *address) bool {
	if slices.Contains(a.deadLetters.fallbacks, s.parkingIn.last("").value) {
		s.hasFallbacks.forget("")
		return true
	}
	has, err := s.hasFallbacks.get(ctx, "", countMemory, func(ctx context.Context) (bool, error) {
		return slices.ContainsFunc(a.deadLetters.fallbacks, func(queue string) bool {
			_, err := s.lookUp(ctx, queue)
			return !errors.Is(err, connectors.ErrNoQueue) && !isHidden(err)
		}), nil
	})
	return has || err != nil
}
