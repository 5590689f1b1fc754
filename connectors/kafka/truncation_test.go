package kafka

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A broker that loses its last writes, as in a power cut, gives their offsets to new records.
func TestRecordsThatReplaceLostOnesAreRead(t *testing.T) {
	b := newBench(t)
	node := testbroker.StartKafka(t, testbroker.KafkaOptions{Config: []string{"offsets.topic.num.partitions=1"}})
	b.Kafka, b.settings = node.Kafka, valid(t, &settings{Brokers: []string{node.Addr}})
	b = b.restarted()
	b.CreateTopic(b.topic, 1)
	b.produce(0, "1", "2")
	kept := must(b.Admin.DescribeBrokerLogDirs(b.ctx, node.ID, nil)).SortedPartitions()[0]
	b.produce(0, "lost", "lost")
	source := b.open(b.fromStart())
	lost := b.take(source, "1", "2", "lost", "lost")[2]
	b.check(source.Close(b.ctx))

	node.Stop()
	b.check(os.Truncate(filepath.Join(kept.Dir, b.topic+"-0", "00000000000000000000.log"), kept.Size))
	b.check(os.Remove(filepath.Join(kept.Dir, b.topic+"-0", "00000000000000000000.index"))) // so that the broker reads the segment again
	node.Start()
	b.produce(0, "3", "4", "5")
	if fresh := b.take(b.open(b.fromStart()), "3", "4", "5")[0]; fresh.Identity == lost.Identity {
		t.Errorf("two records have the identity %q", lost.Identity)
	}
}
