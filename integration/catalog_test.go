package integration

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAQueueIsAddedAndRetiredWhileTheBridgeRuns(t *testing.T) {
	t.Parallel()
	rabbit, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	createStream(t, js, "ORDERS", "orders")
	link := testbroker.NewProxy(t, server.Addr)
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
`, rabbit.URL, link.URL(server.URL))
	original := s.readFile("qbridge.yaml")
	s.start()

	s.run("queue", "add", "orders", "--home", "cloud", "--foreign-in", "legacy").want(0, "has reloaded")
	s.awaitState("orders", "running", "")
	sendRabbitNumbers(rabbit, "orders", 1, 3)
	s.awaitSettled("orders", 3, 0)

	// RabbitMQ does not count what the bridge has taken and cannot yet deliver.
	link.Mute()
	sendRabbitNumbers(rabbit, "orders", 4, 5)
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.InFlight == 2 })
	s.run("queue", "remove", "orders").want(1, "holds 2 messages")

	link.Heal()
	link.Cut()
	testbroker.Eventually(t, func() error {
		if result := s.run("queue", "remove", "orders", "--quiet-for", "1s"); result.code != 0 {
			return fmt.Errorf("queue remove: %s", result.stderr)
		}
		return nil
	})
	wantNumbers(t, firstArrivals(storedNumbers(t, js, "orders", 5)), 1, 5)
	if got := s.readFile("qbridge.yaml"); got != original {
		t.Errorf("the file is not as it was:\n%s", got)
	}
	for _, pipe := range s.pipes() {
		if pipe.Queue == "orders" {
			t.Errorf("the pipe is still %s", pipe.State)
		}
	}
}
