package cli

import (
	"strings"
	"testing"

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
