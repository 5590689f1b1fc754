package migrate

import (
	"context"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops"
)

func (e Env) countDeadLetters(ctx context.Context, audits []*audit) {
	parked, failures := map[string]map[string]int64{}, map[string]error{}
	for _, a := range audits {
		whole := true
		for _, system := range a.queue.Systems() {
			if _, asked := parked[system]; !asked {
				parked[system], failures[system] = e.parkedOn(ctx, system)
			}
			a.DeadLetters += parked[system][a.Queue]
			if failures[system] != nil {
				a.doubt("the dead letters on %s cannot be read: %v", system, failures[system])
				whole = false
			}
		}
		if whole && a.history != nil && int64(len(a.history.parked)) > a.DeadLetters {
			a.doubt("%d that were parked are no longer dead letters, and the journal has no replay or drop of them:"+
				" the dead-letter queue may have been purged or deleted", int64(len(a.history.parked))-a.DeadLetters)
		}
	}
}

// parkedOn counts a system's dead letters by queue.
func (e Env) parkedOn(ctx context.Context, system string) (map[string]int64, error) {
	watch, parked := ops.NewWatchdog(ctx), map[string]int64{}
	defer watch.Stop()
	err := e.Bridge.DeadLettersOn(watch.Context, system, func(letter bridge.DeadLetter) bridge.DeadAction {
		watch.Reset()
		parked[letter.Queue]++
		return bridge.DeadKeep
	})
	return parked, watch.Explain(err)
}
