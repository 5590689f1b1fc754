package testbroker

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestKafkaRecordsLeavesOutWhatWasAborted(t *testing.T) {
	t.Parallel()
	k := SharedKafka(t)
	topic := k.Name("records")
	k.CreateTopic(topic, 2)
	client := k.Client(kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, client.BeginTransaction(), "begin")
	must(t, client.ProduceSync(t.Context(), kgo.StringRecord("aborted")).FirstErr(), "produce")
	must(t, client.EndTransaction(t.Context(), kgo.TryAbort), "abort")
	k.Produce(&kgo.Record{Topic: topic, Value: []byte("kept")})

	for _, records := range [][]*kgo.Record{k.Read(topic, 1), k.Records(topic)} {
		if len(records) != 1 || string(records[0].Value) != "kept" {
			t.Errorf("read %v, want only the record that was kept", records)
		}
	}
}
