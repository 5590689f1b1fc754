package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

// withKeys gives each message a deduplication key that follows from its body.
func withKeys(batch []connectors.Outgoing) []connectors.Outgoing {
	for i := range batch {
		body := batch[i].Message.Body
		batch[i].DedupKey = fmt.Sprintf("%s%032x", testPipe, body[:min(len(body), 16)])
	}
	return batch
}

// bothWays runs a test with plain writes, and with transactions.
func bothWays(t *testing.T, test func(b *bench, prepare func([]connectors.Outgoing) []connectors.Outgoing)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) { test(newBench(t), slices.Clone) })
	t.Run("in transactions", func(t *testing.T) {
		b := newBench(t)
		b.awaitCoordinators()
		test(b, withKeys)
	})
}

func TestKeysGoWhereJavaPutsThem(t *testing.T) {
	const partitions = 7
	b := newBench(t)
	b.CreateTopic(b.topic, partitions)
	murmur2 := map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107, "": 275646681}
	batch := b.outgoing(numbered(1, 200)...)
	for key := range murmur2 {
		keyed := b.outgoing("keyed")
		keyed[0].Message.Native.Add(fieldKey, message.String(key))
		batch = append(keyed, batch...)
	}
	b.store(b.sink(connectors.SinkOptions{}), batch)
	var keyless []string
	for _, r := range b.Read(b.topic, len(batch)) {
		want := murmur2[string(r.Key)] & math.MaxInt32 % partitions
		if r.Key == nil {
			want, keyless = 0, append(keyless, string(r.Value))
		}
		if r.Partition != want {
			t.Errorf("the key %q is in partition %d, want %d", r.Key, r.Partition, want)
		}
	}
	if !slices.Equal(keyless, numbered(1, 200)) {
		t.Errorf("the records with no key are %v", keyless)
	}
}

func TestARecordTooLargeIsRejectedAndItsNeighboursArriveOnce(t *testing.T) {
	bothWays(t, func(b *bench, prepare func([]connectors.Outgoing) []connectors.Outgoing) {
		b.CreateTopic(b.topic, 1, "max.message.bytes=10000")
		var bodies []string
		for n := range 40 {
			bodies = append(bodies, fmt.Sprint(n, strings.Repeat(".", 900)))
		}
		batch := prepare(b.outgoing(slices.Insert(slices.Clone(bodies), 17, strings.Repeat("x", 11000), strings.Repeat("y", 2<<20))...))
		results := b.send(b.sink(connectors.SinkOptions{}), batch)
		for _, err := range results[17:19] {
			b.wantError(err, connectors.ErrTooLarge, "max.message.bytes", b.topic, "10000")
		}
		b.check(errors.Join(slices.Delete(results, 17, 19)...))
		b.wantStored(bodies...)
	})
}

func TestATopicWithAHigherLimitTakesLargerRecords(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1, "max.message.bytes=8000000")
	bodies := []string{"small", strings.Repeat("x", 6<<20), "small"}
	b.store(b.sink(connectors.SinkOptions{}), b.outgoing(bodies...))
	b.take(b.open(b.fromStart()), bodies...)
}

func TestACompactedTopicRejectsOnlyTheRecordWithNoKey(t *testing.T) {
	bothWays(t, func(b *bench, prepare func([]connectors.Outgoing) []connectors.Outgoing) {
		b.CreateTopic(b.topic, 1, "cleanup.policy=compact")
		batch := prepare(b.outgoing("1", "2", "no key", "3"))
		for _, i := range []int{0, 1, 3} {
			batch[i].Message.Native.Add(fieldKey, message.Int32(int32(i)))
		}
		results := b.send(b.sink(connectors.SinkOptions{}), batch)
		b.wantError(results[2], connectors.ErrRejected, "without key")
		b.check(errors.Join(results[0], results[1], results[3]))
		b.wantStored("1", "2", "3")
	})
}

