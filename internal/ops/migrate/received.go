package migrate

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
)

// NoteReceived tells later audits that the receive command has consumed messages, even if its context has ended.
func (e Env) NoteReceived(ctx context.Context, q *foreignq.Queue, system string, n int64) error {
	if n == 0 || q == nil || !q.Journal || !e.State.Exists() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ops.Timeout)
	defer cancel()
	if _, bridgeRuns := e.Pipes(ctx); !e.mayUseState(bridgeRuns) {
		return nil
	}
	return e.State.UpdateHistory(ctx, q.Name, func(periods []state.Period) []state.Period {
		if len(periods) == 0 {
			periods = []state.Period{{Began: time.Now().UTC()}}
		}
		last := &periods[len(periods)-1]
		if last.Received == nil {
			last.Received = map[string]int64{}
		}
		last.Received[system] += n
		return periods
	})
}
