package migrate

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const testLag = 6 * time.Second

// laggingQueue has had one message, whose acknowledgment is missing from its first few counts.
type laggingQueue struct {
	connectors.System
	takes      time.Duration
	shortLooks int32
	looks      atomic.Int32
	swept      time.Time
}

func (q *laggingQueue) Examine(ctx context.Context, _ connectors.Address) (connectors.QueueInfo, error) {
	time.Sleep(q.takes)
	q.swept, _ = connectors.SweepStart(ctx)
	c := &connectors.Counters{Lag: testLag, Received: 1, Acknowledged: 1}
	if q.looks.Add(1) <= q.shortLooks {
		c.Acknowledged = 0
	}
	return connectors.QueueInfo{Counters: c}, nil
}

func (q *laggingQueue) Inspect(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	return q.Examine(ctx, at)
}

func TestManyQueuesAreWeighedInFewRounds(t *testing.T) {
	for name, c := range map[string]struct {
		takes             time.Duration
		shortLooks, looks int32
		proved            bool
	}{
		"all add up":                        {0, 0, 1, true},
		"a round outlasts all the patience": {5 * time.Second, 1, 2, true},
		"and the counts stay short":         {5 * time.Second, 100, 3, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, queues, checks := time.Now(), make([]laggingQueue, manyQueues), make([]*placeCheck, manyQueues)
			for i := range checks {
				queues[i].takes, queues[i].shortLooks = c.takes, c.shortLooks
				p := &place{name: "a", system: &queues[i], address: plainAddress{}, info: connectors.QueueInfo{Counters: &connectors.Counters{Lag: testLag}}}
				checks[i] = &placeCheck{place: p, audit: &audit{Report: new(Report), history: newHistory("b", nil)}}
			}
			weighAll(t.Context(), checks)
			for i, check := range checks {
				q := &queues[i]
				if proved := check.finding == (finding{}); proved != c.proved || q.looks.Load() > c.looks {
					t.Fatalf("%s: after %d looks, queue %d has %+v", name, q.looks.Load(), i, check.finding)
				}
				if c.proved && q.swept.Sub(began) < testLag {
					t.Fatalf("%s: a listing begun after %v was trusted", name, q.swept.Sub(began))
				}
			}
		})
	}
}
