package migrate

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/text/clip"
)

// recordProgress leaves word for the console. No command's outcome depends on it, so a store
// that fails gets one time limit for all queues.
func recordProgress[T any](ctx context.Context, st *state.State, items []T, change func(T) (queue string, change func(*state.Progress))) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout+time.Duration(len(items))*20*time.Millisecond)
	defer cancel()
	each(items, func(item T) {
		queue, change := change(item)
		_ = st.UpdateProgress(ctx, queue, change)
	})
}

// moveRecorder comes before the first poll. Its result records the moves once, at the first call that finds
// a store: a running bridge should be the one to create that, and a queue with no journal needs none.
func (d *drain) moveRecorder() func(context.Context) {
	moves, journaled := map[string]*state.Move{}, false
	for _, q := range d.queues {
		if q.From == q.To || q.period.Position == noJournal {
			continue
		}
		moves[q.Queue], journaled = &state.Move{From: q.From, To: q.To, At: q.period.Began}, journaled || q.after.Journal
		for _, f := range q.flows {
			if f.from == q.From && f.counted {
				moves[q.Queue].Backlog = new(f.waiting)
			}
		}
	}
	return func(ctx context.Context) {
		if (d.State.Exists() || !d.watched && journaled) && d.mayUseState(d.watched) {
			recordProgress(ctx, d.State, slices.Collect(maps.Keys(moves)), func(queue string) (string, func(*state.Progress)) {
				return queue, func(p *state.Progress) { p.Move = moves[queue] }
			})
			clear(moves)
		}
	}
}

func (e Env) recordVerdicts(ctx context.Context, audits []*audit, began time.Time) {
	const mostReasons, reasonSize = 3, 300
	recordProgress(ctx, e.State, audits, func(a *audit) (string, func(*state.Progress)) {
		verdict := &state.Verdict{Verdict: string(a.Verdict), At: began.UTC(), Home: a.queue.Home}
		reasons := slices.Concat(a.Problems, a.Doubts)
		for _, reason := range reasons[:min(len(reasons), mostReasons)] {
			verdict.Reasons = append(verdict.Reasons, clip.Text(reason, reasonSize))
		}
		return a.Queue, func(p *state.Progress) {
			if p.Verdict == nil || p.Verdict.At.Before(began) {
				p.Verdict = verdict
			}
		}
	})
}
