package rabbitmq

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// To describe one queue, the management API goes through the statistics of every consumer and channel.
// So a pass over many queues lists them once, and asks singly only about those that are in use.

// countedColumns are those of queueStats.
const countedColumns = "messages,messages_unacknowledged,message_bytes,message_stats"

// sweepListing is what a topology has in addition if it was fetched for a sweep.
type sweepListing struct {
	began time.Time // zero if it was not

	consumersOnce sync.Once
	consumers     map[string][]consumerFacts // by queue
}

// listed returns a queue from the sweep's listing. It reports true only during a sweep, for an
// idle queue whose listed counts equal those in state, and whose consumers are all a bridge's.
func (s *system) listed(ctx context.Context, state amqp.Queue) (_ queueFacts, _ *topology, ok bool, _ error) {
	if _, sweeping := connectors.SweepStart(ctx); !sweeping {
		return queueFacts{}, nil, false, nil
	}
	t, err := s.recentTopology(ctx)
	if err != nil || t.queues[state.Name] == nil {
		return queueFacts{}, nil, false, err
	}
	q := *t.queues[state.Name]
	idle := q.Unacknowledged == 0 && q.Totals.Publishing.PerSecond == 0 && q.Totals.Delivering.PerSecond == 0
	if !idle || q.Messages != int64(state.Messages) || q.Consumers != state.Consumers || q.kind() == stream {
		return queueFacts{}, nil, false, nil
	}
	q.fromAPI = true
	if q.Consumers > 0 {
		q.ConsumerDetails = s.consumersIn(ctx, t)[q.Name]
	}
	isApplication := func(c consumerFacts) bool { return !strings.HasPrefix(c.Tag, s.consumerPrefix()) }
	return q, t, len(q.ConsumerDetails) == q.Consumers && !slices.ContainsFunc(q.ConsumerDetails, isApplication), nil
}

// isListedWithoutHolding spares a sweep the look-ups of missing holding queues, each of which
// costs a channel and a line in the broker's log. A classic queue does not get one later.
func (s *system) isListedWithoutHolding(ctx context.Context, queue string) bool {
	_, sweeping := connectors.SweepStart(ctx)
	t := s.topology.last("").value
	return sweeping && t != nil && t.queues[queue] != nil && t.queues[queue].kind() == classic && t.queues[s.holdingQueue(queue)] == nil
}

// topologySince may first have to wait out a fetch that began too early.
func (s *system) topologySince(ctx context.Context, start time.Time) (*topology, error) {
	for {
		last := s.topology.last("")
		if t := last.value; t != nil && !t.sweep.began.Before(start) {
			return t, nil
		}
		if _, err := s.topology.get(ctx, "", time.Since(last.at), s.fetchTopology); err != nil {
			return nil, err
		}
	}
}

// consumersIn has only the consumers' tags, and none if they cannot be listed.
func (s *system) consumersIn(ctx context.Context, t *topology) map[string][]consumerFacts {
	t.sweep.consumersOnce.Do(func() {
		var all []struct {
			consumerFacts
			Queue struct{ Name string }
		}
		if s.get(ctx, "consumers", "", "columns=consumer_tag,queue.name", &all) != nil {
			return
		}
		t.sweep.consumers = make(map[string][]consumerFacts, len(all))
		for _, c := range all {
			t.sweep.consumers[c.Queue.Name] = append(t.sweep.consumers[c.Queue.Name], c.consumerFacts)
		}
	})
	return t.sweep.consumers
}
