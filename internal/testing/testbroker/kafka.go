package testbroker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaVariable can name a node that is already running, as HOST:PORT. It must need no login.
const kafkaVariable = "QBRIDGE_TEST_KAFKA"

var sharedKafka = sync.OnceValues(func() (string, error) {
	if running := os.Getenv(kafkaVariable); running != "" {
		return running, nil
	}
	return outliveTests(startSharedKafka)
})

// ShareKafka is Share for Kafka.
func ShareKafka(t TB) string {
	t.Helper()
	if running := os.Getenv(kafkaVariable); running != "" {
		return kafkaVariable + "=" + running
	}
	return kafkaVariable + "=" + startSharedKafka(t)
}

// startSharedKafka returns the address of a node whose coordinators answer. A new node starts them only
// when it is first asked for one, which on a busy machine takes longer than a command waits.
func startSharedKafka(t TB) string {
	t.Helper()
	node := StartKafka(t, KafkaOptions{})
	keys := make([]string, 50) // one for each partition of their topics, since a single letter is its own hash
	for i := range keys {
		keys[i] = string('A' + rune(i))
	}
	eventuallyKafka(t, func(ctx context.Context) error {
		transactions, err := node.Admin.DescribeTransactions(ctx, keys...)
		for _, key := range keys {
			if answer := transactions[key].Err; err == nil && !errors.Is(answer, kerr.TransactionalIDNotFound) {
				err = errors.Join(errors.New("a transaction coordinator does not answer"), answer)
			}
		}
		return errors.Join(err, node.Admin.FetchManyOffsets(ctx, keys...).Error())
	})
	return node.Addr
}

// Kafka is an application's and an administrator's view of a Kafka cluster.
type Kafka struct {
	Brokers []string // host:port, with no TLS and no login
	Admin   *kadm.Client

	t        TB
	producer *kgo.Client
	replicas int16
}

// SharedKafka returns the single node that all tests share. Kafka has no virtual hosts, so name each topic, group and
// bridge with Name.
func SharedKafka(t TB) *Kafka {
	t.Helper()
	skipIfShort(t)
	addr, err := sharedKafka()
	must(t, err, "start the shared Kafka")
	return newKafka(t, addr)
}

func newKafka(t TB, brokers ...string) *Kafka {
	t.Helper()
	k := &Kafka{Brokers: brokers, t: t, replicas: int16(len(brokers))}
	k.producer = k.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<20))
	k.Admin = kadm.NewClient(k.producer)
	return k
}

// For returns the same cluster for the use of a subtest.
func (k *Kafka) For(t TB) *Kafka {
	t.Helper()
	return newKafka(t, k.Brokers...)
}

// Client returns a client that is closed when the test ends.
func (k *Kafka) Client(options ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client := k.newClient(options...)
	k.t.Cleanup(client.Close)
	return client
}

func (k *Kafka) newClient(options ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(k.Brokers...), kgo.MetadataMinAge(kafkaPause)}, options...)...)
	must(k.t, err, "make a Kafka client")
	return client
}

// Name returns a name that begins with the prefix, and that no other test has. When the test ends, the topics whose
// names contain it are deleted.
func (k *Kafka) Name(prefix string) string {
	name := uniqueName(prefix + "-")
	k.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), kafkaAttempt)
		defer cancel()
		topics, _ := k.Admin.ListTopics(ctx) // a private node may be dead by now
		if mine := slices.DeleteFunc(topics.Names(), func(topic string) bool { return !strings.Contains(topic, name) }); len(mine) > 0 {
			_, _ = k.Admin.DeleteTopics(ctx, mine...)
		}
	})
	return name
}

// CreateTopic creates a topic with a replica on each node, and waits until its partitions answer. A setting is KEY=VALUE.
func (k *Kafka) CreateTopic(topic string, partitions int, settings ...string) {
	k.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	_, err := k.Admin.CreateTopic(ctx, int32(partitions), k.replicas, configs, topic)
	must(k.t, err, "create the topic "+topic)
	k.offsets(topic, k.Admin.ListEndOffsets)
}

// DeleteTopic deletes a topic, and waits until the broker no longer lists it.
func (k *Kafka) DeleteTopic(topic string) {
	k.t.Helper()
	eventuallyKafka(k.t, func(ctx context.Context) error {
		// The client would remember the list.
		listed, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, k.producer)
		if err != nil || !slices.ContainsFunc(listed.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic }) {
			return err
		}
		_, err = k.Admin.DeleteTopic(ctx, topic)
		return errors.Join(fmt.Errorf("the topic %s is still there", topic), err)
	})
}

// Produce writes each record to the topic and the partition that it names, and waits for the acknowledgements.
func (k *Kafka) Produce(records ...*kgo.Record) {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	must(k.t, k.producer.ProduceSync(ctx, records...).FirstErr(), "produce")
}

// Read waits for the topic, and for its first n committed records. It joins no group.
func (k *Kafka) Read(topic string, n int) (records []*kgo.Record) {
	k.t.Helper()
	k.consume(topic, func() bool { return len(records) == n }, func(r *kgo.Record) {
		if !r.Attrs.IsControl() && len(records) < n {
			records = append(records, r)
		}
	})
	return records
}

// Records returns all the committed records that the topic holds now, up to any transaction that is still open.
func (k *Kafka) Records(topic string) (records []*kgo.Record) {
	k.t.Helper()
	starts, ends := k.offsets(topic, k.Admin.ListStartOffsets), k.offsets(topic, k.Admin.ListCommittedOffsets)
	for partition, start := range starts {
		if start >= ends[partition] {
			delete(ends, partition)
		}
	}
	k.consume(topic, func() bool { return len(ends) == 0 }, func(r *kgo.Record) {
		if r.Offset < ends[r.Partition] && !r.Attrs.IsControl() {
			records = append(records, r)
		}
		if r.Offset+1 >= ends[r.Partition] {
			delete(ends, r.Partition)
		}
	})
	return records
}

// consume hands over the committed records and the transactions' markers, from the start, until done.
func (k *Kafka) consume(topic string, done func() bool, each func(*kgo.Record)) {
	k.t.Helper()
	client := k.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(kafkaPause), kgo.MetadataMaxAge(10*kafkaPause))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for seen := 0; !done(); {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			k.t.Fatalf("gave up on the topic %s after %v and %d records", topic, Patience, seen)
		}
		seen += fetches.NumRecords()
		fetches.EachRecord(each)
	}
}

// offsets waits until each of the topic's partitions has answered list.
func (k *Kafka) offsets(topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) map[int32]int64 {
	k.t.Helper()
	offsets := map[int32]int64{}
	eventuallyKafka(k.t, func(ctx context.Context) error {
		listed, err := list(ctx, topic)
		if err == nil {
			err = listed.Error()
		}
		if err != nil || len(listed[topic]) == 0 {
			return fmt.Errorf("the offsets of %s: %w", topic, err)
		}
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
		return nil
	})
	return offsets
}

// eventuallyKafka is Eventually with a limit on each attempt, since a client may be asking a dead node.
func eventuallyKafka(t TB, check func(context.Context) error) {
	t.Helper()
	Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), kafkaAttempt)
		defer cancel()
		return check(ctx)
	})
}
