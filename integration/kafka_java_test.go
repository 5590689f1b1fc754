package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// javaRecord is a record as Kafka's Java client sees it. A nil slice is null.
type javaRecord struct {
	Partition int          `json:"partition"`
	Key       []byte       `json:"key"`
	Value     []byte       `json:"value"`
	Headers   []javaHeader `json:"headers"`
}

type javaHeader struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

type javaKafkaCommand struct {
	Action  string       `json:"action"` // send, begin, commit, abort, "read committed" or consume
	Topic   string       `json:"topic"`
	Group   string       `json:"group"`
	Count   int          `json:"count"`
	Records []javaRecord `json:"records"`
}

// javaKafka drives testdata/KafkaApplication.java, which shares no code with the bridge's client.
type javaKafka struct{ *javaProgram }

func (j javaKafka) do(t *testing.T, command javaKafkaCommand) []javaRecord {
	t.Helper()
	return tell[[]javaRecord](t, j.javaProgram, command)()
}

func (j javaKafka) send(t *testing.T, topic string, records []javaRecord) []javaRecord {
	t.Helper()
	return j.do(t, javaKafkaCommand{Action: "send", Topic: topic, Records: records})
}

func (j javaKafka) readCommitted(t *testing.T, topic string, atLeast int) []javaRecord {
	t.Helper()
	return j.do(t, javaKafkaCommand{Action: "read committed", Topic: topic, Count: atLeast})
}

func javaNumbered(first, last int) (records []javaRecord) {
	for _, n := range numbersFrom(first, last) {
		records = append(records, javaRecord{Value: []byte(strconv.Itoa(n))})
	}
	return records
}

func javaNumbers(t *testing.T, records []javaRecord) (numbers []int) {
	t.Helper()
	for _, r := range records {
		numbers = append(numbers, numberIn(t, r.Value))
	}
	return numbers
}

// javaSite is a bridge of a new name between the system log and another. In queues, %[1]s is that name.
func javaSite(t *testing.T, k *testbroker.Kafka, name, other, queues string) *site {
	t.Helper()
	return newSite(t, "name: %[1]s\nsystems:\n  log: {kind: kafka, brokers: [%[2]q]}\n  other: %[3]s\nqueues:\n  "+queues, name, k.Brokers[0], other)
}

func rabbitSystem(v *testbroker.VHost) string { return fmt.Sprintf("{kind: rabbitmq, url: %q}", v.URL) }

func TestKafkaWithItsJavaClient(t *testing.T) {
	t.Parallel()
	broker := testbroker.SharedKafka(t).Brokers[0]
	j := javaKafka{startJavaProgram(t, append(testbroker.KafkaJava(t, "testdata/KafkaApplication.java"), broker)...)}
	t.Run("records come back from RabbitMQ", func(t *testing.T) { j.outAndBack(t, rabbitSystem(testbroker.NewVHost(t))) })
	t.Run("records come back from NATS", func(t *testing.T) {
		j.outAndBack(t, fmt.Sprintf("{kind: nats, url: %q}", testbroker.StartNATS(t).URL))
	})
	t.Run("a rule's key finds Java's partition", j.partitionerAgrees)
	t.Run("only committed records cross", j.onlyCommittedCross)
	t.Run("exactly once through kills", j.exactlyOnceThroughKills)
	t.Run("the group's offsets pass to the bridge and back", j.groupPassesBothWays)
}

func (j javaKafka) outAndBack(t *testing.T, other string) {
	k := testbroker.SharedKafka(t)
	out, back := k.Name("out"), k.Name("back")
	k.CreateTopic(out, 1)
	k.CreateTopic(back, 1)
	for name, queue := range map[string]string{
		out:  "q: {home: other, foreign_in: [log], addresses: {log: {topic: %[1]s, start: all}}}",
		back: "q: {home: log, foreign_in: [other], addresses: {log: %[1]s}}",
	} {
		s := javaSite(t, k, name, other, queue)
		s.mustRun("provision")
		s.start()
	}
	binary := []byte{0, 0xff, '\r', '\n', 0x80}
	sent := j.send(t, out, []javaRecord{
		{Value: []byte("no key")},
		{Key: []byte{}, Value: []byte("an empty key")},
		{Key: binary, Value: []byte("a binary key")},
		{Key: []byte("tombstone")},
		{Key: []byte("empty"), Value: []byte{}},
		{Key: []byte("schema id"), Value: []byte{0, 0, 0, 0, 42, 0xfe, 2}},
		{Value: []byte("headers"), Headers: []javaHeader{
			{"twice", []byte("1")}, {"null", nil}, {"empty", []byte{}}, {"binary", binary}, {"twice", []byte("2")},
			{"Größe: ", []byte(" Zoë ")}, {"__TypeId__", []byte("com.acme.Order")}, {"ce_id", []byte("7")},
		}},
	})
	got := j.readCommitted(t, back, len(sent))
	if diff := cmp.Diff(sent, got, cmp.Transformer("byName", javaHeadersByName)); diff != "" {
		t.Errorf("-sent +received:\n%s", diff)
	}
}

