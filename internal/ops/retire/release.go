package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/wait"
)

const pollInterval = 250 * time.Millisecond

// release follows a check that has passed and an edit that is written. It waits for the bridge to
// let go of the places, and counts again. If it finds a need, it has taken the edit back, so that the
// bridge carries what came late. The error says that it could not.
func release(ctx context.Context, env ops.Env, places []bridge.Place, edit *config.Edit) (Findings, error) {
	late := merge(ops.EachSystem(places, func(system string, places []bridge.Place) []Findings {
		c := newCheck(env, system, places, 0)
		c.lookLast(ctx)
		if len(c.Needs) == 0 && len(c.sources) > 0 {
			c.checkDeadLetters(ctx) // the bridge may have parked one as it drained
		}
		return []Findings{c.Findings}
	}))
	if len(late.Needs) == 0 {
		return late, nil
	}
	if err := edit.Undo(); err != nil {
		return late, fmt.Errorf("%s, and the edit cannot be taken back: %w. Reverse it by hand:\n%s", late.Needs[0].Problem, err, edit.Diff())
	}
	env.PutInForce(context.WithoutCancel(ctx))
	return late, nil
}

// releaseTimeout is how long a bridge may take to notice an edit and to drain.
func releaseTimeout(file *config.File) time.Duration { return file.DrainTimeout + 10*time.Second }

// lookLast waits until no pipe reads the sources and all are proved empty, or one is not.
func (c *check) lookLast(ctx context.Context) {
	for deadline := time.Now().Add(releaseTimeout(c.File)); ; {
		sources, _ := c.look(ctx)
		if isEchoing(sources) {
			limited, cancel := context.WithTimeout(ctx, ops.Timeout)
			_ = c.Bridge.DiscardEchoes(limited, c.system) // what it leaves is counted
			cancel()
			sources, _ = c.look(ctx)
		}
		c.Needs = nil
		arrived := false
		for _, s := range sources {
			switch problem := s.problem(); {
			case s.piped:
				c.need(s.name, "a bridge still reads %s: give every instance the edit that --dry-run prints, and run this again", s)
			case s.err == nil && s.Ready > 0:
				c.need(s.name, "a message reached %s just as the bridge let go of it: move its producers, and run this again", s)
				arrived = s.Role != bridge.RoleSubscription || arrived
			case problem != "":
				c.need(s.name, "%s", problem)
			}
		}
		if len(c.Needs) == 0 || arrived || time.Now().After(deadline) || !wait.Sleep(ctx, pollInterval) {
			return
		}
	}
}

func isEchoing(sources []*source) bool {
	return slices.ContainsFunc(sources, func(s *source) bool { return s.Role == bridge.RoleSubscription && !s.piped && s.Ready > 0 })
}

// removeLeftovers deletes what the bridge has made for itself on a system that it has let go of, and its
// subscriptions elsewhere that the edit drops, which would go on filling. It names each. No message is deleted,
// except events that were bound for the system.
func removeLeftovers(ctx context.Context, env ops.Env, system string, edit *config.Edit, dryRun bool) (removed []string, err error) {
	after, err := env.With(edit.File)
	if err != nil {
		return nil, err
	}
	defer after.Bridge.Stop()
	ctx, cancel := context.WithTimeout(ctx, 10*ops.Timeout)
	defer cancel()
	surveyor, lists := env.Bridge.System(system).(connectors.Surveyor)
	for deadline := time.Now().Add(releaseTimeout(env.File)); lists; {
		var names []string
		names, err = surveyor.RemoveLeftovers(ctx, dryRun)
		for _, name := range names {
			removed = append(removed, name+" on "+system)
		}
		if !errors.Is(err, connectors.ErrBusy) || time.Now().After(deadline) || !wait.Sleep(ctx, time.Second) {
			break
		}
	}

	kept := map[[2]string]bool{}
	for _, p := range after.Bridge.Places() {
		kept[[2]string{p.System, p.Address.Key()}] = true
	}
	for _, p := range env.Bridge.Places() {
		subscriber, ok := env.Bridge.System(p.System).(connectors.Surveyor)
		if !ok || p.Role != bridge.RoleSubscription || p.System == system || kept[[2]string{p.System, p.Address.Key()}] {
			continue
		}
		what := fmt.Sprintf("the subscription on %s that copied %s to %s", p.System, p.Queue, system)
		if !dryRun {
			if failure := subscriber.Unsubscribe(ctx, p.Address); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s, which goes on filling until you delete it by hand: %w", what, failure))
				continue
			}
		}
		removed = append(removed, what)
	}
	return removed, err
}
