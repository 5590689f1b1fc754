package provision

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// exactlyOnceQueues returns the names of the queues that have an exactly-once pipe.
func exactlyOnceQueues(b *bridge.Bridge) map[string]bool {
	queues := map[string]bool{}
	for _, p := range b.Status() {
		if p.Guarantee == foreignq.ExactlyOnce {
			queues[p.Queue] = true
		}
	}
	return queues
}

// prepareExactlyOnce creates what the system needs to store those queues' messages only once.
func prepareExactlyOnce(ctx context.Context, system connectors.System, places []bridge.Place, queues map[string]bool, dryRun bool) (results []Result) {
	for _, place := range places {
		if place.Role != bridge.RoleHome || !queues[place.Queue] {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		change, err := connectors.PrepareDeduplication(limited, system, place.Address, dryRun)
		cancel()
		if err != nil && !connectors.NeedsOperator(err) {
			break // the system is down, which is a result already
		}
		r := newResult(place, change, err)
		r.Optional = err != nil
		repeated := slices.ContainsFunc(results, func(earlier Result) bool { return earlier.Change == r.Change && earlier.Error == r.Error })
		if !repeated && (err != nil || r.Change != "") {
			results = append(results, r)
		}
	}
	return results
}
