package integration

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestATooLargeMessageHoldsTheOrderUntilTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t, "max_payload: 8192")
	_, js := cloud.Connect()
	config := jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders"}, MaxMsgSize: 2048}
	_, err := js.CreateStream(t.Context(), config)
	noError(t, err)
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], on_too_large: wait}
  invoices: {home: cloud, foreign_in: [legacy]}
  refunds: {home: cloud, foreign_in: [legacy]}
  receipts: {home: legacy, foreign_in: [cloud]}
`, legacy.URL, cloud.URL)
	s.mustRun("provision")
	checked := s.run("check", "--connect").want(0, "only 2048 (max_msg_size of stream orders), so a larger one holds up",
		"invoices and 1 more: legacy accepts", "only 8192 (the server's max_payload), so a larger one is parked")
	if strings.Contains(checked.stdout, "cloud accepts") {
		t.Errorf("it warns of a home that accepts more than its stand-in:\n%s", checked.stdout)
	}

	sendLarge := func(queue, number string, size int) {
		legacy.Publish(queue, amqp.Publishing{Body: []byte(number + strings.Repeat(" ", size))})
	}
	sendRabbitNumbers(legacy, "orders", 1, 19)
	sendLarge("orders", "20", 4000)
	sendRabbitNumbers(legacy, "orders", 21, 39)
	sendLarge("orders", "40", 16000)
	sendRabbitNumbers(legacy, "orders", 41, 60)
	sendLarge("invoices", "1", 16000)
	sendRabbitNumbers(legacy, "invoices", 2, 2)
	s.start()
	s.awaitSettled("invoices", 1, 1)
	s.awaitState("orders", "waiting", "max_msg_size")
	wantNumbers(t, storedNumbers(t, js, "orders", 19), 1, 19)

	config.MaxMsgSize = -1
	_, err = js.UpdateStream(t.Context(), config)
	noError(t, err)
	s.awaitState("orders", "waiting", "max_payload")
	wantNumbers(t, storedNumbers(t, js, "orders", 39), 1, 39)

	cloud.Reconfigure("max_payload: 8192", "max_payload: 32768")
	s.awaitSettled("orders", 60, 0)
	_, js = cloud.Connect()
	wantNumbers(t, storedNumbers(t, js, "orders", 60), 1, 60)
}
