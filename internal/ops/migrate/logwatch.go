package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
)

// RecordLog keeps for verify where the reader of a log stands: on a stand-in if that was never recorded, and on
// a home often enough to show that its consumers stay ahead of retention. It returns when to be called again.
func (e Env) RecordLog(ctx context.Context, q *foreignq.Queue, system string) (again time.Duration) {
	const soon, often, rarely = 10 * time.Second, 30 * time.Minute, 12 * time.Hour
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	_, position, err := e.State.JournalSpan(ctx)
	if err != nil {
		return soon
	}
	info, err := connectors.Examine(ctx, e.Bridge.System(system), q.Addresses[system])
	now, isHome := info.Log(), system == q.Home
	if err != nil || now == nil || !isHome && (now.Members > 0 || slices.ContainsFunc(now.Partitions, isUnplaced)) {
		return soon
	}
	again = rarely
	if info.Limits != nil && (info.Limits.MaxAge > 0 || info.Limits.MaxBytes > 0) {
		again = min(max(info.Limits.MaxAge/4, often), rarely)
	}
	err = e.State.UpdateHistory(ctx, q.Name, func(periods []state.Period) []state.Period {
		if !needsReading(periods, system, isHome, now, again/2) {
			return periods
		}
		return append(periods, state.Period{
			Began: time.Now().UTC(), Position: position, Home: q.Home, Counters: map[string]*connectors.Counters{system: info.Counters},
		})
	})
	if err != nil {
		return soon
	}
	return again
}

// needsReading takes how far apart a home's readings must be.
func needsReading(periods []state.Period, system string, isHome bool, now *connectors.Log, apart time.Duration) bool {
	if len(periods) > 0 && periods[len(periods)-1].Moving { // a move may still be following its period
		return false
	}
	for _, p := range slices.Backward(periods) {
		if c := p.Counters[system]; c != nil && c.Log != nil {
			return isHome && time.Since(p.Began) >= apart && !samePositions(c.Log, now)
		}
	}
	return true
}

func samePositions(a, b *connectors.Log) bool {
	return a == b || a != nil && b != nil && a.ID == b.ID && slices.EqualFunc(a.Partitions, b.Partitions, func(p, q connectors.LogPartition) bool {
		return p.First == q.First && p.Next == q.Next && p.End == q.End
	})
}
