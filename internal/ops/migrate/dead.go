package migrate

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops"
)

func (e Env) countDeadLetters(ctx context.Context, audits []*audit) {
	parked, failures := map[string]map[string][]string{}, map[string]error{}
	for _, a := range audits {
		whole := true
		var ids []string
		for _, system := range a.queue.Systems() {
			if _, asked := parked[system]; !asked {
				parked[system], failures[system] = e.parkedOn(ctx, system)
			}
			ids = append(ids, parked[system][a.Queue]...)
			if failures[system] != nil {
				a.doubt("the dead letters on %s cannot be read: %v", system, failures[system])
				whole = false
			}
		}
		slices.Sort(ids)
		a.DeadLetters = int64(len(slices.Compact(ids))) // two systems may name one broker
		if whole && a.history != nil && int64(len(a.history.parked)) > a.DeadLetters {
			a.doubt("%d that were parked are no longer dead letters, and the journal has no replay or drop of them:"+
				" the dead-letter queue may have been purged or deleted", int64(len(a.history.parked))-a.DeadLetters)
		}
	}
}

// parkedOn lists the ids of a system's dead letters by queue.
func (e Env) parkedOn(ctx context.Context, system string) (map[string][]string, error) {
	watch, parked := ops.NewWatchdog(ctx), map[string][]string{}
	defer watch.Stop()
	err := e.Bridge.DeadLettersOn(watch.Context, system, func(letter bridge.DeadLetter) bridge.DeadAction {
		watch.Reset()
		parked[letter.Queue] = append(parked[letter.Queue], letter.ID)
		return bridge.DeadKeep
	})
	return parked, watch.Explain(err)
}
