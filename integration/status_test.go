package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// awaitCounts waits until "status --json" prints each of the fields for the queue, or lacks those that begin with "!".
func (s *site) awaitCounts(queue string, fields ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		line := strings.ReplaceAll(s.mustRun("status", "--json", queue).stdout, "}", ",")
		for _, field := range fields {
			if name, unwanted := strings.CutPrefix(field, "!"); unwanted && strings.Contains(line, name) || !unwanted && !strings.Contains(line, field+",") {
				return fmt.Errorf("want %s in %s", field, line)
			}
		}
		return nil
	})
}

// awaitStatus waits until "status" prints each fragment. It leaves out a count whose last reading was slow.
func (s *site) awaitStatus(args []string, fragments ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		result := s.mustRun(append([]string{"status"}, args...)...)
		for _, fragment := range fragments {
			if !strings.Contains(result.stdout+result.stderr, fragment) {
				return fmt.Errorf("status lacks %q:\n%s%s", fragment, result.stdout, result.stderr)
			}
		}
		return nil
	})
}

func TestStatusShowsWhatTheBrokersHoldAndTakesNothing(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  orders: {home: cloud, foreign_in: [bare]}
  invoices: {home: bare, foreign_in: [cloud]}
  events: {home: cloud, foreign_in: [bare]}
  history: {home: bare, foreign_in: [cloud]}
`)
	for queue, kind := range map[string]string{"orders": "quorum", "invoices": "quorum", "history": "stream"} {
		c.rabbit.Declare(queue, amqp.Table{"x-queue-type": kind})
	}
	events := createStream(t, c.js, "EVENTS", "events")
	c.mustRun("provision")
	c.mustRun("pause", "orders")
	c.start()
	c.awaitState("invoices", "running", "")

	// A quorum queue with no leader also answers 0, and a stream's length is not what is unread.
	c.awaitCounts("invoices", `"backlog":0`, `"dead_letters":0`, "!at_home", "!consumers", "!oldest_age")
	c.awaitCounts("orders", `"at_home":0`, `"consumers":0`, "!backlog")
	sendNATSNumbers(t, c.js, "history", 1, 2)
	c.awaitCounts("history", `"delivered":2`, "!at_home", "!consumers")

	sendNATSNumbers(t, c.js, "invoices", 1, 409)
	sendRabbitNumbers(c.rabbit, "orders", 1, 7)
	c.awaitCounts("invoices", `"at_home":409`, `"consumers":0`)
	c.awaitCounts("orders", `"backlog":7`)
	c.awaitStatus(nil, "BACKLOG", "AT HOME", ">=", "Unread at the home, with no consumer: invoices (409 on bare)")
	c.awaitStatus([]string{"orders", "--json"}, `"oldest_age_seconds":`, `"counted_at":`)
	c.awaitMetric("qbridge_home_messages", exactly(409), `queue="invoices"`, `system="bare"`)
	c.awaitMetric("qbridge_home_consumers", exactly(0), `queue="invoices"`)
	for queue, n := range map[string]int{"invoices": 409, "orders": 7} {
		for _, d := range c.rabbit.Take(queue, n) {
			if d.Redelivered {
				t.Fatalf("message %s of %s has spent a delivery", d.Body, queue)
			}
		}
	}
	_, err := c.rabbit.Channel().Consume("invoices", "", false, false, false, false, nil)
	noError(t, err)
	c.awaitCounts("invoices", `"at_home":0`, `"consumers":1`)

	// On a stream that keeps its history, unread is what its consumer has yet to acknowledge.
	sendRabbitNumbers(c.rabbit, "events", 1, 10)
	c.awaitCounts("events", `"at_home":10`, `"consumers":0`)
	c.consume("EVENTS", 4, 0)
	c.awaitCounts("events", `"at_home":6`)
	reader, err := events.Consumer(t.Context(), "app")
	noError(t, err)
	reading, err := reader.Consume(func(m jetstream.Msg) { _ = m.Ack() })
	noError(t, err)
	defer reading.Stop()
	c.awaitCounts("events", `"at_home":0`, `"consumers":1`)

	c.link.Down()
	c.awaitCounts("events", "!at_home", "!consumers")
	c.awaitStatus(nil, "cloud does not answer")
	c.awaitMetric("qbridge_system_up", exactly(0), `system="cloud"`)
	c.awaitMetric("qbridge_system_up", exactly(1), `system="bare"`)
}

func TestAFullSpoolIsLoggedAndShown(t *testing.T) {
	t.Parallel()
	listen, central := testbroker.FreeAddr(t), testbroker.StartNATS(t)
	s := newSite(t, `
systems:
  local: {kind: nats, embedded: {listen: %q, dir: spool, max_bytes: 1MiB}}
  central: {kind: nats, url: %q}
queues:
  orders: {home: central, foreign_in: [local]}
`, listen, central.URL)
	s.mustRun("provision")
	central.Stop()
	bridge := s.start()
	s.awaitCounts("orders", `"limit":1048576`, `"full":false`)
	conn, err := nats.Connect("nats://"+listen, nats.Timeout(testbroker.Patience))
	noError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(testbroker.Patience))
	noError(t, err)
	for stored := 0; err == nil; stored++ {
		if _, err = js.Publish(t.Context(), "orders", make([]byte, 100_000)); stored > 10 {
			t.Fatal("the spool has no limit")
		}
	}

	const full, roomy = "the spool is full, so publishers are refused", "the spool has room again"
	bridge.awaitLog(full, 1)
	s.awaitCounts("orders", `"full":true`, `"backlog":10`)
	s.run("status").want(0, "The spool of local is full", "of 1.0 MiB (95%)")
	s.awaitMetric("qbridge_spool_full", exactly(1), `system="local"`)
	s.awaitMetric("qbridge_spool_bytes", func(n float64) bool { return n > 1e6 }, `system="local"`)
	s.awaitMetric("qbridge_spool_limit_bytes", exactly(1<<20), `system="local"`)
	b := s.console("#/")
	b.awaitText("h1", "The spool of local is full")
	b.awaitText(".spools", "of 1 MiB, full")
	b.screenshot("spool")

	central.Start()
	bridge.awaitLog(roomy, 1)
	s.awaitMetric("qbridge_spool_full", exactly(0), `system="local"`)
	if n := strings.Count(bridge.log(), full); n != 1 {
		t.Errorf("the log says %d times that it is full", n)
	}
}

func TestAnExchangeThatMayNotRouteIsShown(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  orders: {home: legacy, foreign_in: [cloud]}
exchanges:
  events: {type: topic, bindings: {orders: "order.*"}}
`)
	c.start()
	c.awaitMetric("qbridge_exchange_routing", exactly(0), `exchange="events"`, `system="legacy"`)
	c.run("status").want(0, "Exchange events may not route on legacy")
	c.rabbit.Declare("orders", nil)
	for _, system := range []string{`system="legacy"`, `system="cloud"`} {
		c.awaitMetric("qbridge_exchange_routing", exactly(1), `exchange="events"`, system)
	}
	c.run("status", "orders").want(0, "Exchanges that route as the file says: events on cloud, events on legacy")
}
