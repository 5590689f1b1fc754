package pipe

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

const (
	// A reply or report waits this long for its caller's queue to get a leader.
	unavailableWait = 10 * time.Second

	// Where there can be no retry queue, a reply waits this long for its caller's system.
	outageWait = 30 * time.Second
)

// retryQueues keeps one caller's outage from holding up the others. Replies for a system that is
// down move to a queue of their own beside the replies queue, and a pipe of their own reads that.
// It is safe for concurrent use, and a nil one does nothing.
type retryQueues struct {
	run *run

	mu    sync.Mutex
	inUse map[string]*Pipe // by the callers' system
}

// inUseFor returns the queue where replies for a system go just now, or nil.
func (q *retryQueues) inUseFor(callers string) connectors.Address {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.inUse[callers]; p != nil {
		return p.Address
	}
	return nil
}

// use sends the replies for a system to its retry queue from now on. It reports false if there can be none.
func (q *retryQueues) use(ctx context.Context, callers string) bool {
	if q == nil {
		return false
	}
	queue := q.run.Replies.RetryQueue(callers)
	if queue.Address.Traits().PushOnly || queue.Ensure(ctx) != nil {
		return false
	}
	p := q.read(queue)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inUse[callers] = p
	return true
}

func (q *retryQueues) read(queue *client.OwnQueue) *Pipe {
	plan := q.run.Plan
	plan.lease = plan.leaseName()
	plan.Name, plan.Address, plan.Options, plan.Replies = queue.Address.String(), queue.Address, queue.Options, nil
	return q.run.startChild(plan)
}

// resume reads the retry queues in which an earlier run left replies.
func (q *retryQueues) resume(ctx context.Context) {
	if q == nil || q.run.Traits.PushOnly {
		return
	}
	for _, callers := range q.run.env.SystemNames() {
		if callers == q.run.System {
			continue
		}
		queue := q.run.Replies.RetryQueue(callers)
		switch depth, err := q.run.From.Depth(ctx, queue.Address); {
		case connectors.NeedsOperator(err), err == nil && depth == 0:
		case err == nil && depth > 0:
			q.use(ctx, callers)
		default: // its depth is unknown
			q.read(queue)
		}
	}
}

// retireEmpty lets replies go straight to their callers again, where none waits before them.
func (q *retryQueues) retireEmpty(ctx context.Context) {
	if q == nil {
		return
	}
	q.mu.Lock()
	inUse := maps.Clone(q.inUse)
	q.mu.Unlock()
	for callers, p := range inUse {
		depth, err := p.From.Depth(ctx, p.Address)
		if status := p.meter.snapshot(); err == nil && depth <= 0 && status.Held() == 0 && status.State == Running {
			q.mu.Lock()
			delete(q.inUse, callers)
			q.mu.Unlock()
		}
	}
}

// unblockReplies gets the oldest reply out of the way if it has failed, and reports whether it did.
func (s *session) unblockReplies() bool {
	failed := convert.Filter(s.held, func(t *convert.Transfer) bool { return t.IsPending() && t.Failure != nil && t.Target.IsAnswer() })
	if len(failed) == 0 || s.work.Err() != nil {
		return false
	}
	t := failed[0]
	systemDown := client.TimedOut(t.Failure) || connectors.InDoubt(t.Failure) && !s.side.Reachable(s.pipe.env.System(t.Target.System))
	if systemDown { // which says nothing about the caller's own queue
		t.Failures, s.lastOutage = 0, time.Now()
	}
	switch {
	case systemDown && s.retryQueues == nil: // this is a retry queue, where all wait for that system
		return false
	case systemDown && s.retryQueues.use(s.work, t.Target.System):
		t.Failure = nil
		return true
	case systemDown && time.Since(t.TakenAt) < outageWait:
		return false
	case !systemDown && (t.Failures < 2 || s.awaitsLeader(t, t.Failure)):
		return false
	}
	t.Park(t.Failure.Error())
	return true
}

// awaitsLeader reports whether a reply, or the report on t, should wait longer for its queue to come back.
func (s *session) awaitsLeader(t *convert.Transfer, failure error) bool {
	return connectors.Refused(failure) && min(time.Since(t.TakenAt), time.Since(s.lastOutage)) < unavailableWait
}
