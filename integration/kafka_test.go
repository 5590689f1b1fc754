package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// logSite has the systems "log" on Kafka, "legacy" on RabbitMQ and "cloud" on NATS.
type logSite struct {
	*site
	kafka  *testbroker.Kafka
	rabbit *testbroker.VHost
	js     jetstream.JetStream
	topic  string
}

// newLogSite puts the name of a topic, which it does not create, in the place of TOPIC.
func newLogSite(t *testing.T, catalog string) *logSite {
	t.Parallel()
	s, cloud := &logSite{kafka: testbroker.SharedKafka(t), rabbit: testbroker.NewVHost(t)}, testbroker.StartNATS(t)
	name := s.kafka.Name("bridge")
	s.topic = "orders-" + name
	_, s.js = cloud.Connect()
	s.site = newSite(t, `name: %s
http: ${HTTP}
systems:
  log: {kind: kafka, brokers: [%q]}
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
%s`, name, s.kafka.Brokers[0], s.rabbit.URL, cloud.URL, strings.ReplaceAll(catalog, "TOPIC", s.topic))
	s.env = append(s.env, "HTTP="+s.http)
	return s
}

// produceNumbers puts each number in the partition of its remainder.
func (s *logSite) produceNumbers(first, last, partitions int) {
	var records []*kgo.Record
	for _, n := range numbersFrom(first, last) {
		records = append(records, &kgo.Record{Topic: s.topic, Partition: int32(n % partitions), Value: []byte(strconv.Itoa(n))})
	}
	s.kafka.Produce(records...)
}

// wantEachOnce waits for 1 to last on the subject "orders", each partition's in order, and then for one more, which no copy may precede.
func (s *logSite) wantEachOnce(last, partitions int) {
	s.t.Helper()
	storedNumbers(s.t, s.js, "orders", last)
	s.produceNumbers(last+1, last+partitions, partitions)
	got := storedNumbers(s.t, s.js, "orders", last+partitions)
	newest := make([]int, partitions)
	for _, n := range got {
		if n <= newest[n%partitions] {
			s.t.Fatalf("%d came after %d", n, newest[n%partitions])
		}
		newest[n%partitions] = n
	}
	wantNumbers(s.t, slices.Sorted(slices.Values(got)), 1, last+partitions)
}

func describeRecords(records []*kgo.Record) (all []string) {
	for _, r := range records {
		key, value := "no key", "null"
		if r.Key != nil {
			key = string(r.Key)
		}
		if r.Value != nil {
			value = strconv.Quote(string(r.Value))
		}
		all = append(all, key+": "+value)
	}
	return all
}

func TestAwkwardMessagesOnTheirWayToKafka(t *testing.T) {
	s := newLogSite(t, `queues:
  orders: {home: log, foreign_in: [legacy], addresses: {log: TOPIC}, mapping: keyed}
mappings:
  keyed:
    - {copy: correlation_id, to: kafka.key}
    - {copy: headers.level, to: priority}
    - {set: kafka.tombstone, value: true, when: 'label == "deleted"'}`)
	bridge := s.start()
	s.awaitState("orders", "waiting", "topic "+s.topic+" does not exist")
	headers := amqp.Table{"empty": "", "list": []any{"a", int32(1)}}
	s.rabbit.Publish("orders",
		amqp.Publishing{CorrelationId: "cart-1", Headers: headers, Body: []byte("keyed")},
		amqp.Publishing{Body: make([]byte, 20_000)},
		amqp.Publishing{Body: []byte("keyless")},
		amqp.Publishing{Headers: amqp.Table{"level": "high"}, Body: []byte("malformed")},
		amqp.Publishing{CorrelationId: "cart-1"},
		amqp.Publishing{CorrelationId: "cart-1", Type: "deleted"})
	s.kafka.CreateTopic(s.topic, 1, "max.message.bytes=10000")
	s.awaitSettled("orders", 4, 2)

	records := s.kafka.Records(s.topic)
	if diff := cmp.Diff([]string{`cart-1: "keyed"`, `no key: "keyless"`, `cart-1: ""`, `cart-1: null`}, describeRecords(records)); diff != "" {
		t.Error(diff)
	}
	if !slices.ContainsFunc(records[0].Headers, func(h kgo.RecordHeader) bool { return h.Key == "empty" && h.Value != nil && len(h.Value) == 0 }) {
		t.Errorf("the empty header is not among %q", records[0].Headers)
	}
	if letters := s.deadLetters(); len(letters) != 2 || !strings.Contains(letters[0].Reason, "max.message.bytes") || !strings.Contains(letters[1].Reason, "high") {
		t.Errorf("the dead letters are %+v", letters)
	}

	bridge.stop()
	s.writeFile("qbridge.yaml", strings.Replace(s.readFile("qbridge.yaml"),
		"home: log, foreign_in: [legacy], addresses: {log: "+s.topic+"}, mapping: keyed", "home: legacy, foreign_in: [log], addresses: {log: {topic: "+s.topic+", start: all}}", 1))
	s.start()
	back := s.rabbit.Take("orders", 1)[0]
	if diff := cmp.Diff([]any{headers["empty"], headers["list"], "cart-1"}, []any{back.Headers["empty"], back.Headers["list"], back.CorrelationId}); diff != "" {
		t.Error(diff)
	}
}

