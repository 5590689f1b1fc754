package nats

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAccountThatRequiresMaxBytesNeedsNoSetting(t *testing.T) {
	for name, config := range map[string]string{
		"unlimited": testbroker.RequireMaxBytes,
		"small":     strings.Replace(testbroker.RequireMaxBytes, "true", "true, max_file: 20MB", 1),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, config)
			own, home := connectors.BridgeQueuesOf(b.settings, ownNames), b.home(address{})
			for _, a := range []connectors.Address{own.Dead, own.Replies, own.ConnectorQueues[0], b.standIn(address{}), home} {
				b.provision(a)
				b.check(b.sendOne(a, persistent("1", nil)))
			}
			if change := must(b.system.PrepareDeduplication(b.ctx, home, false)); change.Description == "" {
				t.Error("no stream was made for receipts")
			}
		})
	}
}

func TestChangedMaxBytesWorksOrIsNamed(t *testing.T) {
	b := newBench(t)
	options := connectors.ProvisionOptions{Metadata: map[string]string{metadataQueue: "s"}}
	for _, c := range []struct{ asked, want connectors.ByteSize }{{2000, 2000}, {3000, 3000}, {1000, 3000}} {
		a := b.standIn(address{Subject: "s", MaxBytes: c.asked})
		must(connectors.Provision(b.ctx, b.system, a, options))
		got, warnings := must(b.js.Stream(b.ctx, "s")).CachedInfo().Config.MaxBytes, must(b.system.Review(b.ctx, a))
		if got != int64(c.want) || (len(warnings) == 0) != (c.asked == c.want) {
			t.Errorf("with %d, the stream has %d, and check says %q", c.asked, got, warnings)
		}
	}
}

func TestOnlyAnOperatorGivesATopicAStream(t *testing.T) {
	b := newBench(t)
	subscription := b.settings.Subscription(resolved(t, b.settings, connectors.UseTopic, address{Subject: "events.>"}), "qbridge.topic")
	if change := must(connectors.Provision(b.ctx, b.system, subscription, connectors.ProvisionOptions{})); change.Description != "" {
		t.Errorf("the start of a pipe made %s", change.Description)
	}
	must(connectors.Provision(b.ctx, b.system, subscription, connectors.ProvisionOptions{ByOperator: true}))
	b.publish("events.a", span(1, 3))
	b.wantTaken(b.source(b.system, subscription), span(1, 3))
}

func TestMessagesOfOneInstanceExpire(t *testing.T) {
	b := newBench(t)
	replies := connectors.BridgeQueuesOf(b.settings, ownNames).Replies
	must(connectors.Provision(b.ctx, b.system, replies, connectors.ProvisionOptions{ExpireUnused: time.Minute}))
	if got := must(b.js.Stream(b.ctx, nameFor(ownNames.Replies))).CachedInfo().Config.MaxAge; got != time.Minute {
		t.Errorf("max_age is %s", got)
	}
	if warnings := must(connectors.Inspect(b.ctx, b.system, replies)).Warnings; len(warnings) > 0 {
		t.Errorf("check would say %q", warnings)
	}
}

func TestTiersHoldTheLimitsOfATieredAccount(t *testing.T) {
	account := &jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{
		"R1": {Limits: jetstream.AccountLimits{MaxStore: 1}}, "R3": {Limits: jetstream.AccountLimits{MaxStore: 3}},
	}}
	for replicas, want := range map[int]int64{0: 1, 1: 1, 3: 3} {
		if got := tierOf(account, replicas).Limits.MaxStore; got != want {
			t.Errorf("%d replicas have the limit %d", replicas, got)
		}
	}
}
