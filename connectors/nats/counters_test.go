package nats

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestCountersOnACluster(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbroker.StartNATSCluster(t), t.Context()
	_, js := cluster.Connect()
	s := valid(t, at(strings.Join(cluster.URLs, ",")))
	system := s.Open(connectors.Env{Bridge: "qbridge", Instance: "test", System: "cloud"})
	t.Cleanup(func() { _ = system.Close(ctx) })
	var home *address
	var host string
	for _, replicas := range []int{3, 1} {
		name := fmt.Sprint("r", replicas)
		home = resolved(t, s, connectors.UseHome, address{Subject: name})
		testbroker.Eventually(t, func() error { // an election may outlast a request
			stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3})
			if err != nil {
				return err
			}
			app, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "app", Replicas: replicas})
			if err == nil {
				host = app.CachedInfo().Cluster.Leader
			}
			return err
		})
		testbroker.Eventually(t, func() error {
			info, err := connectors.Examine(ctx, system, home)
			if err == nil && (info.Counters.Forgets != (replicas == 1) || info.Counters.Life != "") {
				err = fmt.Errorf("a consumer with %d replicas gives %+v", replicas, info.Counters)
			}
			return err
		})
	}

	for _, node := range cluster.Nodes {
		if conn, _ := node.Connect(); conn.ConnectedServerName() == host {
			node.Kill()
		}
	}
	testbroker.Eventually(t, func() error {
		info, err := connectors.Examine(ctx, system, home)
		if err == nil && !info.Counters.Forgets {
			t.Errorf("without the consumer's server, the counters are %+v", info.Counters)
		}
		return err
	})
}

func TestAStreamThatIsOlderThanItSaysHasNoTimeOfCreation(t *testing.T) {
	now := time.Now()
	for _, at := range []time.Time{now.Add(-time.Hour), now.Add(time.Hour)} {
		byMessage := createdAt(&jetstream.StreamInfo{Created: now, State: jetstream.StreamState{Msgs: 1, FirstTime: at}}, nil)
		byConsumer := createdAt(&jetstream.StreamInfo{Created: now}, []*jetstream.ConsumerInfo{{Created: at}})
		if older := at.Before(now); byMessage.IsZero() != older || byConsumer.IsZero() != older {
			t.Errorf("older: %t, and it gives %v and %v", older, byMessage, byConsumer)
		}
	}
}

func TestAcknowledgedMessagesThatAwaitRemovalAreCounted(t *testing.T) {
	stream := &jetstream.StreamInfo{
		Config: jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, Replicas: 3}, State: jetstream.StreamState{FirstSeq: 11},
	}
	for maxDeliver, want := range map[int]int64{-1: 7, 5: 0} { // with a limit, they may have used up their deliveries
		c := &jetstream.ConsumerInfo{Delivered: jetstream.SequenceInfo{Stream: 20}, NumAckPending: 3, NumPending: 5}
		c.Config.MaxDeliver = maxDeliver
		if got := awaitingRemoval(stream, []*jetstream.ConsumerInfo{c}, 15); got != want {
			t.Errorf("with max_deliver %d it counts %d, want %d", maxDeliver, got, want)
		}
	}
}
