// Package migrate checks that a queue can move, follows its backlog to the new home,
// and accounts for its messages afterwards.
package migrate

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

// Env is what a move or an audit works with.
type Env struct{ ops.Env }

// mayUseState keeps a command that runs as root from making files that the bridge cannot
// open. A running bridge serves any store that exists.
func (e Env) mayUseState(bridgeRuns bool) bool {
	return !e.State.BelongsToAnotherUser() || bridgeRuns && e.State.Exists()
}

func (e Env) journalSpan(ctx context.Context) (first, last uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	return e.State.JournalSpan(ctx)
}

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

func inspect(ctx context.Context, system connectors.System, address connectors.Address) (connectors.QueueInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	return connectors.Inspect(ctx, system, address)
}

func examine(ctx context.Context, system connectors.System, address connectors.Address) (connectors.QueueInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	return connectors.Examine(ctx, system, address)
}

// count is inspect for a caller that needs only the numbers. In a sweep it first asks in the cheaper way.
func count(ctx context.Context, system connectors.System, address connectors.Address) (connectors.QueueInfo, error) {
	if _, sweeping := connectors.SweepStart(ctx); sweeping {
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		if info, err := connectors.Count(limited, system, address); err == nil && info.Ready != connectors.Unknown {
			return info, nil
		}
	}
	return inspect(ctx, system, address)
}

// manyQueues is the number from which one listing costs a broker less than a question about each.
const manyQueues = 250

// sweepOf returns the context for a pass over so many queues.
func sweepOf(ctx context.Context, queues int) context.Context {
	if queues < manyQueues {
		return ctx
	}
	return connectors.WithSweep(ctx)
}

// sweep is each for work that asks the brokers about queues. No answer is older than the call.
func sweep[T any](ctx context.Context, items []T, work func(context.Context, T)) {
	ctx = sweepOf(ctx, len(items))
	each(items, func(item T) { work(ctx, item) })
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
