package nats

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

// newLeafBenches returns the hub's domain and the leaf's own, both reached through the leaf.
func newLeafBenches(t *testing.T) (hub, edge *bench) {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(cancel)
	servers := testbroker.StartNATSLeaf(t, "", nil)
	in := func(server *testbroker.NATS, domain string) *bench {
		b := &bench{T: t, ctx: ctx, server: server, settings: at(servers.Leaf.URL)}
		b.settings.Domain = domain
		b.conn, b.js = server.Connect()
		b.system = b.open(valid(t, b.settings))
		return b
	}
	return in(servers.Hub, testbroker.HubDomain), in(servers.Leaf, "")
}

func TestOnlyTheHomesStreamConfirms(t *testing.T) {
	for name, config := range batchFlags {
		t.Run(name, func(t *testing.T) {
			hub, edge := newLeafBenches(t)
			edge.stream(config) // of the same name
			config.Discard, config.MaxMsgs = jetstream.DiscardNew, 45
			hub.stream(config)
			home, sink := hub.home(address{Subject: "s"}), hub.sink(hub.system)
			hub.check(connectors.Probe(hub.ctx, sink, home))
			for i, err := range hub.send(sink, numbered(home, span(1, 100), false)) {
				if (err == nil) != (i < 45) {
					t.Fatalf("message %d: %v", i+1, err)
				}
			}
			if got := strings.Join(must(hub.system.Review(hub.ctx, home)), ""); !strings.Contains(got, `in the domain "edge" takes in s too`) {
				t.Errorf("check would say %q", got)
			}
		})
	}
}

func TestDomainsKeepTheirOwnQueuesApart(t *testing.T) {
	hub, edge := newLeafBenches(t)
	own := func(b *bench) []connectors.Address {
		queues := connectors.BridgeQueuesOf(b.settings, ownNames)
		return []connectors.Address{queues.Dead, queues.Replies, queues.ConnectorQueues[0]}
	}
	for i := range own(hub) {
		hub.provision(own(hub)[i])
		edge.provision(own(edge)[i])
		hub.check(hub.sendOne(own(hub)[i], persistent("1", nil)))
		edge.check(edge.sendOne(own(edge)[i], persistent("2", nil)))
		hub.wantStored(own(hub)[i], []int{1})
		edge.wantStored(own(edge)[i], []int{2})
	}
}

func TestOwnQueuesWithoutTheDomainAreStillRead(t *testing.T) {
	hub, _ := newLeafBenches(t)
	queues := connectors.BridgeQueuesOf(hub.settings, ownNames)
	for _, at := range []connectors.Address{queues.Dead, queues.Replies, queues.ConnectorQueues[0]} {
		a := addressOf(at)
		hub.provision(a.former)
		hub.check(hub.sendOne(a.former, persistent("1", nil)))
		hub.provision(a)
		hub.check(hub.sendOne(a, persistent("2", nil)))
		if a.role == roleDead {
			hub.wantStored(a, span(1, 2))
		} else {
			hub.wantTaken(hub.source(hub.system, a), span(1, 2))
		}
	}
}

func TestLargeMessageIsReadThroughALeaf(t *testing.T) {
	hub, _ := newLeafBenches(t)
	hub.provision(hub.home(address{Subject: "provisioned"}))
	hub.stream(jetstream.StreamConfig{Name: "LIMITS", Subjects: []string{"limits"}})
	hub.stream(jetstream.StreamConfig{Name: "WORK", Subjects: []string{"work"}, Retention: jetstream.WorkQueuePolicy})
	m := persistent(strings.Repeat("x", 900_000), texts("tenant", "a"))
	for _, subject := range []string{"provisioned", "limits", "work"} {
		home := hub.home(address{Subject: subject})
		hub.check(hub.sendOne(home, m))
		var got []*message.Message
		err := connectors.Scan(hub.ctx, hub.system, home, func(d connectors.Delivery) (connectors.Verdict, error) {
			got = append(got, d.Message)
			return connectors.Keep, nil
		})
		if subject == "work" {
			hub.wantClass(err, errors.ErrUnsupported)
		} else if err != nil || len(got) != 1 || len(got[0].Body) != len(m.Body) || len(got[0].Headers) != 1 {
			t.Errorf("%s: %d messages, and %v", subject, len(got), err)
		}
	}
}
