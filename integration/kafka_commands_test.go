package integration

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestCheckAndProvisionOnKafka(t *testing.T) {
	s := newNATSTopicSite(t, "{home: log, foreign_in: [legacy], delivery: exactly-once, addresses: {log: {topic: TOPIC, group: GROUP, partitions: 2}}}")
	s.run("check").want(0, "exactly once only if its consumers set isolation.level=read_committed")
	s.run("provision", "--dry-run").want(0, "would create topic "+s.topic+" with 2 partitions and 1 replica")
	s.run("check", "--connect").want(1, "is missing: 'qbridge provision' creates it")
	s.mustRun("provision")
	s.run("provision").want(0, "nothing is missing")
	if r := s.run("check", "--connect").want(0, "only one replica"); strings.Contains(r.stdout+r.stderr, "retention") || strings.Contains(r.stdout+r.stderr, "no offset") {
		t.Errorf("of its own topics, check says:\n%s%s", r.stdout, r.stderr)
	}

	s.topic = "risky." + s.name
	s.kafka.CreateTopic(s.topic, 1, "cleanup.policy=compact,delete", "retention.ms=60000", "retention.bytes=1000000")
	s.describe(s.legacy, ordersOnKafka)
	s.run("check", "--connect").want(0, "it is compacted", "after 1m0s, read or not", "beyond 1000000 bytes", "has no offset there")
	s.describe(s.legacy, "{home: legacy, foreign_in: [log], addresses: {log: TOPIC}}")
	s.mustRun("provision")
	s.run("check", "--connect").want(0, "nothing says where to begin")
	s.send(1, 1)
	s.run("move", "orders", "--to", "log").want(1, "has a time limit of 1m0s, too short for a backlog")

	s.describe(s.legacy, "{home: log, addresses: {log: {topic: more.TOPIC, replicas: 3}}}")
	s.run("provision", "--dry-run").want(1, "cannot create topic more."+s.topic+" with 1 partition and 3 replicas")
}

func TestDiscoverOnKafka(t *testing.T) {
	s := newNATSTopicSite(t, "{home: legacy}")
	for _, kind := range []string{"shared", "idle", "work"} {
		s.topic = kind + "." + s.name
		s.kafka.CreateTopic(s.topic, 2)
		s.produce(1, 4, 2)
		for _, group := range map[string][]string{"work": {s.group}, "shared": {"a." + s.name, "b." + s.name}}[kind] {
			s.commit(group, 1, 1)
		}
	}
	s.kafka.CreateTopic(s.topic+"-dlt", 1)
	s.mustRun("provision")
	found := s.run("discover", "log", "--match", "*"+s.name+"*").want(0,
		"group: "+s.group, "several groups read it (a."+s.name+", b.", "no consumer group is seen", "the bridge's own", "3 written, 1 commented out")

	s.writeFile("found.yaml", found.stdout)
	s.writeFile("qbridge.yaml", s.readFile("qbridge.yaml")+"include: [found.yaml]\n")
	s.run("move", s.topic, "--to", "legacy", "--provision", "--dry-run").want(0, "2 waiting")
}

func TestBrowseAndBacklogOnKafka(t *testing.T) {
	s := newNATSTopicSite(t, "{home: legacy, foreign_in: [log], journal: true, addresses: {log: {topic: TOPIC, group: GROUP, partitions: 2}}}")
	s.mustRun("provision")
	s.produce(1, 6, 2)
	s.commit(s.group, 1, 1)
	for range 2 {
		var bodies []string
		for _, m := range jsonLines[struct{ Body string }](s.mustRun("browse", "orders", "--on", "log", "--json")) {
			bodies = append(bodies, m.Body)
		}
		if !slices.Equal(bodies, []string{"4", "6", "3", "5"}) {
			t.Fatalf("browse shows %q", bodies)
		}
	}
	worker := s.join(s.group, s.topic)
	s.start()
	s.awaitMetric("qbridge_backlog_messages", exactly(4), `queue="orders"`)
	worker.Close()
	wantNumbers(t, s.stored(4), 3, 6)
	s.awaitMetric("qbridge_backlog_messages", exactly(0), `queue="orders"`)
	s.run("browse", "orders", "--on", "log").want(0, "has no message waiting")
	s.eventually("verify", "orders") // once the bridge has recorded the offsets, which no move has
}

func TestDeadLettersOnKafka(t *testing.T) {
	const queue = "{home: legacy, foreign_in: [log], journal: true, addresses: {log: {topic: TOPIC, group: GROUP}}%s}"
	s := newNATSTopicSite(t, fmt.Sprintf(queue, `, mapping: picky`)+"\nmappings: {picky: [{reject: not yet, when: 'body != \"4\"'}]}")
	s.mustRun("provision")
	records := s.numbered(1, 4, 1)
	records[1].Key = []byte("customer")
	s.kafka.Produce(records...)
	s.start()
	s.awaitSettled("orders", 1, 3)
	letters := s.deadLetters()
	if len(letters) != 3 {
		t.Fatalf("parked: %+v", letters)
	}
	s.run("dead", "show", letters[1].ID).want(0, "not yet", "customer")
	s.verify(1, "orders", "3 parked")

	s.describe(s.legacy, fmt.Sprintf(queue, ""))
	testbroker.Eventually(t, func() error { // once the bridge has reloaded
		s.run("dead", "replay", letters[1].ID)
		return s.haveDeadLetters(2)
	})
	s.run("dead", "replay", letters[1].ID).want(1)
	s.mustRun("dead", "drop", letters[0].ID)
	if left := s.deadLetters(); len(left) != 1 || left[0] != letters[2] {
		t.Fatalf("left: %+v, want the last of %+v", left, letters)
	}
	s.mustRun("dead", "replay", letters[2].ID)
	noError(t, s.haveDeadLetters(0))
	wantNumbers(t, s.stored(3), 2, 4)
	if kept := s.kafka.Records(s.name + ".dead"); len(kept) > 0 {
		t.Errorf("the topic still holds %d records of letters that are gone", len(kept))
	}
	s.eventually("verify", "orders")
}

