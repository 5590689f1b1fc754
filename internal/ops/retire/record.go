package retire

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

// Record remembers for how long a running bridge's sources on a system have been quiet. Where
// nobody watched for a time, the count goes on only if the broker shows that nothing came. So
// without askBroker, such a source stays as it is recorded, for a later call to decide.
func Record(ctx context.Context, b *bridge.Bridge, st *state.State, system string, askBroker bool) error {
	pipes := b.Status()
	live := watched(pipes, system, time.Now())
	stored, err := st.Quiet(ctx, system)
	if err != nil {
		return err
	}
	gaps := map[state.QuietKey]connectors.Address{}
	for i := range pipes {
		key := state.QuietKeyOf(pipes[i].Role, pipes[i].Queue)
		if was, now := stored[key], live[key]; pipes[i].From == system && !was.Until.IsZero() && was.Until.Before(now.Since) && now.Last.IsZero() {
			gaps[key] = pipes[i].Source
		}
	}
	if len(gaps) > 0 && (!askBroker || !closeGaps(ctx, b.System(system), gaps, stored, live)) {
		for key := range gaps {
			live[key] = state.Quiet{}
		}
	}
	return st.UpdateQuiet(ctx, system, func(sources map[state.QuietKey]state.Quiet) {
		maps.DeleteFunc(sources, func(key state.QuietKey, _ state.Quiet) bool { _, exists := live[key]; return !exists })
		for key, now := range live {
			sources[key] = join(sources[key], now)
		}
	})
}

// closeGaps adds the broker's evidence to live. It reports false if that is worth another try.
func closeGaps(
	ctx context.Context, system connectors.System, gaps map[state.QuietKey]connectors.Address, stored, live map[state.QuietKey]state.Quiet,
) bool {
	var keys []state.QuietKey
	var addresses []connectors.Address
	asked := time.Now()
	since := asked
	for key, address := range gaps {
		keys, addresses = append(keys, key), append(addresses, address)
		if until := stored[key].Until; until.Before(since) {
			since = until
		}
	}
	traffic, err := connectors.TrafficOf(ctx, system, addresses, since)
	for i, t := range traffic {
		key := keys[i]
		live[key] = join(live[key], proven(t, asked, wait.Latest(stored[key].Last, live[key].Last)))
	}
	return err == nil || errors.Is(err, errors.ErrUnsupported)
}