func TestALostAnswerCausesNoCopy(t *testing.T) {
	b, proxy := newBench(t).proxied()
	b.CreateTopic(b.topic, 1)
	sink := b.sink(connectors.SinkOptions{})
	b.store(sink, b.outgoing("1"))
	b.check(connectors.Probe(b.ctx, sink, b.fromStart())) // so that the next Send need not ask
	proxy.Mute()
	receipt := sink.Send(b.ctx, b.outgoing("2", "3"))
	b.Read(b.topic, 3)
	proxy.Heal()
	b.check(errors.Join(receipt.Wait(b.ctx)...))
	b.store(sink, b.outgoing("4"))
	b.wantStored("1", "2", "3", "4")
}

func TestAWaitSaysWhatIsWrong(t *testing.T) {
	b, proxy := newBench(t).proxied()
	sink, to := b.sink(connectors.SinkOptions{}), b.fromStart()
	b.wantError(b.send(sink, b.outgoing("astray"))[0], connectors.ErrNoQueue, "topic "+b.topic+" does not exist")
	b.wantError(connectors.Probe(b.ctx, sink, to), connectors.ErrNoQueue)
	b.CreateTopic(b.topic, 1) // which fails if the bridge's asking has created it
	b.check(connectors.Probe(b.ctx, sink, to))
	b.wantError(b.send(sink, []connectors.Outgoing{{To: must(b.settings.ReplyAddress(b.topic + ":5")), Message: &message.Message{}}})[0],
		connectors.ErrNoQueue, "no partition 5")
	b.check(connectors.Probe(b.ctx, sink, to))
	b.store(sink, b.outgoing("1"))

	proxy.Down()
	if err := b.send(sink, b.outgoing("2"))[0]; err == nil || errors.Is(err, connectors.ErrRejected) {
		t.Fatalf("sending with no broker: %v", err)
	}
	b.wantError(connectors.Probe(b.ctx, sink, to), nil, "cannot reach Kafka", proxy.Addr)
}

func TestAnOldMessageGetsANewTimeStamp(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	began, sentAt := time.Now().Truncate(time.Millisecond), time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	batch := b.outgoing("old")
	batch[0].Message.SentAt = sentAt
	b.store(b.sink(connectors.SinkOptions{}), batch)
	if stamp := b.Read(b.topic, 1)[0].Timestamp; stamp.Before(began) {
		t.Errorf("the record has the time stamp %v", stamp)
	}
	if got := b.take(b.open(b.fromStart()), "old")[0].Message.SentAt; !got.Equal(sentAt) {
		t.Errorf("sent_at is %v, want %v", got, sentAt)
	}
}

func TestEveryCompression(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]uint8{"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.settings.Compression = name
			b.CreateTopic(b.topic, 1)
			bodies := slices.Repeat([]string{strings.Repeat("body", 100)}, 20)
			b.store(b.sink(connectors.SinkOptions{}), b.outgoing(bodies...))
			if got := b.Read(b.topic, 1)[0].Attrs.CompressionType(); got != codec {
				t.Errorf("the batch has the codec %d, want %d", got, codec)
			}
			b.take(b.open(b.fromStart()), bodies...)
		})
	}
}

// holdsNothing is a system on which all but the body rides in the extension.
var holdsNothing = message.Shape{Header: func(f message.Field) (message.Field, bool) { return f, false }}

