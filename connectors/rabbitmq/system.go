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
	down         downQueues
	limits       limitsCache
	inDoubt      inDoubtCounts
	parkingIn    atomic.Pointer[deadLetterChoice]
	rights       rights
	topology     topologyCache

	running      atomic.Bool // this is the bridge, and not a command
	leaderChecks chan struct{}
	nodeCheck    nodeCheck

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
	sys.leaderChecks, sys.nodeCheck.turn = make(chan struct{}, maxLeaderChecks), make(chan struct{}, 1)
	sys.alive, sys.stop = context.WithCancel(context.Background())
	sys.reading = pool{system: sys, purpose: "reading"}
	sys.publishing = pool{system: sys, purpose: "publishing"}
	sys.flooding = pool{system: sys, purpose: "bulk publishing"}
	sys.control = newControl(sys)
	sys.channelLimit = channelLimit{turn: make(chan struct{}, 1), trials: pool{system: sys, purpose: "channel limit"}}
	return sys
}

func (s *system) Close(ctx context.Context) error {
	s.stop()
	var closing sync.WaitGroup
	for _, p := range []*pool{&s.reading, &s.publishing, &s.flooding, &s.control.pool, &s.channelLimit.trials} {
		closing.Go(func() { p.close(ctx) })
	}
	closing.Wait()
	return nil
}
