package integration

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// movedToKafka has had 1 to 10 delivered to a topic with one partition.
func movedToKafka(t *testing.T) *natsTopicSite {
	t.Helper()
	s := newNATSTopicSite(t, ordersOnLegacy)
	s.mustRun("provision")
	s.send(1, 10)
	s.start()
	s.mustRun("move", "orders", "--to", "log", "--provision")
	s.awaitIdle()
	return s
}

func TestVerifyTellsConsumedFromExpiredOnKafka(t *testing.T) {
	s := movedToKafka(t)
	s.commit(s.group, 4)
	s.verify(0, "orders")
	s.expire(4)
	if v := s.verify(0, "orders"); v.Home.Consumed != 4 || v.Home.Found != 6 {
		t.Errorf("after retention has removed what was consumed, verify says %+v", v)
	}

	s.expire(7)
	if v := s.verify(1, "orders", "retention removed up to 3"); v.Verdict != "failed" || v.Home.Missing != 3 {
		t.Errorf("after retention has overtaken the group, verify says %+v", v)
	}
	s.run("check", "--connect").want(0, "retention has deleted up to 3 records that group")

	s.commit(s.group, 10) // as a consumer does that finds its offset gone
	if v := s.verify(1, "orders", "were not seen to pass"); v.Verdict != "unproven" {
		t.Errorf("after the group has jumped ahead, verify says %+v", v)
	}
}

func TestVerifyFindsAMessageThatARuleMadeATombstone(t *testing.T) {
	s := newNATSTopicSite(t, `{home: log, foreign_in: [legacy], journal: true, mapping: deleting, addresses: {log: {topic: TOPIC, group: GROUP}}}
mappings: {deleting: [{set: kafka.tombstone, value: true, when: 'body == "2"'}]}`)
	s.mustRun("provision")
	s.send(1, 3)
	s.start()
	s.awaitSettled("orders", 3, 0)
	if r := s.kafka.Read(s.topic, 3)[1]; r.Value != nil {
		t.Fatalf("the second record has the value %q", r.Value)
	}
	s.mustRun("move", "orders", "--to", "log")
	if v := s.verify(0, "orders"); v.Home.Found != 3 {
		t.Errorf("verify says %+v", v)
	}
}

func TestVerifyNoticesATopicThatWasMadeAnew(t *testing.T) {
	s := movedToKafka(t)
	s.kafka.DeleteTopic(s.topic)
	s.awaitRefusal("the home on log was deleted, and", "verify", "orders")
	s.kafka.CreateTopic(s.topic, 1)
	s.produce(1, 10, 1)
	s.verify(1, "orders", "deleted and made anew")
}

// movedFromKafka has carried 1 to 10 from a topic with one partition, and its bridge has stopped.
func movedFromKafka(t *testing.T) (*natsTopicSite, *process) {
	t.Helper()
	s := newNATSTopicSite(t, ordersOnKafka)
	s.mustRun("provision")
	s.produce(1, 10, 1)
	bridge := s.start()
	s.mustRun("move", "orders", "--to", "legacy", "--provision")
	bridge.stop()
	return s, bridge
}

func TestVerifyAllowsForTransactionsAndNoticesOffsetsThatWereMoved(t *testing.T) {
	s, bridge := movedFromKafka(t)
	producer := s.kafka.Client(kgo.TransactionalID(s.name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		noError(t, producer.BeginTransaction())
		noError(t, producer.ProduceSync(t.Context(), s.numbered(11, 15, 1)...).FirstErr())
		noError(t, producer.EndTransaction(t.Context(), end))
	}
	s.verify(1, "orders", "waiting on log")
	bridge.restart()
	wantNumbers(t, s.stored(15), 1, 15)
	s.eventually("verify", "orders")

	bridge.stop()
	s.produce(16, 20, 1)
	s.commit(s.group, s.offsets(s.group)[0]+3)
	bridge.restart()
	s.stored(17)
	s.awaitRefusal("at least 3 in the stand-in on log were passed over", "verify", "orders")
}

func TestRetentionThatOvertakesTheBridgeFailsMoveAndVerify(t *testing.T) {
	s, bridge := movedFromKafka(t)
	s.produce(11, 20, 1)
	s.expire(14)
	bridge.restart()
	s.run("move", "orders", "--to", "legacy").want(1, "4 messages vanished")
	s.verify(1, "orders", "retention removed up to 4 from the stand-in on log")

	s.describe(s.legacy, "{home: legacy, foreign_in: [log], journal: true, addresses: {log: {topic: TOPIC, group: GROUP, on_gap: skip}}}")
	s.stored(16)
	bridge.stop()
	if v := s.verify(1, "orders", "retention removed up to 4 from the stand-in on log"); v.Delivered != 16 {
		t.Errorf("after the gap was skipped, verify says %+v", v)
	}
}