func TestOddRecordsReturnAsTheyLeft(t *testing.T) {
	b := newBench(t)
	back := resolved(address{}, "back-"+b.topic)
	b.CreateTopic(b.topic, 1)
	b.CreateTopic(back.Topic, 1)
	h := func(name string, value []byte) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: value} }
	empty, binary := []byte{}, []byte{0, 0xff, 0x80}
	records := []*kgo.Record{
		{Key: []byte("deleted"), Value: nil},
		{Key: []byte("emptied"), Value: empty},
		{Key: empty, Value: []byte{0, 0, 0, 0, 42, 'a', 'v', 'r', 'o'}},
		{Key: binary, Value: binary, Headers: []kgo.RecordHeader{h("a", nil), h("a", empty), h("a", binary), h("a", []byte("text")), h("", nil)}},
		{Value: empty, Headers: []kgo.RecordHeader{h("Label", []byte("1")), h("Label", []byte("2")), h("Priority", []byte("high")), h("App-Id", nil)}},
		{Value: empty, Headers: []kgo.RecordHeader{h("Message-Id", binary), h(headerCorrelation, binary), h(headerReplyPartition, []byte("0"))}},
	}
	for _, r := range records {
		r.Topic = b.topic
	}
	b.Produce(records...)
	source, sink := b.open(b.fromStart()), b.sink(connectors.SinkOptions{})
	for _, r := range records {
		m := b.take(source, string(r.Value))[0].Message
		abroad := &message.Message{Properties: m.Properties, Body: m.Body}
		message.Unpack(abroad, must(message.Pack(m, &holdsNothing)).Extension)
		b.check(connectors.SendOne(b.ctx, sink, connectors.Outgoing{To: back, Message: abroad}))
	}
	for i, got := range b.Read(back.Topic, len(records)) {
		got.Headers = slices.DeleteFunc(got.Headers, func(h kgo.RecordHeader) bool { return h.Key == headerSentAt })
		want := records[i]
		if diff := cmp.Diff([]any{want.Key, want.Value, append([]kgo.RecordHeader{}, want.Headers...)}, []any{got.Key, got.Value, got.Headers}); diff != "" {
			t.Errorf("record %d:\n%s", i, diff)
		}
	}
}

func (b *bench) wantDuplicates(sink connectors.Sink, duplicates []string, fresh ...string) {
	b.t.Helper()
	for i, err := range b.send(sink, withKeys(b.outgoing(slices.Concat(duplicates, fresh)...))) {
		if i < len(duplicates) {
			b.wantError(err, connectors.ErrDuplicate)
		} else {
			b.check(err)
		}
	}
}

func newOnceBench(t *testing.T) *bench {
	b := newBench(t)
	b.awaitCoordinators()
	b.CreateTopic(b.topic, 1)
	return b
}

// stopBeforeCommit leaves a transaction as a crash would, with its records and their keys written.
func (b *bench) stopBeforeCommit(s connectors.Sink, bodies ...string) {
	b.t.Helper()
	k := s.(*sink)
	b.check(connectors.Probe(b.ctx, k, b.fromStart()))
	if k.once == nil {
		k.once = must(k.takeOver(b.ctx))
	}
	records := &lane{topic: must(b.system.topic(b.ctx, b.topic, 0))}
	var digests []digest
	for _, out := range withKeys(b.outgoing(bodies...)) {
		it := &item{record: must(encode(&out, new([]byte)))}
		it.key = some("any") // for a compacted topic
		it.size = it.contentSize()
		d, _ := digestOf(out.DedupKey)
		records.items, digests = append(records.items, it), append(digests, d)
	}
	lanes := []*lane{records, {topic: must(b.system.ledgerTopic(b.ctx)), partition: k.once.ledger.partition(), items: k.once.ledger.pages(digests, 1)}}
	k.once.ledger.add(digests)
	must(k.once.begin(b.ctx, lanes))
	b.check(k.write(b.ctx, &k.once.producer, lanes))
}

func TestASuccessorFencesAFrozenOwnerAndKnowsWhatItStored(t *testing.T) {
	b := newOnceBench(t)
	owned := true
	frozen := b.sink(connectors.SinkOptions{Owned: func() bool { return owned }})
	b.wantDuplicates(frozen, nil, "1", "2")
	b.stopBeforeCommit(frozen, "3", "4")

	owned = false
	successor := b.restarted().sink(connectors.SinkOptions{})
	b.wantDuplicates(successor, []string{"1", "2"}, "3", "4", "5")
	b.wantError(b.send(frozen, withKeys(b.outgoing("5")))[0], nil, "new owner")
	b.wantError(b.send(b.sink(connectors.SinkOptions{Owned: func() bool { return owned }}), withKeys(b.outgoing("5")))[0], nil, "no longer owns")
	b.wantDuplicates(successor, []string{"5"}, "6")
	b.wantStored(numbered(1, 6)...)
}

