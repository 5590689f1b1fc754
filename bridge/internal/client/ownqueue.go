package client

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// ProvisionInterval is how long the bridge believes that a queue which it has seen still exists.
const ProvisionInterval = 30 * time.Second

// repliesName names a replies queue: BRIDGE.WORD, and then .INSTANCE if it belongs to one.
type repliesName struct{ word, suffix string }

// repliesNames returns the names of System.Replies and System.LocalReplies.
func repliesNames(instance string, sharedState bool) (common, local repliesName) {
	if sharedState {
		return repliesName{"replies", ""}, repliesName{"local-replies", "." + instance}
	}
	own := repliesName{"replies", "." + instance}
	return own, own
}

func (n repliesName) of(bridge string) string { return bridge + "." + n.word + n.suffix }

func (n repliesName) retryFor(callers string) repliesName {
	return repliesName{n.word + "-for-" + SafeName(callers), n.suffix}
}

// QueueNames returns the default names of a bridge's own queues.
func QueueNames(bridge, instance string, sharedState bool) connectors.BridgeQueueNames {
	replies, _ := repliesNames(instance, sharedState)
	return connectors.BridgeQueueNames{
		Dead: bridge + ".dead", Connector: bridge + ".connector", Replies: replies.of(bridge), HoldingPrefix: bridge + ".holding.",
	}
}

// ReplyQueueNames returns the names of all the reply queues and retry queues that an instance may create on a system.
func ReplyQueueNames(bridge, instance string, sharedState bool, systems []string) (names []string) {
	common, local := repliesNames(instance, sharedState)
	for _, name := range slices.Compact([]repliesName{common, local}) {
		names = append(names, name.of(bridge))
		for _, callers := range systems {
			names = append(names, name.retryFor(callers).of(bridge))
		}
	}
	return names
}

// SafeName replaces the characters that some system forbids in a queue's name.
func SafeName(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' {
			return r
		}
		return '-'
	}, name)
}

// OwnQueue is a queue that the bridge creates for itself when it first needs it.
type OwnQueue struct {
	Address connectors.Address
	Options connectors.ProvisionOptions

	system *System
	name   repliesName // if it is a replies queue

	mu      sync.Mutex
	checked time.Time
	failure error // why only an operator can provide it
}

func (s *System) nameOwnQueues() {
	own := connectors.BridgeQueuesOf(s.Settings, QueueNames(s.Env.Bridge, s.Env.Instance, s.SharedState))
	s.Dead, s.ConnectorQueues = &OwnQueue{system: s, Address: own.Dead}, own.ConnectorQueues
	common, local := repliesNames(s.Env.Instance, s.SharedState)
	s.Replies = s.repliesQueue(common)
	s.LocalReplies = s.Replies
	if s.SharedState && !s.Local() {
		s.LocalReplies = s.repliesQueue(local)
	}
}

// repliesQueue returns nil if the system has no replies.
func (s *System) repliesQueue(name repliesName) *OwnQueue {
	names := QueueNames(s.Env.Bridge, s.Env.Instance, s.SharedState)
	names.Replies = name.of(s.Env.Bridge)
	address := connectors.BridgeQueuesOf(s.Settings, names).Replies
	if address == nil {
		return nil
	}
	q := &OwnQueue{system: s, Address: address, name: name}
	if name.suffix != "" { // an instance that never comes back must not leave its queues for ever
		q.Options.ExpireUnused = max(2*s.ReplyTTL, 7*24*time.Hour)
	}
	return q
}

// NewOwnQueue does not create the queue yet.
func (s *System) NewOwnQueue(address connectors.Address, options connectors.ProvisionOptions) *OwnQueue {
	return &OwnQueue{system: s, Address: address, Options: options}
}

// Exists reports whether Ensure would return nil without asking the system.
func (q *OwnQueue) Exists() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.failure == nil && time.Since(q.checked) < ProvisionInterval
}

// RetryQueue returns the queue where replies from q wait while their callers' system is down.
func (q *OwnQueue) RetryQueue(callers string) *OwnQueue {
	return q.system.repliesQueue(q.name.retryFor(callers))
}

// Ensure returns nil if the queue exists.
func (q *OwnQueue) Ensure(ctx context.Context) error {
	q.mu.Lock()
	checked, failure := q.checked, q.failure
	q.mu.Unlock()
	if time.Since(checked) < ProvisionInterval {
		return failure
	}
	_, err := q.system.Provision(ctx, q.Address, q.Options)
	if err == nil || connectors.NeedsOperator(err) {
		q.mu.Lock()
		q.checked, q.failure = time.Now(), err
		q.mu.Unlock()
	}
	return err
}

// Invalidate makes the next Ensure ask the system.
func (q *OwnQueue) Invalidate() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.checked = time.Time{}
}
