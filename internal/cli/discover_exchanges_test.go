package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/kinds"
)

// estateOf writes definitions from lines such as "topic events", "queue orders" and "events > orders order.#".
// A binding's destination is a queue unless it begins with "@". A line may end in further members of its JSON object.
func estateOf(lines ...string) string {
	var queues, exchanges, bindings []string
	for _, line := range lines {
		line, members, _ := strings.Cut(line, ",")
		if members != "" {
			members = "," + members
		}
		switch words := strings.SplitN(line, " ", 4); {
		case words[0] == "queue":
			queues = append(queues, fmt.Sprintf(`{"name": %q, "durable": true%s}`, words[1], members))
		case words[1] == ">":
			destination, toExchange := strings.CutPrefix(words[2], "@")
			bindings = append(bindings, fmt.Sprintf(`{"source": %q, "destination": %q, "destination_type": %q, "routing_key": %q}`,
				words[0], destination, map[bool]string{false: "queue", true: "exchange"}[toExchange], strings.Join(words[3:], "")))
		default:
			exchanges = append(exchanges, fmt.Sprintf(`{"name": %q, "type": %q%s}`, words[1], words[0], members))
		}
	}
	return fmt.Sprintf(`{"queues": [%s], "exchanges": [%s], "bindings": [%s]}`, strings.Join(queues, ","), strings.Join(exchanges, ","), strings.Join(bindings, ","))
}

