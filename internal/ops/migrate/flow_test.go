package migrate

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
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
