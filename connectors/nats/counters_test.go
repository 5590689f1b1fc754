package nats

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wait"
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

	wantPurgeRecorded(t, system, js, home)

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

func TestPurgesGoOnRecordInTheirOwnDomain(t *testing.T) {
	hub, edge := newLeafBenches(t)
	for _, b := range []*bench{hub, edge} {
		b.stream(jetstream.StreamConfig{Name: "s", Subjects: []string{"s"}})
		_, err := b.system.RecordPurges(b.ctx, false)
		b.check(err)
	}
	counters := func(b *bench) *connectors.Counters {
		return must(b.system.Examine(b.ctx, b.home(address{Subject: "s"}))).Counters
	}
	if c := counters(hub); c.PurgesSince.IsZero() || !c.Purged.IsZero() {
		t.Fatalf("before any purge, the counters are %+v", c)
	}
	throughLeaf := must(jetstream.NewWithDomain(edge.conn, testbroker.HubDomain))
	wantPurgeRecorded(t, hub.system, throughLeaf, hub.home(address{Subject: "s"}))
	if c := counters(edge); c.PurgesSince.IsZero() || !c.Purged.IsZero() {
		t.Errorf("the other domain has %+v", c)
	}

	for _, q := range must(hub.system.Survey(hub.ctx, nil, time.Time{})).Queues {
		if q.Name == purgesStream && (!q.Own || q.Info.Ready > 0) {
			t.Errorf("the record would keep the system from retiring: %+v", q)
		}
	}
	if removed := must(hub.system.RemoveLeftovers(hub.ctx, false)); !slices.Equal(removed, []string{"stream " + purgesStream}) {
		t.Errorf("retiring removes %q", removed)
	}
}

// wantPurgeRecorded purges a home through a client, again if the record had no leader yet.
func wantPurgeRecorded(t *testing.T, system connectors.System, js jetstream.JetStream, home *address) {
	t.Helper()
	ctx := t.Context()
	testbroker.Eventually(t, func() error {
		if _, err := system.(connectors.PurgeRecorder).RecordPurges(ctx, false); err != nil {
			return err
		}
		stream, err := js.Stream(ctx, home.Subject)
		if err != nil {
			return err
		}
		if err := stream.Purge(ctx); err != nil {
			return err
		}
		info, err := connectors.Examine(ctx, system, home)
		if err == nil && info.Counters.Purged.IsZero() {
			err = fmt.Errorf("no purge is on record in %+v", info.Counters)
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

func TestRetiringLeavesTheRecordOfPurgesToAnotherBridge(t *testing.T) {
	b := newBench(t)
	_, err := b.system.RecordPurges(b.ctx, false)
	b.check(err)
	b.stream(jetstream.StreamConfig{Name: "second_dead", Subjects: []string{"second.dead"}, Metadata: map[string]string{metadataOwn: "true"}})
	for _, dryRun := range []bool{true, false} {
		if removed := must(b.system.RemoveLeftovers(b.ctx, dryRun)); len(removed) > 0 {
			t.Errorf("retiring removes %q", removed)
		}
	}
}

func TestExamineSeesAnApplicationThatWorksOffItsBuffer(t *testing.T) {
	const buffered = 2000
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{Name: "s", Subjects: []string{"s"}, Retention: jetstream.WorkQueuePolicy})
	b.publish("s", span(1, buffered))
	consumer := must(stream.CreateConsumer(b.ctx, jetstream.ConsumerConfig{Durable: "app", AckWait: time.Hour, MaxAckPending: buffered}))
	var held []jetstream.Msg
	for m := range must(consumer.Fetch(buffered, jetstream.FetchMaxWait(testbroker.Patience))).Messages() {
		held = append(held, m)
	}
	working, stop := context.WithCancel(b.ctx)
	defer stop()
	var worker sync.WaitGroup
	worker.Go(func() {
		for i := 0; i < len(held) && wait.Sleep(working, 100*time.Millisecond); i++ {
			_ = held[i].DoubleAck(b.ctx)
		}
	})
	standIn := b.standIn(address{Subject: "s"})
	if info := must(b.system.Examine(b.ctx, standIn)); !slices.Equal(info.ConsumerNames, []string{"app"}) || info.Consumers != 1 {
		t.Errorf("while it works, the queue is %+v", info)
	}
	stop()
	worker.Wait()
	if info := must(b.system.Examine(b.ctx, standIn)); info.Consumers != 0 || info.Ready+info.Unsettled == 0 {
		t.Errorf("once it has died, the queue is %+v", info)
	}
}
