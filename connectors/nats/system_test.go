package nats

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestProvisionedStream(t *testing.T) {
	b := newBench(t)
	options := connectors.ProvisionOptions{Memory: true, Metadata: map[string]string{"qbridge.home": "legacy"}}
	must(connectors.Provision(b.ctx, b.system, b.standIn(address{Subject: "a.b", MaxBytes: 1 << 20}), options))
	c := must(b.js.Stream(b.ctx, "a_b")).CachedInfo().Config
	if c.Retention != jetstream.WorkQueuePolicy || c.Discard != jetstream.DiscardNew || c.Storage != jetstream.MemoryStorage ||
		c.MaxBytes != 1<<20 || c.Metadata["qbridge.home"] != "legacy" || !c.AllowAtomicPublish || !c.AllowBatchPublish {
		t.Errorf("got %+v", c)
	}
	b.provision(b.standIn(address{Subject: "a_b"}))
	if name := must(b.js.StreamNameBySubject(b.ctx, "a_b")); name == "a_b" {
		t.Error("two subjects share a stream")
	}
}

func TestWarnings(t *testing.T) {
	b := newBench(t)
	for i, c := range []struct {
		want   string
		config jetstream.StreamConfig
	}{
		{"discards old", jetstream.StreamConfig{MaxMsgs: 10}},
		{"all but the last 1", jetstream.StreamConfig{MaxMsgsPerSubject: 1}},
		{"after 1h", jetstream.StreamConfig{MaxAge: time.Hour}},
		{"keeps none", jetstream.StreamConfig{Retention: jetstream.InterestPolicy}},
		{"", jetstream.StreamConfig{MaxMsgs: 10, Discard: jetstream.DiscardNew}},
	} {
		c.config.Name = fmt.Sprint("s", i)
		c.config.Subjects = []string{c.config.Name}
		b.stream(c.config)
		got := strings.Join(must(connectors.Inspect(b.ctx, b.system, b.home(address{Subject: c.config.Name}))).Warnings, "; ")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestDiscover(t *testing.T) {
	b := newBench(t)
	b.provision(connectors.BridgeQueuesOf(b.settings, ownNames).Dead)
	b.provision(b.standIn(address{Subject: "jobs"}))
	must(b.js.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "cache"}))
	stream := b.stream(jetstream.StreamConfig{Subjects: []string{"orders.*", "audit.>"}, MaxAge: time.Hour})
	b.consumer(stream, jetstream.ConsumerConfig{FilterSubject: "orders.new"})
	b.provision(b.standIn(address{Subject: "orders.old", Start: startAll}))

	got, skipped := map[string]string{}, map[string]bool{}
	for _, q := range must(b.system.Discover(b.ctx, nil)) {
		if q.Skipped != "" {
			skipped[q.Name] = true
			continue
		}
		got[q.Name] = fmt.Sprint(q.Address, strings.Contains(fmt.Sprint(q.Notes), "expire after 1h"))
	}
	if diff := cmp.Diff(map[string]string{
		"jobs":       `[] false`,
		"orders.new": `[{subject "orders.new"} {stream "S"} {consumer "app"}] true`,
		"audit":      `[{subject "audit.>"} {stream "S"}] true`,
	}, got); diff != "" {
		t.Error(diff)
	}
	if len(skipped) != 2 || !skipped["KV_cache"] {
		t.Errorf("skipped %v, want the bucket and the dead letters", skipped)
	}
}

func TestStateClientOutlivesRestart(t *testing.T) {
	b := newBench(t)
	js := must(b.system.JetStream(b.ctx))
	must(js.CreateStream(b.ctx, jetstream.StreamConfig{Name: "state"}))
	b.server.Stop()
	b.server.Start()
	testbroker.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := js.Stream(ctx, "state")
		return err
	})
}
