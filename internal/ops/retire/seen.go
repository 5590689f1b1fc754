package retire

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state"
)

// Seen returns what bridges have seen of the traffic at a system's sources, and asks no broker.
// With an error, it has only what the pipes see now.
func Seen(ctx context.Context, st *state.State, pipes []bridge.PipeStatus, system string, now time.Time) (map[state.QuietKey]state.Quiet, error) {
	sources := watched(pipes, system, now)
	recorded, err := st.Quiet(ctx, system)
	for key, live := range sources {
		sources[key] = join(live, recorded[key])
	}
	return sources, err
}
