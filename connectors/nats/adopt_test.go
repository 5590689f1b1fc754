package nats

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

func TestLimitsNeverDeleteWhatWaitsForTheBridge(t *testing.T) {
	b := newBench(t)
	options := connectors.ProvisionOptions{Metadata: map[string]string{metadataQueue: "s"}}
	provision := func(a connectors.Address, maxAge time.Duration, maxMessages int64, held uint64, warns bool) {
		t.Helper()
		must(connectors.Provision(b.ctx, b.system, a, options))
		info, warnings := must(b.js.Stream(b.ctx, "s")).CachedInfo(), must(b.system.Review(b.ctx, a))
		if info.Config.MaxAge != maxAge || info.Config.MaxMsgs != maxMessages || info.State.Msgs != held || (len(warnings) > 0) != warns {
			t.Fatalf("the stream has max_age %v and max_msgs %d, and holds %d; check says %q", info.Config.MaxAge, info.Config.MaxMsgs, info.State.Msgs, warnings)
		}
	}
	limited := address{Subject: "s", MaxAge: shortestMaxAge, MaxMessages: 10}
	provision(b.standIn(limited), 0, 10, 0, false)
	b.publish("s", span(1, 5))
	time.Sleep(2 * shortestMaxAge)
	provision(b.home(limited), 0, 10, 5, true)
	provision(b.home(address{Subject: "s", MaxMessages: 4}), 0, 10, 5, true)
	provision(b.home(address{Subject: "s", MaxMessages: 20}), 0, 20, 5, false)

	b.check(must(b.js.Stream(b.ctx, "s")).Purge(b.ctx))
	limited.MaxMessages = 20
	provision(b.home(limited), shortestMaxAge, 20, 0, false)
	provision(b.standIn(limited), 0, 20, 0, false)
}
