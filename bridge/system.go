package bridge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// maxCalls bounds the opening and provisioning that one system does at once, so
	// that a thousand pipes starting together do not all time out together.
	maxCalls = 32

	// recheckInterval is how long the bridge believes what it saw of a queue.
	recheckInterval = 30 * time.Second
)

// system is a connector's System, and the bridge's own queues on it.
type system struct {
	connectors.System
	name     string
	kind     string
	settings connectors.Settings
	revision string
	timeout  time.Duration
	calls    chan struct{}
	scanning chan struct{} // keeps two scans from hiding dead letters from each other

	alive  context.Context
	retire context.CancelFunc

	dead    *ownQueue
	inlets  []connectors.Address
	replies *ownQueue // nil if the system cannot have one

	// localReplies are those for callers that only this instance can reach. They
	// differ from replies only where instances share their state.
	localReplies *ownQueue

	statePrefix string // begins the state's subjects, on a system that holds it
}

func (b *Bridge) newSystem(config *Config, name string) *system {
	declared := config.Systems[name]
	env := connectors.Env{Bridge: config.Name, Instance: config.Instance, System: name, Log: b.log.With("system", name)}
	env.Replaceable = b.services.Leases != nil
	if spool := b.services.Spool; spool != nil {
		env.Spool = func(ctx context.Context, queue string) (connectors.System, connectors.Address, error) {
			return spool(ctx, name, queue)
		}
	}
	if b.services.Store != nil {
		env.Store = b.services.Store(name)
	}
	s := &system{
		System: declared.Settings.Open(env), name: name, kind: declared.Kind, settings: declared.Settings, revision: declared.Revision,
		timeout: config.ConfirmTimeout, calls: make(chan struct{}, maxCalls), scanning: make(chan struct{}, 1),
		statePrefix: config.Name + ".state.",
	}
	s.alive, s.retire = context.WithCancel(context.Background())

	own := func(replies string) connectors.BridgeQueues {
		return connectors.BridgeQueuesOf(s.settings, connectors.BridgeQueueNames{
			Dead: config.Name + ".dead", Connector: config.Name + ".connector", Replies: config.Name + replies,
		})

	}
	mine := own(".replies." + config.Instance)
	s.dead, s.inlets, s.replies = s.newOwnQueue(mine.Dead), mine.ConnectorQueues, s.newOwnQueue(mine.Replies)
	s.localReplies = s.replies
	if b.services.Leases != nil {
		s.replies = s.newOwnQueue(own(".replies").Replies)
		if s.localReplies = s.replies; !s.local() {
			s.localReplies = s.newOwnQueue(own(".local-replies." + config.Instance).Replies)
		}
	}
	return s
}

// local reports whether this process serves the system, so that each instance has its own.
func (s *system) local() bool {
	return s.dead.address.Traits().Local || s.replies != nil && s.replies.address.Traits().Local
}

// call runs f in its turn, with the time limit.
func (s *system) call(ctx context.Context, f func(context.Context) error) error {
	select {
	case s.calls <- struct{}{}:
		defer func() { <-s.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := f(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no answer within %v: %w", s.timeout, err)
	}
	return err
}

func (s *system) provision(ctx context.Context, address connectors.Address, options connectors.ProvisionOptions) error {
	return s.call(ctx, func(ctx context.Context) error {
		_, err := connectors.Provision(ctx, s.System, address, options)
		return err
	})
}

// replyAddress parses an address that an application chose. The bridge writes there
// with its own rights, so its dead letters, inlets and state are out of bounds.
func (s *system) replyAddress(replyTo string) (connectors.Address, error) {
	address, err := connectors.ReplyAddress(s.settings, replyTo)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(replyTo, s.statePrefix) {
		return nil, fmt.Errorf("%q is part of the bridge's state", replyTo)
	}
	for _, own := range append([]connectors.Address{s.dead.address}, s.inlets...) {
		if own.Key() == address.Key() {
			return nil, fmt.Errorf("%q is one of the bridge's own queues", replyTo)
		}
	}
	return address, nil
}

// ownQueue is a queue that the bridge creates for itself when it first needs it.
type ownQueue struct {
	system  *system
	address connectors.Address

	mu      sync.Mutex
	checked time.Time
	lacking error
}

func (s *system) newOwnQueue(address connectors.Address) *ownQueue {
	if address == nil {
		return nil
	}
	return &ownQueue{system: s, address: address}
}

// ensure returns nil if the queue exists.
func (q *ownQueue) ensure(ctx context.Context) error {
	q.mu.Lock()
	checked, lacking := q.checked, q.lacking
	q.mu.Unlock()
	if time.Since(checked) < recheckInterval {
		return lacking
	}
	err := q.system.provision(ctx, q.address, connectors.ProvisionOptions{})
	if err == nil || cannotBeHad(err) {
		q.mu.Lock()
		q.checked, q.lacking = time.Now(), err
		q.mu.Unlock()
	}
	return err
}

// doubt makes the next ensure ask the system.
func (q *ownQueue) doubt() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.checked = time.Time{}
}

// cannotBeHad tells a queue that an administrator would have to provide from an outage.
func cannotBeHad(err error) bool {
	return errors.Is(err, connectors.ErrNoQueue) || errors.Is(err, connectors.ErrDenied) || errors.Is(err, errors.ErrUnsupported)
}
