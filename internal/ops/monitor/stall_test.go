package monitor

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

func TestAPipeThatRunsAndMovesNothingIsStalled(t *testing.T) {
	withMonitor(t, 3, func(t *testing.T, b *fakeBridge, m *Monitor) {
		const stuck, draining, paused = 0, 1, 2
		b.pipes[paused].State = bridge.Paused
		for i, step := range []struct {
			ready int64
			want  bool
		}{{5, false}, {5, true}, {0, false}} {
			b.answer(connectors.QueueInfo{Ready: step.ready}, nil)
			b.pipes[draining].LastMessage = time.Now().Add(-time.Second)
			if pipes := look(t, m); pipes[stuck].Stalled != step.want || pipes[draining].Stalled || pipes[paused].Stalled {
				t.Errorf("step %d: %+v", i, pipes)
			}
			time.Sleep(2 * stallTime)
		}
	})
}
