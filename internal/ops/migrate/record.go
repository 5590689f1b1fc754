package migrate

import (
	"context"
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

// recordMoves comes once the bridge has the new homes, and before the first poll.
func (d *drain) recordMoves(ctx context.Context) {
	var moved []*movingQueue
	for _, q := range d.queues {
		// A running bridge should be the one to create the store, and a queue with no journal needs none.
		if q.From != q.To && q.period.Position != noJournal && (d.State.Exists() || !d.watched && q.after.Journal) && d.mayUseState(d.watched) {
			moved = append(moved, q)
		}
	}
	recordProgress(ctx, d.State, moved, func(q *movingQueue) (string, func(*state.Progress)) {
		move := &state.Move{From: q.From, To: q.To, At: q.period.Began}
		for _, f := range q.flows {
			if f.from == q.From && f.counted {
				move.Backlog = new(f.waiting)
			}
		}
		return q.Queue, func(p *state.Progress) { p.Move = move }
	})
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
