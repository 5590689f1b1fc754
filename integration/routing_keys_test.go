package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAConsumerKeepsItsRoutingKeyThroughMovesAndReplays(t *testing.T) {
	t.Parallel()
	legacy, second, cloud := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	for _, queue := range []string{"billing", "audit"} {
		legacy.Declare(queue, nil)
		noError(t, legacy.Channel().QueueBind(queue, "#", "amq.topic", false, nil))
	}
	const config = `systems:
  legacy: {kind: rabbitmq, url: %q}
  second: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  billing: {home: %s, mapping: refunds}
mappings:
  refunds:
    - {reject: not yet, when: 'headers["Qbridge-Routing-Key"] == %q'}
`
	s := newSite(t, config, legacy.URL, second.URL, cloud.URL, "cloud, foreign_in: [legacy]", "refund")
	s.mustRun("provision")
	bridge := s.start()
	keys := []string{"order.paid", "audit", "", "refund"}
	for _, key := range keys {
		copied := amqp.Table{"Qbridge-Exchange": "stale", "Qbridge-Routing-Key": "stale"}
		legacy.PublishTo("amq.topic", key, amqp.Publishing{Headers: copied, Body: []byte(key)})
	}
	legacy.Publish("billing", amqp.Publishing{Body: []byte("billing")})
	s.awaitSettled("billing", 4, 1)
	bridge.stop()
	s.configure(config, legacy.URL, second.URL, cloud.URL, "cloud, foreign_in: [legacy]", "none")
	s.mustRun("dead", "replay", "--all")
	bridge.restart()

	for _, m := range storedOn(t, js, "billing", 5) {
		exchange, key := m.Header.Values("Qbridge-Exchange"), m.Header.Values("Qbridge-Routing-Key")
		if string(m.Data) == "billing" {
			if exchange != nil || key != nil {
				t.Errorf("a message that came through no exchange has the headers %v", m.Header)
			}
		} else if strings.Join(exchange, ",") != "amq.topic" || len(key) != 1 || key[0] != string(m.Data) {
			t.Errorf("the message with the key %q has the headers %v", m.Data, m.Header)
		}
	}

	s.mustRun("move", "billing", "--to", "second", "--provision", "--wait", "--accept-changes")
	s.mustRun("move", "billing", "--to", "legacy", "--wait", "--accept-changes")
	for _, d := range legacy.Take("billing", 5) {
		if d.RoutingKey != string(d.Body) || d.RoutingKey != "billing" && d.Headers["Qbridge-Exchange"] != "amq.topic" {
			t.Errorf("the message with the key %q is back with the key %q and the headers %v", d.Body, d.RoutingKey, d.Headers)
		}
	}
	if n := legacy.Inspect("audit").Messages; n != len(keys) {
		t.Errorf("the other bound queue has %d messages, want %d", n, len(keys))
	}

	s.writeFile("event.yaml", "rabbitmq.exchange: amq.topic\nrabbitmq.routing_key: order.paid\n")
	s.mustRun("explain", "billing", "--from", "second", "event.yaml").want(0, "routing_key: order.paid", "Qbridge-Exchange: amq.topic")
}

func TestAnEventFromNATSHasItsRoutingKeyOnRabbitMQ(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	const config = `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  billing: {home: legacy, foreign_in: [cloud], mapping: refunds}
  audit: {home: legacy, foreign_in: [cloud]}
exchanges:
  events: {type: topic, bindings: {billing: "#", audit: "order.*"}}
mappings:
  refunds:
    - {reject: not yet, when: 'headers["Qbridge-Routing-Key"] == %q'}
`
	s := newSite(t, config, legacy.URL, cloud.URL, "refund")
	s.mustRun("provision")
	bridge := s.start()
	for _, key := range []string{"order.paid", "audit", "refund"} {
		_, err := js.Publish(t.Context(), "events."+key, []byte(key))
		noError(t, err)
	}
	s.awaitSettled("billing", 2, 1)
	s.awaitSettled("audit", 1, 0)
	bridge.stop()
	s.configure(config, legacy.URL, cloud.URL, "none")
	s.mustRun("dead", "replay", "--all")
	for _, d := range append(legacy.Take("billing", 3), legacy.Take("audit", 1)...) {
		if d.RoutingKey != string(d.Body) || d.Headers["Qbridge-Exchange"] != "events" {
			t.Errorf("the event with the key %q has the key %q and the headers %v", d.Body, d.RoutingKey, d.Headers)
		}
	}
	if n := legacy.Inspect("audit").Messages + legacy.Inspect("billing").Messages; n != 0 {
		t.Errorf("%d arrived twice", n)
	}

	s.writeFile("event.yaml", "nats.subject: events.order.paid\n")
	s.mustRun("explain", "billing", "event.yaml").want(0, "routing_key: order.paid", "Qbridge-Exchange: events")
}
