package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// chooseQueues returns the queues that names, globs and a collection select, in the catalog's order.
func chooseQueues(file *config.File, patterns []string, collection string) ([]*foreignq.Queue, error) {
	if len(patterns) == 0 && collection == "" {
		return nil, usageErrorf("name a queue or a glob, or give --collection")
	}
	all, chosen := file.Catalog.Queues(), map[string]bool{}
	if collection != "" {
		names, err := admin.Queues{Collection: collection}.Resolve(file.Catalog)
		if err != nil {
			return nil, usageErrorf("%w", err)
		}
		for _, name := range names {
			chosen[name] = true
		}
	}
	for _, pattern := range patterns {
		if file.Catalog.Queue(pattern) != nil || !strings.ContainsAny(pattern, "*?[") {
			if _, err := findQueue(file, pattern); err != nil {
				return nil, err
			}
			chosen[pattern] = true
			continue
		}
		matches := 0
		for _, q := range all {
			matched, err := ops.MatchGlob(pattern, q.Name)
			if err != nil {
				return nil, usageErrorf("%q is not a valid glob", pattern)
			}
			if matched {
				chosen[q.Name] = true
				matches++
			}
		}
		if matches == 0 {
			return nil, usageErrorf("no queue in %s matches %q", file.Path, pattern)
		}
	}
	return slices.DeleteFunc(all, func(q *foreignq.Queue) bool { return !chosen[q.Name] }), nil
}

// runningPipes asks all instances if they share their state, or else the one on this machine.
func runningPipes(file *config.File, engine *daemon.Engine) migrate.Pipes {
	return func(ctx context.Context) ([]bridge.PipeStatus, bool) {
		if pipes, answered := engine.State.PeerPipes(ctx); answered {
			return pipes, true
		}
		status, err := admin.NewClient(file).Status(ctx, admin.Queues{})
		if err != nil {
			return nil, false
		}
		return status.Pipes, true
	}
}
