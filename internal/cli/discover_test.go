package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/text/encoding/unicode"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/kinds"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const discoveryConfig = `version: 1
http: off
include: found*.yaml
systems:
  legacy: {kind: rabbitmq, url: "amqp://rabbit.invalid/"}
  cloud: {kind: nats, url: "nats://nats.invalid"}
  host: {kind: ibmmq, queue_manager: QM1, channel: C, hosts: [mq.invalid]}
  windows: {kind: msmq, listen: "bridge.invalid:8080"}
queues:
  known: {home: legacy}
  taken: {home: cloud}
`

// discoverInto saves what discover prints where the configuration includes it, and loads the whole.
func discoverInto(t *testing.T, path string, args ...string) (outcome, *config.File) {
	t.Helper()
	result := execute(t, append([]string{"discover", "-c", path}, args...)...)
	result.want(t, exitSuccess)
	writeBeside(t, path, "found.yaml", result.stdout)
	file, err := config.Load(path, kinds.All())
	if err != nil {
		t.Fatalf("%v\n%s", err, result.stdout)
	}
	return result, file
}

func definitionsOf(names ...string) string {
	queues := []string{
		`{"name": "urgent", "vhost": "/", "durable": true, "arguments": {"x-max-priority": 5}}`,
		`{"name": "retry", "vhost": "/", "durable": true, "arguments": {"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "urgent"}}`,
	}
	for _, name := range names {
		quoted, _ := json.Marshal(name)
		queues = append(queues, fmt.Sprintf(`{"name": %s, "vhost": "/", "durable": true}`, quoted))
	}
	return `{"queues": [` + strings.Join(queues, ",") + "]}"
}

func TestDiscoveredEntriesPassCheckWhateverTheNames(t *testing.T) {
	long := strings.Repeat("x", 254)
	names := []string{
		"orders", "Orders", "a b", "a_b", "a.b", "a/b", "a/b/c", "no", "007", "x: y #z", "${HOME}", "a.*", "a.>", "..", " padded ",
		"東京", "大阪", "line\u2028break\tand tab", "<<", long + "1", long + "2", "taken",
	}
	for _, collection := range []string{"", "old"} {
		path := writeConfig(t, discoveryConfig)
		dump := writeBeside(t, path, "definitions.json", definitionsOf(append(names, "known")...))
		args := []string{"legacy", "--file", dump, "--foreign-in", "cloud,host,windows", "--collection", collection}
		result, file := discoverInto(t, path, args...)
		result.want(t, exitSuccess, "1 in the catalog already")

		found := map[string]bool{}
		for _, q := range file.Catalog.Queues()[2:] {
			found[q.Addresses["legacy"].String()] = true
			if q.Home != "legacy" || len(q.ForeignIn) != 3 || q.Collection() != collection || q.Addresses["cloud"].Traits().RoutesPerMessage {
				t.Errorf("%+v", q)
			}
		}
		for _, name := range names {
			if !found[name] {
				t.Errorf("no entry has the home %q:\n%s", name, result.stdout)
			}
		}
		if q := file.Catalog.Queue("a_b"); collection == "" && q.Addresses["cloud"].String() != "a_b" {
			t.Errorf("a legal name lost its address to a substitute, and has %s", q.Addresses["cloud"])
		}
		execute(t, append([]string{"discover", "-c", path}, args...)...).want(t, exitSuccess, ": 0 written")
	}
}

func TestDiscoverCommentsAndMatches(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(definitionsOf("other", "u/v"))
	if err != nil {
		t.Fatal(err)
	}
	dump := writeBeside(t, path, "definitions.json", utf16)
	execute(t, "discover", "legacy", "--file", dump, "--match", "retry", "--json", "-c", path).want(t, exitSuccess, `"queue":"retry"`, `"left_out":"`)

	result, file := discoverInto(t, path, "legacy", "--file", dump, "--match", "u*", "--match", "retry")
	result.want(t, exitSuccess, "  # Left out: ", "  # retry:\n", "priorit")
	for name, want := range map[string]bool{"retry": false, "other": false, "u.v": true} {
		if got := file.Catalog.Queue(name) != nil; got != want {
			t.Errorf("whether %s is in the catalog is %t:\n%s", name, got, result.stdout)
		}
	}
}