func TestASinkThatOnlyProbesFencesNobody(t *testing.T) {
	b := newOnceBench(t)
	working := b.sink(connectors.SinkOptions{Deduplicate: true})
	b.wantDuplicates(working, nil, "1")
	b.check(connectors.Probe(b.ctx, b.restarted().sink(connectors.SinkOptions{Deduplicate: true}), b.fromStart()))
	b.wantDuplicates(working, nil, "2")
}

func TestAnotherPipesOpenTransactionHidesNoKey(t *testing.T) {
	b := newOnceBench(t)
	partitionFor := func(pipe string) int32 { return newLedger(b.env.Bridge+".log."+pipe, 1).partition() }
	neighbour := "00000000"
	for n := 1; partitionFor(neighbour) != partitionFor(testPipe); n++ {
		neighbour = fmt.Sprintf("%08x", n)
	}
	stuck := b.sink(connectors.SinkOptions{Pipe: neighbour})
	b.stopBeforeCommit(stuck, "theirs", "2")
	b.wantDuplicates(b.sink(connectors.SinkOptions{}), nil, "1")
	b.wantDuplicates(b.sink(connectors.SinkOptions{}), []string{"1"}, "2")

	b.check(stuck.Close(b.ctx))
	b.ctx = briefly(t, transactionTimeout/2)
	b.take(b.open(b.fromStart()), "1", "2") // so Close has aborted the transaction
}

func briefly(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return ctx
}

func TestTwoWindowsOfKeysAreKeptWhenTheSlotsComeRound(t *testing.T) {
	const window, total = 8192, leastSlots*pageKeys + 3456
	b := newOnceBench(t)
	sink := b.sink(connectors.SinkOptions{Window: window})
	for bodies := range slices.Chunk(numbered(1, total), 4321) {
		b.wantDuplicates(sink, nil, bodies...)
	}
	b.wantDuplicates(b.sink(connectors.SinkOptions{Window: window}), numbered(total-2*window+1, total), "next")
	slots := map[string]bool{}
	for _, r := range b.Records(b.system.ledgerAddress().Topic) {
		slots[string(r.Key)] = true
	}
	if len(slots) != leastSlots {
		t.Errorf("compaction would leave %d records, want %d", len(slots), leastSlots)
	}
}

func TestKeysAndRecordsOutlastCompaction(t *testing.T) {
	b := newBench(t)
	b.awaitCoordinators()
	eager, ledger := []string{"cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=1"}, b.system.ledgerAddress().Topic
	b.CreateTopic(b.topic, 1, eager...)
	b.CreateTopic(ledger, ledgerPartitions, eager...)
	bodies := numbered(1, 6)
	for _, body := range bodies {
		sink, batch := b.sink(connectors.SinkOptions{}), withKeys(b.outgoing(body))
		batch[0].Message.Native.Add(fieldKey, message.String("the same"))
		b.store(sink, batch)
		b.stopBeforeCommit(sink, "aborted")
		b.check(sink.Close(b.ctx))
	}
	testbroker.Eventually(t, func() error {
		time.Sleep(time.Second) // the cleaner looks every 15 s, and reading costs more than other checks
		if pages, records := len(b.Records(ledger)), len(b.Records(b.topic)); pages != 1 || records != 1 {
			return fmt.Errorf("%d pages and %d records are left", pages, records)
		}
		return nil
	})
	b.take(b.open(b.fromStart()), "6")
	results := b.send(b.sink(connectors.SinkOptions{}), withKeys(b.outgoing(append(bodies, "aborted")...)))
	for _, err := range results[:len(bodies)] {
		b.wantError(err, connectors.ErrDuplicate)
	}
	b.wantError(results[len(bodies)], connectors.ErrRejected) // it is sent again, though with no key that is in vain
}

