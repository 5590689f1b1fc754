package bridge_test

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
)

func TestAFloodIsSettledInLongRunsAndToItsEnd(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency = 10 * time.Millisecond
		r.start()
		for n := 0; n < 5000; n += 10 {
			r.a.put("orders", numbered(n+1, n+10)...)
			r.pass(time.Millisecond)
		}
		r.pass(r.b.latency)
		r.wantCounts(bridge.Counts{Taken: 5000, Delivered: 5000})
		if settles := r.a.queues["orders"].settles; settles > 5000/200 {
			t.Errorf("5000 messages took %d settlements", settles)
		}
	})
}