// The node is private, since retire looks at all that a cluster holds.
func TestRetireKafka(t *testing.T) {
	t.Parallel()
	node, server := testbroker.StartSecureKafka(t, map[string]string{"bridge": "secret"}), testbroker.StartNATS(t)
	s := &topicSite{kafka: node.Kafka, name: "qbridge", topic: "orders", group: "workers", site: newSite(t, `
systems:
  cloud: {kind: nats, url: %q}
  log: {kind: kafka, brokers: [%q], sasl: plain, user: bridge, password: secret}
queues:
  orders: {home: cloud, foreign_in: [log], addresses: {log: {group: workers}}}
`, server.URL, node.SASLAddr)}
	prefixed := func() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed) }
	node.Allow("bridge", prefixed().Topics("qbridge.").Groups("qbridge.").Operations(kadm.OpAll))
	node.Allow("bridge", prefixed().TransactionalIDs("qbridge.").Operations(kadm.OpWrite))
	node.Allow("bridge", kadm.NewACLs().Topics("orders").Groups("workers").Operations(kadm.OpRead))
	s.run("provision").want(1, "the login may not create it", "kafka-topics.sh --bootstrap-server '"+node.SASLAddr+"' --create --topic orders --partitions 1")
	node.CreateTopic("orders", 1)
	node.CreateTopic("forgotten", 1)
	node.Produce(&kgo.Record{Topic: "forgotten"})
	s.produce(1, 5, 1)
	s.commit("workers", 0)
	s.commit("audit", 2)
	s.start()
	s.awaitSettled("orders", 5, 0)
	s.awaitRunning()
	s.mustRun("move", "orders", "--to", "cloud")

	retire := []string{"retire", "log", "--json", "--quiet-for", "0"}
	wantNeeds(s.run(retire...), need{"", "it needs Describe on the cluster"})
	node.Allow("bridge", kadm.NewACLs().Clusters().Operations(kadm.OpDescribe))
	wantNeeds(s.run(retire...), need{"", "the topics forgotten could not be looked at"}, need{"", "the groups audit could not be looked at"})
	node.Allow("bridge", kadm.NewACLs().Topics("*").Groups("*").Operations(kadm.OpDescribe))
	wantNeeds(s.run(retire...), need{"forgotten", "holds 1 message"}, need{"", "group audit has not read up to 3 records"})

	_, err := node.Admin.DeleteTopic(t.Context(), "forgotten")
	noError(t, err)
	audit := s.join("audit", "orders")
	audit.take(3)
	wantNeeds(s.run(retire...), need{"", "in group audit subscribes to orders"})
	audit.Close()

	share := func(offset int64) { // as the members of a share group leave it
		testbroker.Eventually(t, func() error {
			answers, err := node.Admin.AlterShareGroupOffsets(t.Context(), "sharers", s.eachPartition([]int64{offset}))
			return cmp.Or(err, answers.Error())
		})
	}
	share(1)
	wantNeeds(s.run(retire...), need{"", "group sharers has not read up to 4 records"})
	share(5)
	wantNeeds(s.run("retire", "log", "--json"), need{"orders", "had a message"})

	s.run("retire", "log", "--quiet-for", "0").want(0, "topic qbridge.dead", "topic qbridge.connector", "consumer group qbridge.reader.qbridge.connector")
	testbroker.Eventually(t, func() error {
		topics, err := node.Admin.ListTopics(t.Context())
		if err == nil && !slices.Equal(topics.Names(), []string{"orders"}) {
			return fmt.Errorf("the cluster has %q", topics.Names())
		}
		return err
	})
	if offsets := s.offsets("workers"); offsets[0] != 5 {
		t.Errorf("the application's group is at %v", offsets)
	}
}

func TestExampleRabbitMQToKafka(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../configs/rabbitmq-to-kafka.yaml")
	noError(t, err)
	kafka, rabbit := testbroker.SharedKafka(t), testbroker.NewVHost(t)
	name := kafka.Name("b")
	s := newSite(t, "%sname: %s", strings.NewReplacer("shop.", name+"-", "-workers", "-"+name).Replace(string(text)), name)
	s.env = append(s.env, "QBRIDGE_HTTP="+s.http, "KAFKA_BROKER="+kafka.Brokers[0], "RABBIT_URL="+rabbit.URL, "RABBIT_MANAGEMENT_URL="+rabbit.ManagementURL)
	s.mustRun("provision")
	s.start()
	s.mustRun("send", "orders", "--on", "legacy", "--header", "customer=acme", "ordered")
	if r := kafka.Read(name+"-orders", 1)[0]; string(r.Key) != "acme" || string(r.Value) != "ordered" {
		t.Errorf("got %q with the key %q", r.Value, r.Key)
	}
	exampleCarries(s, "invoices", "log")
	s.mustRun("move", "invoices", "--to", "log", "--wait")
	s.mustRun("move", "invoices", "--to", "legacy", "--wait")
}