// The keys go out with their records, before the broker has refused any.
func TestASuccessorDoesNotTakeRefusedRecordsForStored(t *testing.T) {
	b := newBench(t)
	b.awaitCoordinators()
	b.CreateTopic(b.topic, 1, "cleanup.policy=compact") // which refuses a record with no key
	keyed := func(bodies ...string) []connectors.Outgoing {
		batch := withKeys(b.outgoing(bodies...))
		for i := range batch {
			batch[i].Message.Native.Add(fieldKey, message.String(bodies[i]))
		}
		return batch
	}
	refused := numbered(1, pageKeys+20)
	results := b.send(b.sink(connectors.SinkOptions{}), slices.Concat(keyed("first"), withKeys(b.outgoing(refused...)), keyed("last")))
	b.check(errors.Join(results[0], results[len(refused)+1]))
	for _, err := range results[1 : len(refused)+1] {
		b.wantError(err, connectors.ErrRejected)
	}

	successor := b.sink(connectors.SinkOptions{})
	b.store(successor, keyed(refused...))
	all := slices.Concat([]string{"first", "last"}, refused)
	if count := successor.(*sink).once.ledger.count; count != uint64(len(all)) {
		t.Errorf("the ledger has used %d places for %d keys", count, len(all))
	}
	for _, err := range b.send(b.sink(connectors.SinkOptions{}), keyed(all...)) {
		b.wantError(err, connectors.ErrDuplicate)
	}
	b.wantStored(all...)
}

func TestOneKeyTwiceInABatchIsStoredOnce(t *testing.T) {
	b := newOnceBench(t)
	results := b.send(b.sink(connectors.SinkOptions{}), append(withKeys(b.outgoing("1", "1")), b.outgoing("no key")...))
	b.check(errors.Join(results[0], results[2]))
	b.wantError(results[1], connectors.ErrDuplicate)
	b.wantStored("1", "no key")
}

func TestConnectionsCutDuringTransactionsCauseNoCopyAndNoLoss(t *testing.T) {
	b, proxy := newOnceBench(t).proxied()
	bodies := numbered(1, 300)
	sink := b.sink(connectors.SinkOptions{})
	b.wantDuplicates(sink, nil, bodies[0])
	for i, part := range slices.Collect(slices.Chunk(bodies[1:], 10)) {
		batch := withKeys(b.outgoing(part...))
		receipt := sink.Send(b.ctx, batch)
		time.Sleep(time.Duration(i) * 300 * time.Microsecond) // so that the cuts fall on different steps
		proxy.Cut()
		testbroker.Eventually(t, func() error {
			failure := errors.Join(slices.DeleteFunc(receipt.Wait(b.ctx), func(err error) bool { return errors.Is(err, connectors.ErrDuplicate) })...)
			if failure != nil {
				_ = sink.Close(b.ctx) // it may be broken
				sink = b.sink(connectors.SinkOptions{})
				receipt = sink.Send(b.ctx, batch)
			}
			return failure
		})
	}
	b.wantStored(bodies...)
}

func TestALedgerThatCouldLoseKeysIsReported(t *testing.T) {
	b := newOnceBench(t)
	b.CreateTopic(b.system.ledgerAddress().Topic, 1)
	b.wantError(connectors.Probe(b.ctx, b.sink(connectors.SinkOptions{Deduplicate: true}), b.fromStart()), connectors.ErrDenied, "8 partitions")

	b.env.Bridge = b.Name("other")
	b = b.restarted()
	b.CreateTopic(b.system.ledgerAddress().Topic, ledgerPartitions)
	_, err := b.system.PrepareDeduplication(b.ctx, b.fromStart(), true)
	b.wantError(err, errors.ErrUnsupported, "cleanup.policy=compact")
}

func TestASmallerWindowKeepsTheKeysOfALargerOne(t *testing.T) {
	b, unsettled := newOnceBench(t), numbered(1, 500)
	b.wantDuplicates(b.sink(connectors.SinkOptions{Window: maxWindow}), nil, unsettled...)
	b.wantDuplicates(b.sink(connectors.SinkOptions{Window: 1}), unsettled[:1], "next")
}
