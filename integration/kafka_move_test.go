package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// topicSite has the Kafka system "log", and a queue "orders" whose topic and group there are the test's own.
type topicSite struct {
	*site
	kafka              *testbroker.Kafka
	name, topic, group string // name is the bridge's
}

// newTopicSite takes the system "legacy" and the queue. In the queue, TOPIC and GROUP stand for those names.
func newTopicSite(t *testing.T, legacy, queue string) *topicSite {
	t.Helper()
	kafka := testbroker.SharedKafka(t)
	name := kafka.Name("b")
	s := &topicSite{site: newSite(t, ""), kafka: kafka, name: name, topic: "orders." + name, group: "workers." + name}
	s.describe(legacy, queue)
	return s
}

func (s *topicSite) describe(legacy, queue string) {
	s.t.Helper()
	s.configure("name: %s\ninstance: one\nsystems:\n  legacy: %s\n  log: {kind: kafka, brokers: [%q]}\nqueues:\n  orders: %s",
		s.name, legacy, s.kafka.Brokers[0], strings.NewReplacer("TOPIC", s.topic, "GROUP", s.group).Replace(queue))
}

// numbered returns records for the partitions in turn.
func (s *topicSite) numbered(first, last, partitions int) (records []*kgo.Record) {
	for _, n := range numbersFrom(first, last) {
		records = append(records, &kgo.Record{Topic: s.topic, Partition: int32(n % partitions), Value: []byte(strconv.Itoa(n))})
	}
	return records
}

func (s *topicSite) produce(first, last, partitions int) {
	s.t.Helper()
	s.kafka.Produce(s.numbered(first, last, partitions)...)
}

// offsets returns a group's, by partition.
func (s *topicSite) offsets(group string) map[int32]int64 {
	s.t.Helper()
	found := map[int32]int64{}
	testbroker.Eventually(s.t, func() error {
		all, err := s.kafka.Admin.FetchOffsets(s.t.Context(), group)
		for partition, offset := range all[s.topic] {
			found[partition] = offset.At
		}
		return err
	})
	return found
}

func (s *topicSite) eachPartition(offsets []int64) (all kadm.Offsets) {
	for partition, offset := range offsets {
		all.AddOffset(s.topic, int32(partition), offset, -1)
	}
	return all
}

// commit takes an offset for each partition, as a consumer that has since left does.
func (s *topicSite) commit(group string, offsets ...int64) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error { return s.kafka.Admin.CommitAllOffsets(s.t.Context(), group, s.eachPartition(offsets)) })
}

// expire does what retention does to the records before an offset in each partition.
func (s *topicSite) expire(offsets ...int64) {
	s.t.Helper()
	deleted, err := s.kafka.Admin.DeleteRecords(s.t.Context(), s.eachPartition(offsets))
	noError(s.t, err)
	noError(s.t, deleted.Error())
}

// groupMember is a consumer which, like Java's, begins after the newest record if its group has no offset.
type groupMember struct {
	t testing.TB
	*kgo.Client
}

// join returns once the member has its partitions.
func (s *topicSite) join(group, topic string, options ...kgo.Opt) groupMember {
	s.t.Helper()
	assigned := make(chan struct{})
	joined := sync.OnceFunc(func() { close(assigned) })
	client := s.kafka.Client(append(options,
		kgo.ClientID("worker"), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableAutoCommit(), kgo.FetchMaxWait(200*time.Millisecond),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, given map[string][]int32) {
			if len(given) > 0 {
				joined()
			}
		}))...)
	select {
	case <-assigned:
	case <-time.After(testbroker.Patience):
		s.t.Fatalf("group %s gave its member no partition", group)
	}
	return groupMember{s.t, client}
}

// take consumes and commits n numbered records.
func (m groupMember) take(n int) (numbers []int) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), testbroker.Patience)
	defer cancel()
	var records []*kgo.Record
	for len(records) < n {
		records = append(records, m.PollRecords(ctx, n-len(records)).Records()...)
		if ctx.Err() != nil {
			m.t.Fatalf("the consumer got %d records, want %d", len(records), n)
		}
	}
	noError(m.t, m.CommitRecords(ctx, records...))
	for _, r := range records {
		numbers = append(numbers, numberIn(m.t, r.Value))
	}
	return numbers
}

// oldSystem is where a queue starts and ends, as its applications see it.
type oldSystem struct {
	send    func(first, last int) // returns once they are stored
	takeAll func() []int
}

