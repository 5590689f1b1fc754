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
	bus, _ := amqp1Bus(t, "qbridge.dead")
	bus.Declare("orders", amqp.Table{"x-queue-type": "quorum"})
	restartAtAFullHome(t, bus.URL, func(first, last int) { sendRabbitNumbers(bus, "orders", first, last) })
}

// restartAtAFullHome ends the bridge more often than any broker's default delivery limit, while it holds messages
// of the stand-in "orders", to which send adds.
func restartAtAFullHome(t *testing.T, url string, send func(first, last int)) {
	t.Helper()
	const total = 8
	send(1, total)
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
`, url, cloud.URL)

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
	send(total+1, total+1)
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