// javaHeadersByName keeps the order among the headers of one name, which is all the order that other systems have.
func javaHeadersByName(headers []javaHeader) map[string][][]byte {
	byName := map[string][][]byte{}
	for _, h := range headers {
		if !strings.HasPrefix(h.Name, "Qbridge-") && h.Name != "Sent-At" {
			byName[h.Name] = append(byName[h.Name], h.Value)
		}
	}
	return byName
}

func (j javaKafka) partitionerAgrees(t *testing.T) {
	const partitions = 7
	k, rabbit := testbroker.SharedKafka(t), testbroker.NewVHost(t)
	bridged, direct := k.Name("bridged"), k.Name("direct")
	k.CreateTopic(bridged, partitions)
	k.CreateTopic(direct, partitions)
	rabbit.Declare("q", nil)
	var records []javaRecord
	for n := range 100 {
		key := strings.Repeat("é", n%3) + strings.Repeat("k", n%8) + strconv.Itoa(n) // every length that the hash treats apart
		records = append(records, javaRecord{Key: []byte(key)})
		rabbit.Publish("q", amqp.Publishing{Headers: amqp.Table{"customer": key}})
	}
	javaSite(t, k, bridged, rabbitSystem(rabbit), `q: {home: log, foreign_in: [other], addresses: {log: %[1]s}, mapping: keyed}
mappings:
  keyed: [{copy: headers.customer, to: kafka.key}]`).start()

	byKey := func(records []javaRecord) map[string]int {
		partitionOf := map[string]int{}
		for _, r := range records {
			partitionOf[string(r.Key)] = r.Partition
		}
		return partitionOf
	}
	if diff := cmp.Diff(byKey(j.send(t, direct, records)), byKey(j.readCommitted(t, bridged, len(records)))); diff != "" {
		t.Errorf("-Java's partition +the bridge's:\n%s", diff)
	}
}

func (j javaKafka) onlyCommittedCross(t *testing.T) {
	k, rabbit := testbroker.SharedKafka(t), testbroker.NewVHost(t)
	name := k.Name("committed")
	k.CreateTopic(name, 1)
	rabbit.Declare("q", nil)
	s := javaSite(t, k, name, rabbitSystem(rabbit), "q: {home: other, foreign_in: [log], addresses: {log: {topic: %[1]s, start: all}}}")
	s.start()
	s.awaitRunning()

	j.do(t, javaKafkaCommand{Action: "begin", Topic: name, Records: javaNumbered(101, 105)})
	j.send(t, name, javaNumbered(1, 2)) // behind an open transaction
	j.do(t, javaKafkaCommand{Action: "abort"})
	j.do(t, javaKafkaCommand{Action: "begin", Topic: name, Records: javaNumbered(3, 6)})
	j.do(t, javaKafkaCommand{Action: "commit"})
	wantNumbers(t, takeRabbitNumbers(t, rabbit, "q", 6), 1, 6)
	s.awaitSettled("q", 6, 0)
}

func (j javaKafka) exactlyOnceThroughKills(t *testing.T) {
	const kills, each = 3, 2000
	k, server := testbroker.SharedKafka(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	name := k.Name("once")
	s := javaSite(t, k, name, fmt.Sprintf("{kind: nats, url: %q}", server.URL),
		"q: {home: log, foreign_in: [other], addresses: {log: %[1]s}, delivery: exactly-once, window: 200}")
	s.mustRun("provision")
	sendNATSNumbers(t, js, "q", 1, kills*each)
	bridge := s.start()
	for range kills {
		s.awaitPipe("q", func(p pipeStatus) bool { return p.Delivered > 0 || len(k.Records(name)) >= kills*each })
		bridge.kill()
		bridge.restart()
	}
	sendNATSNumbers(t, js, "q", kills*each+1, kills*each+1) // any copy would come before this
	wantNumbers(t, javaNumbers(t, j.readCommitted(t, name, kills*each+1)), 1, kills*each+1)
}

func (j javaKafka) groupPassesBothWays(t *testing.T) {
	k, rabbit := testbroker.SharedKafka(t), testbroker.NewVHost(t)
	name := k.Name("group")
	consume := func(first, last int) {
		t.Helper()
		j.send(t, name, javaNumbered(first, last))
		wantNumbers(t, javaNumbers(t, j.do(t, javaKafkaCommand{Action: "consume", Topic: name, Group: name, Count: last - first + 1})), first, last)
	}
	rabbit.Declare("q", nil)
	s := javaSite(t, k, name, rabbitSystem(rabbit), "q: {home: other, foreign_in: [log], addresses: {log: {topic: %[1]s, group: %[1]s}}}")
	s.mustRun("provision")
	consume(1, 5) // with no offset, Java would begin at the end

	j.send(t, name, javaNumbered(6, 10))
	bridge := s.start()
	wantNumbers(t, takeRabbitNumbers(t, rabbit, "q", 5), 6, 10)
	bridge.stop()
	consume(11, 15)
}
