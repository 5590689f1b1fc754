package migrate

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// The broker, the pipe and the journal are read in turn, so each may count the same message.
func TestProgressCountsEachMessageOnce(t *testing.T) {
	f := &flow{counted: true, backlog: 999, known: 999, window: bridge.MaxWindow, limits: &connectors.Limits{}}
	for _, p := range []struct{ ready, inFlight, delivered, journaled, total int64 }{
		{ready: 990, inFlight: 15, journaled: 9, total: 999},
		{ready: 500, inFlight: 200, delivered: 400, journaled: 450, total: 999},
		{ready: 0, inFlight: 205, delivered: 800, journaled: 900, total: 1005}, // a producer has added six
	} {
		f.observe(observation{
			info: connectors.QueueInfo{Ready: p.ready, Unsettled: connectors.Unknown}, journaled: traffic{out: p.journaled}, watched: true, at: time.Now(),
			pipe: bridge.PipeStatus{State: bridge.Running, InFlight: p.inFlight, Counts: bridge.Counts{Taken: p.delivered + p.inFlight, Delivered: p.delivered}},
		})
		if got := p.journaled + f.waiting; got != p.total {
			t.Errorf("%d of %d, want of %d", p.journaled, got, p.total)
		}
	}
}

// RabbitMQ no longer counts a message that it has sent ahead, and the pipe does not count it yet.
func TestAMessageThatAwaitsMemoryIsStillWaiting(t *testing.T) {
	info := connectors.QueueInfo{Unsettled: connectors.Unknown, Consumers: 1}
	for awaits, waiting := range map[bool]int64{true: 1, false: 0} {
		pipe := bridge.PipeStatus{State: bridge.Running, AwaitsMemory: awaits}
		f := &flow{counted: true, window: bridge.MaxWindow, limits: &connectors.Limits{}}
		if f.observe(observation{info: info, pipe: pipe, watched: true, at: time.Now()}); f.done == awaits {
			t.Errorf("awaits memory: %v, and the move is done: %v", awaits, f.done)
		}
		a := &audit{Report: &Report{Queue: "q", Waiting: map[string]int64{}}, queue: &foreignq.Queue{Home: "new"}, places: []*place{{name: "old", info: info}}}
		if a.countWaiting(map[route]bridge.PipeStatus{{"q", "old", "new"}: pipe}); a.Waiting["old"] != waiting {
			t.Errorf("awaits memory: %v, and verify counts %d as waiting", awaits, a.Waiting["old"])
		}
	}
}
