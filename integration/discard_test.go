package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestEveryCommandAccountsForDiscards(t *testing.T) {
	t.Parallel()
	v, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: legacy, mapping: orders}
mappings:
  orders:
    - {discard: not an order, when: 'json.type != "order"'}
`, v.URL, v.ManagementURL, cloud.URL)
	v.Declare("orders", nil)
	send := func(id, body string) {
		v.Publish("orders", amqp.Publishing{MessageId: id, DeliveryMode: amqp.Persistent, Body: []byte(body)})
	}
	send("1", `{"type": "ping"}`)
	send("2", `{"type": "order"}`)
	send("3", `{}`)
	bridge := s.start()
	s.run("move", "orders", "--to", "cloud", "--provision").want(0, "done: 1 message arrived", "rules discarded 2")

	send("4", `PING`)
	s.awaitSettled("orders", 1, 1)
	s.run("dead", "list").want(0, "the body is not JSON")
	s.run("status").want(0, "DISCARDED")
	s.run("status", "--json").want(0, `"discarded":2`)
	s.run("trace", "3").want(0, "discarded: not an order")
	s.writeFile("ping.yaml", `body: '{"type": "ping"}'`)
	s.run("explain", "orders", s.path("ping.yaml")).want(1, "would not be delivered", "discarded: not an order")

	s.writeFile("qbridge.yaml", strings.Replace(s.readFile("qbridge.yaml"), `'json.type`, `'body == "PING" || json.type`, 1))
	bridge.restart()
	s.run("dead", "replay", "--all").want(0, "replayed 0 dead letters", "discarded 1 dead letter")
	noError(t, s.haveDeadLetters(0))
	if stored := storedOn(t, js, "orders", 1); len(stored) != 1 || string(stored[0].Data) != `{"type": "order"}` {
		t.Errorf("the home has %v", stored)
	}
	s.run("verify", "orders").want(0, "taken 5 = delivered 1 + parked 1 + expired 0 + in flight 0 + discarded 3")
}
