// Package client adds to a connector what every use of it needs: time limits, the bridge's own
// queues, and failures in an operator's words.
package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

// maxCalls bounds the opening and provisioning that one system does at once, so
// that a thousand pipes starting together do not all time out together.
const maxCalls = 32

// CloseGrace is the time left for closing connections once a drain has timed out.
const CloseGrace = 2 * time.Second

// Options describe a system.
type Options struct {
	Kind     string
	Settings connectors.Settings
	Env      connectors.Env
	Timeout  time.Duration // how long it may stay silent

	SharedState bool          // instances share their return addresses
	ReplyTTL    time.Duration // the longest of any queue
}

// System is one configured system. It is safe for concurrent use.
type System struct {
	Options
	Name      string
	Connector connectors.System
	Lifetime  context.Context // ends with Close

	Dead            *OwnQueue
	ConnectorQueues []connectors.Address
	Replies         *OwnQueue // nil if the system cannot have one

	// LocalReplies is for callers that only this instance can reach. It differs from
	// Replies only where instances share their state.
	LocalReplies *OwnQueue

	// Suspect is set while the last probe of any destination there got no answer.
	Suspect atomic.Bool

	calls, closes chan struct{}
	end           context.CancelFunc
}

// Systems finds a system by name, in the current configuration. It returns nil if there is none.
type Systems func(name string) *System

// New returns a system without connecting to it.
func New(options Options) *System {
	s := &System{Options: options, Name: options.Env.System, Connector: options.Settings.Open(options.Env)}
	s.calls, s.closes = make(chan struct{}, maxCalls), make(chan struct{}, maxCalls)
	s.Lifetime, s.end = context.WithCancel(context.Background())
	s.nameOwnQueues()
	return s
}

// Close ends every connection.
func (s *System) Close(ctx context.Context) error {
	s.end()
	return s.Connector.Close(ctx)
}

// Endpoint places an address on the system.
func (s *System) Endpoint(address connectors.Address) convert.Endpoint {
	origins, _ := s.Settings.(connectors.OriginReader)
	return convert.Endpoint{System: s.Name, Kind: s.Kind, Address: address, Traits: address.Traits(), Origins: origins}
}

// Target is an address that belongs to no queue of the catalog.
func (s *System) Target(via convert.Role, name string, address connectors.Address) *convert.Target {
	return &convert.Target{Endpoint: s.Endpoint(address), Via: via, Name: name, Policy: convert.DefaultPolicy}
}

// Local reports whether this process serves the system, so that each instance has its own.
func (s *System) Local() bool {
	return s.Dead.Address.Traits().Local || s.Replies != nil && s.Replies.Address.Traits().Local
}

// Call runs f with the time limit, once fewer than maxCalls others are running.
func (s *System) Call(ctx context.Context, f func(context.Context) error) error {
	return s.call(ctx, s.Timeout, f)
}

func (s *System) call(ctx context.Context, limit time.Duration, f func(context.Context) error) error {
	select {
	case s.calls <- struct{}{}:
		defer func() { <-s.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := f(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no answer within %v: %w", limit, err)
	}
	return err
}

// AwaitTurnToClose limits how many sources close at once: thousands would take much memory, and all time out
// together. A turn ends with done, or after longestTurn, so that a silent system delays the others only briefly.
func (s *System) AwaitTurnToClose(ctx context.Context) (done func()) {
	const longestTurn = 250 * time.Millisecond
	select {
	case s.closes <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	release := func() { <-s.closes }
	timer := time.AfterFunc(longestTurn, release)
	return func() {
		if timer.Stop() {
			release()
		}
	}
}

// Provision creates a queue if it is missing.
func (s *System) Provision(ctx context.Context, address connectors.Address, options connectors.ProvisionOptions) (created bool, err error) {
	err = s.Call(ctx, func(ctx context.Context) error {
		change, err := connectors.Provision(ctx, s.Connector, address, options)
		created = change.Created
		return err
	})
	return created, err
}

// Depth counts the messages in a queue, or is connectors.Unknown. A missing queue has none.
func (s *System) Depth(ctx context.Context, address connectors.Address) (depth int64, err error) {
	err = s.Call(ctx, func(ctx context.Context) error {
		info, err := connectors.Inspect(ctx, s.Connector, address)
		depth = info.Ready + max(info.Unsettled, 0)
		if info.Ready == connectors.Unknown {
			depth = connectors.Unknown
		}
		return err
	})
	if errors.Is(err, connectors.ErrNoQueue) {
		return 0, nil
	}
	return depth, err
}

// ReplyAddress parses an address that an application chose. It refuses the bridge's dead-letter
// queue, connector queues and state, since the bridge would write there with its own rights.
func (s *System) ReplyAddress(replyTo string) (connectors.Address, error) {
	address, err := connectors.ReplyAddress(s.Settings, replyTo)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(replyTo, s.Env.Bridge+".state.") {
		return nil, fmt.Errorf("%q is part of the bridge's state", replyTo)
	}
	same := func(own connectors.Address) bool { return own.Key() == address.Key() }
	if same(s.Dead.Address) || slices.ContainsFunc(s.ConnectorQueues, same) {
		return nil, fmt.Errorf("%q is one of the bridge's own queues", replyTo)
	}
	return address, nil
}
