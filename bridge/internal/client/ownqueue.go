package client

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// ProvisionInterval is how long the bridge believes that a queue which it has seen still exists.
const ProvisionInterval = 30 * time.Second

// QueueNames returns the default names of a bridge's own queues.
func QueueNames(bridge, instance string, sharedState bool) connectors.BridgeQueueNames {
	names := connectors.BridgeQueueNames{
		Dead: bridge + ".dead", Connector: bridge + ".connector", Replies: bridge + ".replies", HoldingPrefix: bridge + ".holding.",
	}
	if !sharedState {
		names.Replies += "." + instance
	}
	return names
}

// ReplyQueueNames returns the names of all the reply queues and retry queues that an instance may create on a system.
func ReplyQueueNames(bridge, instance string, sharedState bool, systems []string) (names []string) {
	add := func(word, suffix string) {
		names = append(names, bridge+"."+word+suffix)
		for _, callers := range systems {
			names = append(names, bridge+"."+retryWord(word, callers)+suffix)
		}
	}
	if sharedState {
		add("replies", "")
		add("local-replies", "."+instance)
	} else {
		add("replies", "."+instance)
	}
	return names
}

func retryWord(word, callers string) string { return word + "-for-" + SafeName(callers) }

// SafeName replaces whatever some system forbids in a queue's name.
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

	system       *System
	word, suffix string // of a replies queue, whose name is BRIDGE.WORD[.INSTANCE]

	mu      sync.Mutex
	checked time.Time
	lacking error
}

func (s *System) nameOwnQueues() {
	own := connectors.BridgeQueuesOf(s.Settings, QueueNames(s.Env.Bridge, s.Env.Instance, s.SharedState))
	s.Dead, s.ConnectorQueues = &OwnQueue{system: s, Address: own.Dead}, own.ConnectorQueues
	perInstance := "." + s.Env.Instance
	if s.SharedState {
		s.Replies = s.repliesQueue("replies", "")
	} else {
		s.Replies = s.repliesQueue("replies", perInstance)
	}
	s.LocalReplies = s.Replies
	if s.SharedState && !s.Local() {
		s.LocalReplies = s.repliesQueue("local-replies", perInstance)
	}
}

// repliesQueue returns nil if the system has no replies.
func (s *System) repliesQueue(word, suffix string) *OwnQueue {
	names := QueueNames(s.Env.Bridge, s.Env.Instance, s.SharedState)
	names.Replies = s.Env.Bridge + "." + word + suffix
	address := connectors.BridgeQueuesOf(s.Settings, names).Replies
	if address == nil {
		return nil
	}
	q := &OwnQueue{system: s, Address: address, word: word, suffix: suffix}
	if suffix != "" { // an instance that never comes back must not leave its queues for ever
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
	return q.lacking == nil && time.Since(q.checked) < ProvisionInterval
}

// RetryQueue returns the queue where replies from q wait while their callers' system is down.
func (q *OwnQueue) RetryQueue(callers string) *OwnQueue {
	return q.system.repliesQueue(retryWord(q.word, callers), q.suffix)
}

// Ensure returns nil if the queue exists.
func (q *OwnQueue) Ensure(ctx context.Context) error {
	q.mu.Lock()
	checked, lacking := q.checked, q.lacking
	q.mu.Unlock()
	if time.Since(checked) < ProvisionInterval {
		return lacking
	}
	_, err := q.system.Provision(ctx, q.Address, q.Options)
	if err == nil || connectors.NeedsOperator(err) {
		q.mu.Lock()
		q.checked, q.lacking = time.Now(), err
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
