package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAnExchangeRoutesOnThreeSystems(t *testing.T) {
	t.Parallel()
	old, second, server := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	s := newSite(t, `
systems:
  old: {kind: rabbitmq, url: %q, management_url: %q}
  second: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  billing: {home: old, foreign_in: [second, cloud]}
  audit: {home: cloud, foreign_in: [old, second], journal: true}
exchanges:
  events:
    type: topic
    bindings: {billing: ["order.*", "*.paid"], audit: "#"}
`, old.URL, old.ManagementURL, second.URL, server.URL)
	s.run("check", "--connect").want(1, "exchange events (events on old) is missing", "exchange events (events.> on cloud) is missing")
	s.run("provision", "--dry-run").want(0, "old: would create topic exchange events, binding of billing to events for order.*")

	// The bridge creates all but the homes, and binds those once they exist.
	bridge := s.start()
	old.Declare("billing", nil)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "AUDIT", Subjects: []string{"audit"}, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: 4,
	})
	noError(t, err)
	bridge.await(func() error {
		if r := s.run("check", "--connect"); r.code != 0 {
			return fmt.Errorf("%s%s", r.stdout, r.stderr)
		}
		return nil
	})
	s.mustRun("provision") // the second RabbitMQ does not tell whether the bridge has bound it yet
	s.run("check", "--connect").want(0, "exchange events (events on second) needs attention: its bindings cannot be compared with the file: set management_url")

	for n, publish := range []func(key string, body []byte){
		func(key string, body []byte) { old.PublishTo("events", key, amqp.Publishing{Body: body}) },
		func(key string, body []byte) { second.PublishTo("events", key, amqp.Publishing{Body: body}) },
		func(key string, body []byte) {
			_, err := js.Publish(t.Context(), "events."+key, body)
			noError(t, err)
		},
	} {
		publish("order.a.b", nil)
		publish("order.paid", []byte(strconv.Itoa(n)))
		if d := old.Take("billing", 1)[0]; d.RoutingKey != "order.paid" || numberIn(t, d.Body) != n {
			t.Errorf("event %d arrived as %s with the key %s", n, d.Body, d.RoutingKey)
		}
		if n < 2 {
			storedOn(t, js, "audit", 2*n+2)
		}
	}
	s.run("verify", "audit").want(1, "2 waiting in exchange events on cloud")
	if left := old.Inspect("billing").Messages; left > 0 {
		t.Errorf("billing got %d more", left)
	}

	bridge.stop()
	noError(t, old.Channel().QueueUnbind("audit", "#", "events", nil))
	s.run("receive", "audit", "--count", "6").want(0, "Qbridge-Routing-Key")
	s.run("check", "--connect").want(1, `exchange events (events on old) differs from the file: audit is not bound for ["#"]`)
	s.run("provision").want(0, "old: created binding of audit to events for #")
}

func TestAQueueThatLeavesTheCatalogKeepsItsEvents(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATS(t)
	_, js := server.Connect()
	const text = `
systems: {cloud: {kind: nats, url: %q}}
queues: {billing: {home: cloud}, audit: {home: cloud}, search: {home: cloud}}
exchanges: {events: {type: topic, bindings: {billing: "#", audit: "#"%s}}}
`
	s := newSite(t, text, server.URL, `, search: "#"`)
	s.mustRun("provision")
	s.configure(text, server.URL, "")
	s.mustRun("queue", "remove", "billing")
	if r := s.run("provision").want(0, "without search"); strings.Contains(r.stdout, "billing") {
		t.Fatalf("provision says:\n%s", r.stdout)
	}
	s.run("check", "--connect").want(0, "it also routes to billing, which is outside the catalog")
	_, err := js.Publish(t.Context(), "events.order.paid", nil)
	noError(t, err)
	stream, err := js.Stream(t.Context(), "billing")
	noError(t, err)
	testbroker.Eventually(t, func() error {
		_, err := stream.GetLastMsgForSubject(t.Context(), "events.order.paid")
		return err
	})

	noError(t, js.DeleteStream(t.Context(), "billing"))
	s.run("provision").want(0, "without billing")
}
