package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

func TestStatusGivesEachReasonOnce(t *testing.T) {
	status := admin.Flows{Pipes: []monitor.Pipe{{PipeStatus: bridge.PipeStatus{Queue: "qbridge.connector", From: "legacy", State: bridge.Running}}}}
	for _, queue := range []string{"a", "b", "c", "d", "e"} {
		status.Pipes = append(status.Pipes, monitor.Pipe{PipeStatus: bridge.PipeStatus{
			Queue: queue, From: "legacy", To: "cloud", State: bridge.Waiting, Reason: "down\x1b[2J", Advice: "start it",
		}})
	}
	var out strings.Builder
	if err := writeStatus(&out, status, false); err != nil {
		t.Fatal(err)
	}
	for fragment, want := range map[string]int{
		"waiting": 5, `why:   down\x1b[2J`: 1, "to do: start it": 1, "c from legacy, 2 others": 1, "qbridge.connector": 0,
	} {
		if got := strings.Count(out.String(), fragment); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", fragment, got, want, &out)
		}
	}
}

func TestStatusSaysThatNothingIsBridged(t *testing.T) {
	var out strings.Builder
	idle := admin.Flows{Pipes: []monitor.Pipe{{PipeStatus: bridge.PipeStatus{Queue: "qbridge.connector", From: "legacy", State: bridge.Running}}}}
	if err := writeStatus(&out, idle, false); err != nil || strings.Contains(out.String(), "QUEUE") || !strings.Contains(out.String(), "foreign_in") {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestStatusNamesAStalledPipe(t *testing.T) {
	var out strings.Builder
	stalled := monitor.Pipe{PipeStatus: bridge.PipeStatus{Queue: "orders", From: "log", To: "cloud", State: bridge.Running}, Stalled: true}
	if err := writeStatus(&out, admin.Flows{Pipes: []monitor.Pipe{stalled}}, false); err != nil || !strings.Contains(out.String(), "or more: orders from log") {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestStatusNamesAStalledPartitionAndDoesNotSayRunning(t *testing.T) {
	var out strings.Builder
	stalled := monitor.Pipe{PipeStatus: bridge.PipeStatus{Queue: "orders", From: "log", To: "cloud", State: bridge.Running}, Stalled: true, StalledPartitions: []int{2}}
	err := writeStatus(&out, admin.Flows{Pipes: []monitor.Pipe{stalled}}, false)
	if got := out.String(); err != nil || !strings.Contains(got, "orders from log (partition 2)") || !strings.Contains(got, " stalled ") || strings.Contains(got, "running") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStatusSaysThatCountsAreOld(t *testing.T) {
	for age, want := range map[time.Duration]bool{3 * time.Second: false, 4 * time.Minute: true} {
		var out strings.Builder
		status := admin.Flows{Time: time.Now()}
		status.Pipes = []monitor.Pipe{{PipeStatus: bridge.PipeStatus{To: "cloud"}}, {CountedAt: status.Time.Add(-age)}}
		if err := writeStatus(&out, status, false); err != nil || strings.Contains(out.String(), "up to "+age.String()+" old") != want {
			t.Errorf("after %v: %v\n%s", age, err, &out)
		}
	}
}
