package integration

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestRabbitMQToNATSAndBack(t *testing.T) {
	t.Parallel()
	rabbit, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy]}
  invoices: {home: legacy, foreign_in: [cloud]}
`, rabbit.URL, cloud.URL)
	s.mustRun("provision")
	s.mustRun("check", "--connect")
	bridge := s.start()
	s.awaitRunning()

	const n = 2000
	sendRabbitNumbers(rabbit, "orders", 1, n)
	sendNATSNumbers(t, js, "invoices", 1, n)
	wantNumbers(t, storedNumbers(t, js, "orders", n), 1, n)
	wantNumbers(t, takeRabbitNumbers(t, rabbit, "invoices", n), 1, n)

	rabbit.Publish("orders", amqp.Publishing{Type: "rush", Headers: amqp.Table{"tenant": "acme"}, Body: []byte("last")})
	last := storedOn(t, js, "orders", n+1)[n]
	if string(last.Data) != "last" || last.Header.Get("Label") != "rush" || last.Header.Get("tenant") != "acme" {
		t.Errorf("arrived as %q with %v", last.Data, last.Header)
	}

	s.awaitSettled("orders", n+1, 0)
	s.awaitSettled("invoices", n, 0)
	bridge.stop()
	if left := rabbit.Inspect("orders").Messages; left != 0 {
		t.Errorf("%d messages are still in the stand-in", left)
	}
}