func wantExchanges(t *testing.T, file *config.File, want ...string) {
	t.Helper()
	var got []string
	for _, e := range file.Catalog.Exchanges() {
		got = append(got, fmt.Sprintf("%s %s %v %q", e.Name, e.Type, e.Addresses, e.Bindings))
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestDiscoverWritesExchanges(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	dump := writeBeside(t, path, "all.json", estateOf(
		"queue billing", "queue news", "queue orders.created", `queue tap, "auto_delete": true`,
		"topic events", "events > billing payment.#", "events > tap #", "events > @inner order.#",
		`topic inner, "internal": true`, "inner > billing *.paid", "inner > news refund.*",
		"direct orders", "orders > orders.created", "fanout news", "news > news ignored", "amq.fanout > billing",
		"topic qbridge", "fanout qbridge.keyed-to.billing", "qbridge.keyed-to.billing > billing",
	))
	args := []string{"legacy", "--file", dump, "--foreign-in", "cloud,host"}
	result, file := discoverInto(t, path, args...)
	result.want(t, exitSuccess, `the queue "tap" (keys ["#"]) is bound only on legacy`, `through ["inner"]`, "1 exchange (internal", "it cannot be on host")
	wantExchanges(t, file,
		`amq.fanout fanout map[cloud:amq.fanout legacy:amq.fanout] [{"billing" []}]`,
		`events topic map[cloud:events.> legacy:events] [{"billing" ["order.paid" "payment.#"]}]`,
		`news fanout map[cloud:exchange.news legacy:news] [{"news" []}]`,
		`orders direct map[cloud:exchange.orders.> legacy:orders] [{"orders.created" [""]}]`,
		`qbridge topic map[cloud:exchange.qbridge.> legacy:qbridge] []`,
	)

	writeBeside(t, path, "all.json", estateOf("queue billing", "queue audit", "topic events", "events > billing a", "events > audit #"))
	execute(t, append([]string{"discover", "-c", path}, args...)...).
		want(t, exitSuccess, `exchange "events" does not bind the queue "audit"`, "1 exchange on legacy: 0 written, 0 commented out, 1 in the catalog")
	execute(t, "discover", "legacy", "--file", dump, "-c", path).want(t, exitSuccess, "Passed over the exchanges (1), since --foreign-in")
}

func TestDiscoverNamesExchangesThatHaveNoNativeForm(t *testing.T) {
	for want, lines := range map[string][]string{
		"a headers exchange, which has no form elsewhere: have":  {"headers x", "x > q"},
		`it feeds "h", a headers exchange`:                       {"topic x", "headers h", "x > @h #", "h > q"},
		`the plugin type "x-consistent-hash"`:                    {"x-consistent-hash x", "x > q 1"},
		`has "#" before a word`:                                  {"topic x", "x > q a.#.z"},
		`its alternate exchange "spare" has no form elsewhere: `: {`topic x, "arguments": {"alternate-exchange": "spare"}`, "x > q a"},
		`whose alternate exchange "spare"`:                       {"topic x", `topic y, "arguments": {"alternate-exchange": "spare"}`, "x > @y #", "y > q a"},
		`feeds "y", which chooses by key for the queue "q"`:      {"fanout x", "direct y", "x > @y", "y > q a"},
		`with the plain key "a.*"`:                               {"topic x", "direct y", "x > @y #", "y > q a.*"},
		`add and bind "other" (keys ["b"])`:                      {"topic x", "queue other", "x > q a", "x > other b"},
		`its queue "known" is not there: add cloud`:              {"topic x", "queue known", "x > q a", "x > known b"},
		"that the definitions do not declare":                    {"x > q a"},
	} {
		path := writeConfig(t, discoveryConfig)
		dump := writeBeside(t, path, "all.json", estateOf(append(lines, "queue q")...))
		args := []string{"legacy", "--file", dump, "--foreign-in", "cloud", "--match", "q"}
		execute(t, append([]string{"discover", "-c", path, "--json"}, args...)...).want(t, exitSuccess, `{"exchange":"x"`, `"left_out":"`)
		result, file := discoverInto(t, path, args...)
		if file.Catalog.Exchange("x") != nil || !strings.Contains(result.stdout, want) || !strings.Contains(result.stderr, want) {
			t.Errorf("want x left out with %q:\n%s%s", want, result.stdout, result.stderr)
		}
	}
}

func TestDiscoverNamesTheShovelsOfAnExchange(t *testing.T) {
	path := writeConfig(t, discoveryConfig)
	const shovel = `{"parameters": [{"component": "shovel", "name": "up", "value": {"src-exchange": "x", "src-uri": "amqp://"}}], `
	dump := writeBeside(t, path, "all.json", shovel+estateOf("topic x")[1:])
	result, _ := discoverInto(t, path, "legacy", "--file", dump, "--foreign-in", "cloud")
	result.want(t, exitSuccess, `# shovel "up" takes events`)
}

func TestDiscoverKeepsTwoVirtualHostsApart(t *testing.T) {
	const systems = `version: 1
http: off
include: [north.yaml, found*.yaml]
systems:
  north: {kind: rabbitmq, url: "amqp://rabbit.invalid/north"}
  south: {kind: rabbitmq, url: "amqp://rabbit.invalid/south"}
  fresh: {kind: rabbitmq, url: "amqp://fresh.invalid/"}
  cloud: {kind: nats, url: "nats://nats.invalid"}
`
	path := writeConfig(t, systems)
	discover := func(system, collection, foreignIn string, lines ...string) outcome {
		dump := writeBeside(t, path, "all.json", estateOf(append(lines, "queue q", `topic events, "durable": false`, "events > q a.*")...))
		return execute(t, "discover", system, "--file", dump, "--foreign-in", foreignIn, "--collection", collection, "-c", path)
	}
	for _, c := range []struct{ collection, south string }{
		{"", `events_2 topic map[cloud:events_2.> fresh:events_2 south:events] [{"q_2" ["a.*"]}]`},
		{"s", `s/events topic map[cloud:exchange.s.events.> fresh:events_2 south:events] [{"s/q" ["a.*"]}]`},
	} {
		writeBeside(t, path, "north.yaml", "")
		writeBeside(t, path, "found.yaml", "")
		writeBeside(t, path, "north.yaml", discover("north", "", "cloud,fresh").stdout)
		south := discover("south", c.collection, "cloud,fresh", "queue events.audit")
		south.want(t, exitSuccess, `its producers must use "events_2" there`, `its applications must use "q_2" there`, "{durable: false, exchange: events}")
		writeBeside(t, path, "found.yaml", south.stdout)
		file, err := config.Load(path, kinds.All())
		if err != nil {
			t.Fatalf("%v\n%s", err, south.stdout)
		}
		wantExchanges(t, file, `events topic map[cloud:events.> fresh:events north:events] [{"q" ["a.*"]}]`, c.south)
	}
}
