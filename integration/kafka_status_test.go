package integration

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestStatusCountsAStandInOnKafka(t *testing.T) {
	s := newNATSTopicSite(t, `{home: legacy, foreign_in: [log], mapping: picky, addresses: {log: {topic: TOPIC, group: GROUP, partitions: 3}}}
mappings: {picky: [{reject: not these, when: 'body in ["7", "8"]'}]}`)
	s.mustRun("provision")
	s.produce(1, 9, 3)
	s.commit(s.group, 1, 1, 1)
	s.mustRun("pause", "orders")
	bridge := s.start()
	s.awaitCounts("orders", `"backlog":6`, `"at_home":0`, `"dead_letters":0`)
	s.mustRun("resume", "orders")
	s.awaitCounts("orders", `"backlog":0`, `"at_home":4`, `"dead_letters":2`, "!oldest_age")

	// The marker that ends a transaction has an offset, and is no message.
	producer := s.kafka.Client(kgo.TransactionalID(s.name), kgo.TransactionTimeout(2*testbroker.Patience), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	noError(t, producer.BeginTransaction())
	noError(t, producer.ProduceSync(t.Context(), s.numbered(10, 12, 3)...).FirstErr())
	s.awaitCounts("orders", `"backlog":3`)
	noError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	s.awaitCounts("orders", `"backlog":0`, `"at_home":7`, "!oldest_age")

	// Dropping the newer letter makes the dead-letter topic longer.
	s.mustRun("dead", "drop", s.deadLetters()[1].ID)
	s.awaitCounts("orders", `"dead_letters":1`)
	bridge.stop()
	bridge.restart()
	s.awaitCounts("orders", `"backlog":0`, `"dead_letters":1`)
	s.mustRun("dead", "drop", "--all")
	s.awaitCounts("orders", `"dead_letters":0`)
}

func TestStatusCountsAHomeOnKafka(t *testing.T) {
	s := newNATSTopicSite(t, "{home: log, foreign_in: [legacy], addresses: {log: {topic: TOPIC, group: GROUP, partitions: 2}}}")
	s.mustRun("provision")
	s.commit(s.group, 0, 0)
	s.start()
	s.send(1, 5)
	s.awaitCounts("orders", `"backlog":0`, `"at_home":5`, `"consumers":0`, `"dead_letters":0`)
	s.run("status").want(0, "Unread at the home, with no consumer: orders (5 on log)")
	s.join(s.group, s.topic).take(3)
	s.awaitCounts("orders", `"at_home":2`, `"consumers":1`)

	// Without the consumers' group, the topic's length says nothing of what is unread.
	s.describe(s.legacy, "{home: log, foreign_in: [legacy], addresses: {log: TOPIC}}")
	s.awaitCounts("orders", `"backlog":0`, "!at_home", "!consumers")
}
