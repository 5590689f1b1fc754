package rabbitmq

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	limitsTTL          = 5 * time.Minute
	limitsTTLWhileFull = 10 * time.Second // someone may raise the limit, or unbind the queue

	// A pipe waits so long for the management API, and then goes on with what was known before.
	limitsWait = 5 * time.Second

	dropHead = "drop-head"
)

// lengthLimit is the most messages that a queue holds.
type lengthLimit struct {
	queue    string
	messages int
	receives func(routingKey string) bool
}

// lengthLimits are a virtual host's length limits, as the management API tells them.
type lengthLimits struct {
	rejecting map[string][]lengthLimit // by exchange: the bound queues that refuse messages when full
	dropping  map[string]lengthLimit   // by queue: those that discard their oldest
}

// lengthLimits never fails: what it cannot learn is left to the broker's refusals.
func (s *system) lengthLimits(ctx context.Context, maxAge time.Duration) lengthLimits {
	if s.settings.ManagementURL == "" {
		return lengthLimits{}
	}
	ctx, cancel := context.WithTimeout(ctx, limitsWait)
	defer cancel()
	_, _ = s.limits.get(ctx, "", maxAge, func(ctx context.Context) (lengthLimits, error) {
		if t, err := s.fetchTopology(ctx); err == nil {
			return t.lengthLimits(), nil
		}
		return s.limits.last("").value, nil // so that each pipe does not wait for the same failure
	})
	return s.limits.last("").value
}

func (t *topology) lengthLimits() lengthLimits {
	l := lengthLimits{rejecting: map[string][]lengthLimit{}, dropping: map[string]lengthLimit{}}
	for i := range t.Queues {
		limit, overflow := lengthLimitOf(&t.Queues[i])
		switch {
		case limit.messages <= 0:
			continue
		case overflow == dropHead:
			l.dropping[limit.queue] = limit
			continue
		}
		byExchange := map[string][]binding{}
		for _, b := range t.boundTo[limit.queue] {
			byExchange[b.Source] = append(byExchange[b.Source], b)
		}
		for exchange, bindings := range byExchange {
			if kind := t.exchangeTypes[exchange]; isRoutedByKey(kind) {
				limit.receives = func(key string) bool {
					return slices.ContainsFunc(bindings, func(b binding) bool { return b.routes(kind, key) })
				}
				l.rejecting[exchange] = append(l.rejecting[exchange], limit)
			}
		}
	}
	return l
}

// lengthLimitOf gives a limit of 0 for a queue that has none.
func lengthLimitOf(q *queueFacts) (limit lengthLimit, overflow string) {
	length, _ := q.limit("max-length")
	overflow, _ = q.setting("overflow")
	name := q.Name
	limit = lengthLimit{queue: name, messages: int(length), receives: func(key string) bool { return key == name }}
	return limit, cmp.Or(overflow, dropHead)
}

// dropHeadLimit goes by the queue's arguments alone where there is no management API.
func (s *system) dropHeadLimit(ctx context.Context, a *address) (lengthLimit, bool) {
	if s.settings.ManagementURL != "" {
		limit, ok := s.lengthLimits(ctx, limitsTTLWhileFull).dropping[a.Queue]
		return limit, ok
	}
	q := s.probeArguments(ctx, a)
	limit, overflow := lengthLimitOf(&q)
	return limit, limit.messages > 0 && overflow == dropHead
}

// inDoubtCounts are, for each queue, the messages whose channel ended before they were confirmed.
type inDoubtCounts struct {
	mu      sync.Mutex
	byQueue map[string]int
}

func (c *inDoubtCounts) add(r route) {
	if r.exchange != "" || strings.HasPrefix(r.key, reservedPrefix) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byQueue == nil {
		c.byQueue = map[string]int{}
	}
	c.byQueue[r.key]++
}

func (c *inDoubtCounts) take(queue string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.byQueue, queue)
	return c.byQueue[queue]
}
