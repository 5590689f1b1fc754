//go:build !noibmmq

package integration

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// springPartition is where a caller with Spring's headers wants its answers. It reads no other.
const springPartition = 1

// kafkaNative puts its reply address and correlation id in Reply-To and Correlation-Id, or in Spring's headers.
type kafkaNative struct {
	*testbroker.Kafka
	spring bool
}

func (a kafkaNative) send(_ *testing.T, to string, n note) note {
	headers := n.allHeaders()
	maps.Copy(headers, map[string]string{"Message-Id": n.id, "Label": n.label})
	if a.spring {
		maps.Copy(headers, map[string]string{
			"kafka_replyTopic": n.replyTo, "kafka_replyPartition": string([]byte{0, 0, 0, springPartition}), "kafka_correlationId": n.correlation,
		})
	} else {
		maps.Copy(headers, map[string]string{"Reply-To": n.replyTo, "Correlation-Id": n.correlation})
	}
	record := &kgo.Record{Topic: to, Value: []byte(n.body)}
	for name, value := range headers {
		if value != "" {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
	}
	a.Produce(record)
	return n
}

func (a kafkaNative) durable(t *testing.T, name string) mailbox {
	partition, correlation := int32(0), "Correlation-Id"
	if a.spring {
		partition, correlation = springPartition, "kafka_correlationId"
	}
	a.CreateTopic(name, int(partition)+1)
	reader := a.For(t).Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{name: {partition: kgo.NewOffset().AtStart()}}))
	return mailbox{
		address: name,
		next: func(t *testing.T) note {
			fetches := reader.PollRecords(patiently(t), 1)
			noError(t, fetches.Err())
			record, table := fetches.Records()[0], map[string]any{}
			for _, h := range record.Headers {
				table[h.Key] = string(h.Value)
			}
			n := note{body: string(record.Value), respond: func(body string) { a.Produce(kafkaAnswer(record, body)) }}.withHeaders(table)
			n.id, n.correlation, n.label, n.replyTo = n.headers["Message-Id"], n.headers[correlation], n.headers["Label"], n.headers["Reply-To"]
			return n
		},
		remove: func() {
			reader.Close()
			a.DeleteTopic(name)
		},
	}
}