func TestDiscoverReadsAnMQSCDump(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	dump := writeBeside(t, path, "dump.mqsc", "DEFINE QLOCAL('APP/IN%1') +\r\n  MAXDEPTH(10)\r\nDEFINE QLOCAL('SYSTEM.ADMIN.COMMAND.QUEUE')\r\n")
	_, file := discoverInto(t, path, "host", "--file", dump, "--foreign-in", "cloud")
	if queues := file.Catalog.Queues(); len(queues) != 3 || !strings.Contains(queues[2].Addresses["host"].String(), "APP/IN%1") {
		t.Errorf("got %+v", queues[len(queues)-1])
	}
}

func TestDiscoverAsksNATS(t *testing.T) {
	server := testbroker.StartNATS(t)
	_, js := server.Connect()
	for _, stream := range []jetstream.StreamConfig{
		{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: jetstream.WorkQueuePolicy},
		{Name: "EVENTS", Subjects: []string{"events"}},
	} {
		_, err := js.CreateStream(t.Context(), stream)
		if err == nil {
			_, err = js.CreateConsumer(t.Context(), stream.Name, jetstream.ConsumerConfig{Durable: "worker"})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	path := writeConfig(t, strings.Replace(discoveryConfig, "nats://nats.invalid", server.URL, 1))
	if result, file := discoverInto(t, path, "cloud", "--foreign-in", "legacy"); len(file.Catalog.Queues()) != 4 {
		t.Errorf("want an entry for each stream:\n%s", result.stdout)
	}
}

func TestDiscoverRefusesBadUsage(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	for args, want := range map[string]string{
		"legasy":                     `did you mean "legacy"?`,
		"legacy --foreign-in legacy": "on legacy already",
		"legacy --match [":           "not a valid glob",
		"legacy --collection a/b":    "before the slash",
		"legacy --file absent.json":  "absent.json",
		"windows":                    "cannot list its queues",
	} {
		execute(t, append([]string{"discover", "-c", path}, strings.Fields(args)...)...).want(t, exitUsage, want)
	}
}

func TestDiscoverLeavesAnotherBridgeItsOwnQueues(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	own := []string{"edge.connector", "edge.dead", "edge.replies.web-0", "edge.topic.events.cloud"}
	others := []string{"edge.orders", "shop.connector", "shop.dead"}
	result, file := discoverInto(t, path, "legacy", "--file", writeBeside(t, path, "all.json", definitionsOf(append(own, others...)...)))
	result.want(t, exitSuccess, "another bridge, named edge")
	for i, name := range append(own, others...) {
		if written := file.Catalog.Queue(name) != nil; written != (i >= len(own)) {
			t.Errorf("%s is written: %t", name, written)
		}
	}
}

func TestDiscoverNamesWhatItPassesOver(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	queues := `{"name": "flash", "auto_delete": true}, {"name": "known", "auto_delete": true}, {"name": "stock", "vhost": "north"}`
	for i := range 23 {
		queues += fmt.Sprintf(`, {"name": "amq.gen-%02d"}`, i)
	}
	dump := writeBeside(t, path, "all.json", `{"queues": [`+queues+`]}`)
	execute(t, "discover", "legacy", "--file", dump, "--json", "-c", path).want(t, exitSuccess,
		"1 queue (auto-delete): flash\n", "amq.gen-19 and 3 more", `["north"]`, "1 in the catalog already")
	execute(t, "discover", "legacy", "--file", dump, "--match", "*-22", "-c", path).want(t, exitSuccess, "plugin): amq.gen-22\n", `["north"]`)
}
