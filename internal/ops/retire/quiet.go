package retire

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

// watched returns what the pipes on a system see now. Only a running pipe watches: while it waits,
// a message may expire or be taken unseen.
func watched(pipes []bridge.PipeStatus, system string, now time.Time) map[state.QuietKey]state.Quiet {
	sources := map[state.QuietKey]state.Quiet{}
	for i := range pipes {
		p := &pipes[i]
		if p.From != system {
			continue
		}
		seen := state.Quiet{Last: p.LastMessage}
		if p.Role != bridge.RoleSubscription { // which may hold only echoes
			seen.Last = wait.Latest(seen.Last, p.OldestInFlight)
		}
		// A bridge of an earlier release counts messages, and does not say when.
		if p.State == bridge.Running && (p.Delivered+p.Parked+p.Expired+p.Dropped+p.Discarded == 0 || !p.LastMessage.IsZero()) {
			seen.Since, seen.Until = p.Since, now
		}
		key := state.QuietKeyOf(p.Role, p.Queue)
		sources[key] = join(sources[key], seen)
	}
	return sources
}

// join returns the newest stretch of quiet that two pieces of evidence prove together.
func join(a, b state.Quiet) state.Quiet {
	if a.Until.Before(b.Until) {
		a, b = b, a
	}
	if !b.Until.IsZero() && !b.Until.Before(a.Since) && b.Since.Before(a.Since) {
		a.Since = b.Since
	}
	a.Last = wait.Latest(a.Last, b.Last)
	a.Since = wait.Latest(a.Since, a.Last)
	if a.Since.After(a.Until) {
		a.Since, a.Until = time.Time{}, time.Time{}
	}
	return a
}

// proven turns a broker's word, given at some time, into evidence. Counters that missed the
// last message which the bridge saw have been reset since, at a time that nobody knows.
func proven(t connectors.Traffic, at, last time.Time) state.Quiet {
	const clockSkew = 5 * time.Second
	if t.QuietSince.IsZero() || t.Last.IsZero() && t.QuietSince.Add(clockSkew).Before(last) {
		return state.Quiet{}
	}
	return state.Quiet{Since: t.QuietSince, Until: wait.Latest(at, t.QuietSince)}
}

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