// moveThereAndBack moves orders to Kafka and back while producers send on both systems, and kills the bridge during each move.
// It returns how many messages were sent, and the numbers that the consumers on both systems got.
func (s *topicSite) moveThereAndBack(old oldSystem, flags ...string) (sent int, got []int) {
	const partitions, backlog, consumed = 3, 1500, 700
	s.t.Helper()
	bridge := s.start()
	s.awaitRunning()
	underLoad := func(work func()) {
		done := make(chan struct{})
		var producers sync.WaitGroup
		producers.Go(func() {
			for {
				old.send(sent+1, sent+3)
				s.produce(sent+4, sent+6, partitions)
				sent += 6
				select {
				case <-done:
					return
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
		defer producers.Wait()
		defer close(done)
		work()
	}
	killOnceCarrying := func(from string) {
		s.awaitPipe("orders", func(p pipeStatus) bool { return p.From == from && p.Delivered > 0 })
		bridge.kill()
		bridge.restart()
	}
	move := func(to string) *process {
		return s.background(append([]string{"move", "orders", "--to", to, "--wait"}, flags...)...)
	}

	old.send(1, backlog)
	sent = backlog
	underLoad(func() {
		s.awaitPipe("orders", func(p pipeStatus) bool { return p.From == "log" && p.Delivered > 0 })
		moving := move("log")
		killOnceCarrying("legacy")
		moving.wait().want(0)
	})
	move("log").wait().want(0) // for the producers' last
	worker := s.join(s.group, s.topic)
	got = worker.take(consumed)
	s.awaitIdle()
	if v := s.verify(0, "orders"); v.Home.Consumed == 0 || v.Home.Found == 0 || v.Home.Missing > 0 {
		s.t.Errorf("on Kafka, verify says %+v", v)
	}

	underLoad(func() {
		moving := move("legacy")
		moving.awaitLog("waiting for the consumers of orders to leave log (worker at ", 1)
		got = append(got, worker.take(100)...)
		worker.Close()
		killOnceCarrying("log")
		moving.wait().want(0)
	})
	move("legacy").wait().want(0)
	s.awaitIdle()
	s.verify(0, "orders")
	bridge.stop()
	return sent, append(got, old.takeAll()...)
}

func (s *topicSite) awaitIdle() {
	s.t.Helper()
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.State == "running" && p.InFlight == 0 })
}

func TestARabbitMQQueueMovesToKafkaAndBack(t *testing.T) {
	t.Parallel()
	rabbit := testbroker.NewVHost(t)
	rabbit.Declare("orders", nil)
	// With no management_url, verify finds each message in the queue. RabbitMQ now and then drops a killed connection's counts.
	s := newTopicSite(t, fmt.Sprintf("{kind: rabbitmq, url: %q}", rabbit.URL),
		"{home: legacy, foreign_in: [log], journal: true, addresses: {log: {topic: TOPIC, group: GROUP, partitions: 3}}}")
	sent, got := s.moveThereAndBack(oldSystem{
		send:    func(first, last int) { sendRabbitNumbers(rabbit, "orders", first, last) },
		takeAll: func() []int { return takeRabbitNumbers(t, rabbit, "orders", rabbit.Inspect("orders").Messages) },
	})
	t.Logf("%d were sent, and the kills made %d copies", sent, len(got)-sent)
	slices.Sort(got)
	wantNumbers(t, slices.Compact(got), 1, sent)
}

// natsTopicSite is a topicSite whose other system is NATS, which costs least.
type natsTopicSite struct {
	*topicSite
	legacy string
	send   func(first, last int)
	stored func(n int) []int // sorted
}

func newNATSTopicSite(t *testing.T, queue string) *natsTopicSite {
	t.Helper()
	t.Parallel()
	server := testbroker.StartNATS(t)
	_, js := server.Connect()
	legacy := fmt.Sprintf("{kind: nats, url: %q}", server.URL)
	return &natsTopicSite{
		newTopicSite(t, legacy, queue), legacy,
		func(first, last int) { sendNATSNumbers(t, js, "orders", first, last) },
		func(n int) []int { return slices.Sorted(slices.Values(storedNumbers(t, js, "orders", n))) },
	}
}

const (
	ordersOnLegacy = "{home: legacy, journal: true, addresses: {log: {topic: TOPIC, group: GROUP}}}"
	ordersOnKafka  = "{home: log, journal: true, addresses: {log: {topic: TOPIC, group: GROUP}}}"
)

func TestAMoveToKafkaSeedsTheGroupAndNeverRewindsIt(t *testing.T) {
	s := newNATSTopicSite(t, "{home: legacy, addresses: {log: TOPIC}}")
	s.kafka.CreateTopic(s.topic, 2)
	s.mustRun("provision")
	s.send(1, 20)
	s.start()
	s.run("move", "orders", "--to", "log").want(1, "its address names no group")

	s.describe(s.legacy, ordersOnLegacy)
	s.kafka.CreateTopic("other."+s.name, 1)
	elsewhere := s.join(s.group, "other."+s.name)
	s.run("move", "orders", "--to", "log").want(1, "consumers on log could miss the backlog", "worker at", "Nothing was moved")
	elsewhere.Close()

	s.run("move", "orders", "--to", "log", "--dry-run").want(0, "is given offsets")
	if offsets := s.offsets(s.group); len(offsets) > 0 {
		t.Fatalf("a dry run committed %v", offsets)
	}
	s.mustRun("move", "orders", "--to", "log")
	late := s.join(s.group, s.topic)
	wantNumbers(t, late.take(15), 1, 15)
	late.Close()

	s.mustRun("move", "orders", "--to", "log")
	if offsets := s.offsets(s.group); !maps.Equal(offsets, map[int32]int64{0: 15, 1: 0}) {
		t.Errorf("after another move, the group is at %v", offsets)
	}
	if v := s.verify(0, "orders"); v.Home.Consumed != 15 || v.Home.Found != 5 {
		t.Errorf("verify says %+v", v)
	}
}

func TestAMoveFromKafkaGoesOnFromTheGroupsOffsets(t *testing.T) {
	s := newNATSTopicSite(t, ordersOnKafka)
	s.kafka.CreateTopic(s.topic, 2)
	s.produce(1, 20, 2)
	s.start()
	s.run("move", "orders", "--to", "legacy", "--provision").want(1, "group "+s.group+" has no offset")

	s.commit(s.group, 4, 4)
	s.commit("audit."+s.name, 1, 1)
	worker := s.join(s.group, s.topic, kgo.ServerSideBalancer()) // the protocol of Kafka 4
	s.run("move", "orders", "--to", "legacy", "--provision").want(1, "12 waiting", "still has consumers on log (worker at", "also read by audit.")
	worker.Close()
	s.mustRun("move", "orders", "--to", "legacy", "--provision", "--accept-changes", "--wait")
	wantNumbers(t, s.stored(12), 9, 20)
	s.verify(0, "orders")

	s.mustRun("move", "orders", "--to", "log")
	if offsets := s.offsets(s.group); !maps.Equal(offsets, map[int32]int64{0: 10, 1: 10}) {
		t.Errorf("for the way back, the group is at %v", offsets)
	}
	wantNumbers(t, slices.Sorted(slices.Values(s.join(s.group, s.topic).take(12))), 9, 20)
	s.verify(0, "orders")
}

func TestAMoveToKafkaRepeatsNothingThatAKilledBridgeHadCarried(t *testing.T) {
	const standInOnKafka = "{home: legacy, foreign_in: [log], journal: true, addresses: {log: {topic: TOPIC, group: GROUP}}}"
	s := newNATSTopicSite(t, standInOnKafka)
	s.mustRun("provision")
	bridge := s.start()
	s.produce(1, 20, 1)
	s.stored(20)
	bridge.kill()
	testbroker.Eventually(t, func() error { // as if the kill had come before the last commit
		found, err := s.kafka.Admin.FetchOffsets(t.Context(), s.group)
		last := found[s.topic][0].Offset
		if err != nil || !strings.Contains(last.Metadata, `"reader"`) {
			return fmt.Errorf("the bridge's claim does not show in %q: %w", last.Metadata, err)
		}
		var earlier kadm.Offsets
		earlier.Add(kadm.Offset{Topic: s.topic, At: 12, LeaderEpoch: -1, Metadata: last.Metadata})
		return s.kafka.Admin.CommitAllOffsets(t.Context(), s.group, earlier)
	})
	s.run("move", "orders", "--to", "log").want(1, "did not stop cleanly", "Nothing was moved")
	s.run("move", "orders", "--to", "log", "--dry-run", "--force").want(0, "did not stop cleanly")
	s.describe(s.legacy, ordersOnKafka) // as if moved by hand
	s.run("check", "--connect").want(0, "has not stopped cleanly", "up to 8 messages")
	s.describe(s.legacy, standInOnKafka)

	bridge.restart()
	s.awaitRunning()
	s.mustRun("move", "orders", "--to", "log")
	if checked := s.mustRun("check", "--connect"); strings.Contains(checked.stdout+checked.stderr, "stopped cleanly") {
		t.Errorf("after the move, check says %s%s", checked.stdout, checked.stderr)
	}
	wantNumbers(t, s.join(s.group, s.topic).take(20), 1, 20)
	if offsets := s.offsets(s.group); offsets[0] != 40 {
		t.Errorf("the consumers have got all twenty, and stand at %v of 40", offsets)
	}
}

func TestATopicKeepsItsGroupAndPartitionsOnAnotherKafka(t *testing.T) {
	t.Parallel()
	s := newTopicSite(t, "{kind: nats}", ordersOnKafka)
	s.describe(fmt.Sprintf("{kind: kafka, brokers: [%q]}", s.kafka.Brokers[0]),
		"{home: log, addresses: {log: {topic: TOPIC, group: GROUP, partitions: 4}, legacy: new.TOPIC}}")
	s.mustRun("provision")
	s.run("move", "orders", "--to", "legacy", "--provision", "--dry-run").want(0, "partitions: 4", "group: "+s.group)
}
