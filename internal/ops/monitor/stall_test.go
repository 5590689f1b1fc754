package monitor

import (
	"slices"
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

func TestOneStuckPartitionAmongFlowingOnesStallsThePipe(t *testing.T) {
	withMonitor(t, 1, func(t *testing.T, b *fakeBridge, m *Monitor) {
		const flowing, idle, stuck = 0, 1, 2
		pipe, partitions := &b.pipes[0], []connectors.LogPartition{flowing: {End: 10}, idle: {Next: 3, End: 3}, stuck: {Next: 7, End: 9}}
		after := func(pause time.Duration, what string, want ...int) Pipe {
			t.Helper()
			time.Sleep(pause)
			partitions[flowing].Next, partitions[flowing].End = partitions[flowing].Next+100, partitions[flowing].End+100
			pipe.Taken, pipe.LastMessage = pipe.Taken+100, time.Now()
			log := &connectors.Log{Partitions: slices.Clone(partitions)}
			b.answer(connectors.QueueInfo{Ready: log.Waiting(), Counters: &connectors.Counters{Log: log}}, nil)
			p := look(t, m)[0]
			if p.Stalled != (want != nil) || !slices.Equal(p.StalledPartitions, want) {
				t.Errorf("%s: stalled is %v, in the partitions %v, want %v", what, p.Stalled, p.StalledPartitions, want)
			}
			return p
		}
		after(0, "at first sight")
		after(stallTime/2, "too soon")
		if p := after(stallTime, "in time", stuck); p.OldestAge < 1.5*stallTime.Seconds() {
			t.Errorf("the oldest message is said to have waited %v s", p.OldestAge)
		}

		pipe.State = bridge.Paused
		after(stallTime, "paused")
		pipe.State, pipe.Since = bridge.Running, time.Now()
		after(stallTime/2, "just resumed")
		after(stallTime, "long resumed", stuck)

		partitions[stuck].Next++
		partitions[idle].End++
		partitions = append(partitions, connectors.LogPartition{Next: connectors.Unknown, End: 1})
		after(stallTime, "when one has moved, and others have their first records")
		after(stallTime, "when none of those moves", idle, stuck, 3)
	})
}