func TestTheKeyOnKafkaIsTheRealSubject(t *testing.T) {
	s := newLogSite(t, `queues:
  orders: {home: log, foreign_in: [cloud], addresses: {log: TOPIC, cloud: "orders.*"}, mapping: keyed}
mappings:
  keyed: [{copy: nats.subject, to: kafka.key}]`)
	s.mustRun("provision")
	s.start()
	sendNATSNumbers(t, s.js, "orders.new", 1, 1)
	sendNATSNumbers(t, s.js, "orders.paid", 2, 2)
	if diff := cmp.Diff([]string{`orders.new: "1"`, `orders.paid: "2"`}, describeRecords(s.kafka.Read(s.topic, 2))); diff != "" {
		t.Error(diff)
	}
}

func TestOutOfKafkaIsExactlyOnceThroughKills(t *testing.T) {
	const partitions, each, kills = 3, 2000, 3
	s := newLogSite(t, `queues:
  orders: {home: cloud, foreign_in: [log], addresses: {log: {topic: TOPIC, partitions: 3}}}`)
	stream := createStream(t, s.js, "orders", "orders")
	s.mustRun("provision")
	bridge := s.start()
	for round := range kills {
		s.produceNumbers(round*each+1, (round+1)*each, partitions)
		bridge.await(func() error {
			if info, err := stream.Info(t.Context()); err != nil || info.State.Msgs <= uint64(round*each) {
				return fmt.Errorf("none of these has arrived: %w", err)
			}
			return nil
		})
		bridge.kill()
		bridge.restart()
	}
	s.wantEachOnce(kills*each, partitions)
}

func TestPartitionsSpreadOverInstances(t *testing.T) {
	const partitions, each = 4, 100
	s := newLogSite(t, `state: {system: cloud}
queues:
  orders: {home: cloud, foreign_in: [log], addresses: {log: {topic: TOPIC, partitions: 4}}}`)
	createStream(t, s.js, "orders", "orders")
	s.mustRun("provision")
	second := *s.site
	second.http = testbroker.FreeAddr(t)
	second.env = append(slices.Clone(s.env), "HTTP="+second.http)
	first := s.start()
	second.start()

	sent := 0
	delivered := func(on *site) int { return on.awaitPipe("orders", func(pipeStatus) bool { return true }).Delivered }
	testbroker.Eventually(t, func() error {
		before := [2]int{delivered(s.site), delivered(&second)}
		s.produceNumbers(sent+1, sent+partitions, partitions)
		sent += partitions
		storedNumbers(t, s.js, "orders", sent)
		if a, b := delivered(s.site)-before[0], delivered(&second)-before[1]; a != partitions/2 || b != partitions/2 {
			return fmt.Errorf("the instances carried %d and %d of one record in each partition", a, b)
		}
		return nil
	})
	s.produceNumbers(sent+1, sent+each, partitions)
	first.kill()
	s.wantEachOnce(sent+each, partitions)
}

func TestARecordTooLargeForItsHomeIsParkedOnKafka(t *testing.T) {
	s := newLogSite(t, `queues:
  orders: {home: cloud, foreign_in: [log], addresses: {log: {topic: TOPIC, start: all}}}`)
	createStream(t, s.js, "orders", "orders")
	s.kafka.CreateTopic(s.topic, 1, "max.message.bytes=4000000")
	s.produceNumbers(1, 2, 1)
	s.kafka.Produce(&kgo.Record{Topic: s.topic, Key: []byte("large"), Value: make([]byte, 3<<20)})
	s.produceNumbers(3, 4, 1)
	s.start()
	s.awaitSettled("orders", 4, 1)
	s.wantEachOnce(4, 1)
	if letters := s.deadLetters(); len(letters) != 1 || letters[0].System != "log" {
		t.Errorf("the dead letters are %+v", letters)
	}
}

func TestEventsCrossBetweenKafkaAndTwoOtherSystemsOnce(t *testing.T) {
	s := newLogSite(t, `topics:
  orders:
    addresses: {log: TOPIC, cloud: events.order, legacy: {exchange: amq.fanout}}`)
	s.kafka.CreateTopic(s.topic, 1)
	s.produceNumbers(100, 100, 1) // from before the bridge
	createStream(t, s.js, "events", "events.order")
	s.rabbit.Declare("audit", nil)
	noError(t, s.rabbit.Channel().QueueBind("audit", "", "amq.fanout", false, nil))
	s.start()
	s.awaitRunning()

	// An echo of one event would come before the next.
	for n, publish := range slices.Repeat([]func(int){
		func(n int) { s.produceNumbers(n, n, 1) },
		func(n int) { sendNATSNumbers(t, s.js, "events.order", n, n) },
		func(n int) { s.rabbit.PublishTo("amq.fanout", "", amqp.Publishing{Body: []byte(strconv.Itoa(n))}) },
	}, 2) {
		publish(n + 1)
		wantNumbers(t, takeRabbitNumbers(t, s.rabbit, "audit", 1), n+1, n+1)
		wantNumbers(t, storedNumbers(t, s.js, "events.order", n+1), 1, n+1)
		if got := numberIn(t, s.kafka.Read(s.topic, n+2)[n+1].Value); got != n+1 {
			t.Fatalf("Kafka has %d in the place of %d", got, n+1)
		}
	}
}

func TestTheCommandsAskAndAnswerOnKafka(t *testing.T) {
	s := newLogSite(t, `queues:
  prices: {home: log, foreign_in: [legacy], addresses: {log: TOPIC}}
  stock: {home: legacy, foreign_in: [log], addresses: {log: stock-TOPIC}}`)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	for queue, caller := range map[string]string{"prices": "legacy", "stock": "log"} {
		responder := s.background("receive", queue, "--count", "1", "--reply", "49 EUR")
		s.run("request", queue, "--on", caller, "--timeout", testbroker.Patience.String(), "lamp?").want(0, "49 EUR")
		responder.wait().want(0, "lamp?")
	}
}
