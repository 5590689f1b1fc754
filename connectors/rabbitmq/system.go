package rabbitmq

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/qbridge/qbridge/connectors"
)

type system struct {
	settings *settings
	env      connectors.Env
	alive    context.Context
	stop     context.CancelFunc
	lastNode atomic.Int64

	// RabbitMQ slows or stops a connection that publishes as a whole. So reading has
	// one to itself, and a flood is kept apart from the pipes that send little.
	reading, publishing, flooding pool

	control      *control
	channelLimit channelLimit
	down         sync.Map // for each queue whose last look-up timed out, the timeout of the next
	inDoubt      inDoubtCounts
	running      atomic.Bool // this is the bridge, and not a command
	leaderChecks chan struct{}

	// The broker logs each of the refusals that tell these three.
	rights    cache[struct{}]
	types     cache[string]
	arguments cache[queueFacts]

	topology  cache[*topology]
	limits    cache[lengthLimits]
	parkingIn cache[string]
	nodeDown  cache[bool]
	homeSeen  cache[struct{}]
	bindings  cache[exchangeBindings]

	// For Count.
	countedTypes cache[string]
	hasFallbacks cache[bool]

	mu           sync.Mutex
	standIns     map[string]*standIn // by queue
	stopRenewing context.CancelFunc
}

var (
	_ connectors.Requester  = (*system)(nil)
	_ connectors.Discoverer = (*system)(nil)
)

func (s *settings) Open(env connectors.Env) connectors.System {
	sys := &system{settings: s, env: env, standIns: map[string]*standIn{}, stopRenewing: func() {}}
	sys.leaderChecks = make(chan struct{}, maxLeaderChecks)
	sys.alive, sys.stop = context.WithCancel(context.Background())
	sys.reading = pool{system: sys, purpose: "reading"}
	sys.publishing = pool{system: sys, purpose: "publishing"}
	sys.flooding = pool{system: sys, purpose: "bulk publishing"}
	sys.control = newControl(sys)
	sys.channelLimit.turn = make(chan struct{}, 1)
	return sys
}

func (s *system) Close(ctx context.Context) error {
	s.stop()
	var closing sync.WaitGroup
	for _, p := range []*pool{&s.reading, &s.publishing, &s.flooding, &s.control.pool} {
		closing.Go(func() { p.close(ctx) })
	}
	closing.Wait()
	return nil
}
