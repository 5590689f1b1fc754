package integration

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAMQP1QuorumStandInOutlastsRestartsAtAFullHome(t *testing.T) {
	t.Parallel()
	const total = 8
	bus, _ := amqp1Bus(t, "qbridge.dead")
	bus.Declare("orders", amqp.Table{"x-queue-type": "quorum"})
	sendRabbitNumbers(bus, "orders", 1, total)
	cloud := testbroker.StartNATS(t)
	_, js := cloud.Connect()
	home := jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders"}, MaxMsgs: 2, Discard: jetstream.DiscardNew}
	_, err := js.CreateStream(t.Context(), home)
	noError(t, err)
	s := newSite(t, `
drain_timeout: 1s
systems:
  bus: {kind: amqp1, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [bus]}
`, bus.URL, cloud.URL)

	for life := range 23 {
		bridge := s.start()
		s.awaitState("orders", "waiting", "")
		if life%4 == 0 {
			bridge.stop()
		} else {
			bridge.kill()
		}
	}

	home.MaxMsgs = -1
	_, err = js.UpdateStream(t.Context(), home)
	noError(t, err)
	sendRabbitNumbers(bus, "orders", total+1, total+1)
	s.start()
	var got []int
	for !slices.Contains(got, total+1) {
		got = storedNumbers(t, js, "orders", len(got)+1)
	}
	s.mustRun("dead", "replay", "--all")
	got = firstArrivals(storedNumbers(t, js, "orders", 1))
	slices.Sort(got)
	wantNumbers(t, got, 1, total+1)
}
