package nats

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var olderServers = flag.Bool("older", false, "also test on older releases of nats-server, which must be built first")

func needOlderServers(t *testing.T) {
	t.Helper()
	if !*olderServers {
		t.Skip("needs -older")
	}
	t.Parallel()
}

func TestOlderHubBehindANewLeaf(t *testing.T) {
	needOlderServers(t)
	servers := testbroker.StartNATSLeaf(t, testbroker.NATS212, nil)
	b := &bench{T: t, ctx: t.Context(), settings: at(servers.Leaf.URL)}
	b.settings.Domain = testbroker.HubDomain
	b.system = b.open(valid(t, b.settings))
	home := b.home(address{})
	b.provision(home)
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 200), 0)
	b.wantStored(home, span(1, 200))
}

func TestOlderServerKeepsReceipts(t *testing.T) {
	needOlderServers(t)
	b := &bench{T: t, ctx: t.Context(), server: testbroker.StartNATSRelease(t, testbroker.NATS210)}
	b.conn, b.js = b.server.Connect()
	b.settings = valid(t, at(b.server.URL))
	b.system = b.open(b.settings)
	home := b.home(address{Subject: "s", Stream: "S"})
	b.provision(home)
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 1000), 0)
	b.awaitSettledState("qbridge_receipts")
	b.forget()
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 1010), 1000)
}

// newOlderCluster returns a bench on the first of three servers of release 2.10, once they can hold a stream with three replicas.
func newOlderCluster(t *testing.T, config jetstream.StreamConfig) (*bench, []*testbroker.NATS, jetstream.Stream) {
	t.Helper()
	needOlderServers(t)
	routes := []string{testbroker.FreeAddr(t), testbroker.FreeAddr(t), testbroker.FreeAddr(t)}
	var nodes []*testbroker.NATS
	for _, route := range routes {
		nodes = append(nodes, testbroker.StartNATSRelease(t, testbroker.NATS210, fmt.Sprintf(
			`cluster { name: test, listen: %q, no_advertise: true, routes: ["nats://%s"] }`, route, strings.Join(routes, `", "nats://`))))
	}
	b := &bench{T: t, ctx: t.Context(), settings: valid(t, at(nodes[0].URL))}
	b.conn, b.js = nodes[0].Connect()
	b.system = b.open(b.settings)
	var stream jetstream.Stream
	testbroker.Eventually(t, func() (err error) {
		stream, err = must(b.system.link(b.ctx, readConn)).js.CreateStream(b.ctx, config)
		return err
	})
	return b, nodes, stream
}

func TestOlderClusterWithAServerDownGetsNoStreamWithOneReplica(t *testing.T) {
	b, nodes, _ := newOlderCluster(t, jetstream.StreamConfig{Name: "other", Replicas: 3})
	home := b.home(address{Subject: "s"})
	provision := func() error {
		ctx, cancel := context.WithTimeout(b.ctx, 3*time.Second)
		defer cancel()
		_, err := b.system.Provision(ctx, home, connectors.ProvisionOptions{})
		return err
	}
	nodes[2].Stop()
	testbroker.Eventually(t, func() error { // until the others have a leader
		if err := provision(); err != nil && !strings.Contains(err.Error(), "while a server is down") {
			return err
		}
		return nil
	})
	nodes[2].Start()
	testbroker.Eventually(t, provision)
	if replicas := must(b.js.Stream(b.ctx, "s")).CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("it has %d replicas", replicas)
	}
}

func TestOlderCluster(t *testing.T) {
	b, nodes, stream := newOlderCluster(t, jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, Replicas: 3, Discard: jetstream.DiscardNew, MaxMsgs: 5})

	// Another writer takes the room that the sink has counted on, so the stream refuses a message and keeps its id.
	home := b.home(address{Subject: "s"})
	sink := b.probed(b.settings, home, connectors.SinkOptions{})
	b.wantResent(sink, home, []int{1}, 0)
	b.publish("s", span(101, 104))
	b.wantClass(b.send(sink, numbered(home, []int{2}, true))[0], connectors.ErrFull)
	b.check(stream.Purge(b.ctx))
	b.check(connectors.Probe(b.ctx, sink, home))
	b.wantResent(sink, home, span(2, 3), 0)
	b.wantStored(home, span(2, 3))

	nodes[2].Stop()
	testbroker.Eventually(t, func() error {
		change, err := connectors.Provision(b.ctx, b.system, b.home(address{}), connectors.ProvisionOptions{})
		if err == nil {
			t.Fatalf("with a server down, it made %s", change.Description)
		}
		if errors.Is(err, connectors.ErrUnavailable) && strings.Contains(err.Error(), "while a server is down") {
			return nil
		}
		return err
	})
}
