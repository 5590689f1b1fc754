// Package migrate checks that a queue can move, follows its backlog to the new home,
// and accounts for its messages afterwards.
package migrate

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// Systems lends the systems of a configuration. A *bridge.Bridge is Systems.
type Systems interface {
	System(name string) connectors.System
}

// Pipes returns the pipes that run now, on any instance. It reports false if no bridge answers.
type Pipes func(ctx context.Context) ([]bridge.PipeStatus, bool)

// route names a pipe.
type route struct{ queue, from, to string }

// byRoute keeps, of each route, the instance's pipe that does the work.
func byRoute(pipes []bridge.PipeStatus) map[route]bridge.PipeStatus {
	found := make(map[route]bridge.PipeStatus, len(pipes))
	for _, p := range pipes {
		r := route{p.Queue, p.From, p.To}
		if other, seen := found[r]; p.State != bridge.Standby && (!seen || other.State != bridge.Running) {
			found[r] = p
		}
	}
	return found
}

const brokerTimeout = 30 * time.Second

func inspect(ctx context.Context, system connectors.System, address connectors.Address) (connectors.QueueInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	return connectors.Inspect(ctx, system, address)
}

// each works on a few items at a time, since most of the work is waiting for brokers.
func each[T any](items []T, work func(T)) {
	var group errgroup.Group
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error { work(item); return nil })
	}
	_ = group.Wait() // no work fails
}
