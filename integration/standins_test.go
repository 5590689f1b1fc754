package integration

import (
	"bytes"
	"flag"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var fullSize = flag.Bool("full-size", false, "run the stand-in tests with RabbitMQ's default delivery limit, and many more restarts")

// limitedQuorum returns a quorum queue's arguments, and a number of restarts that exceeds its limit.
func limitedQuorum() (arguments amqp.Table, restarts int) {
	if *fullSize {
		return amqp.Table{"x-queue-type": "quorum"}, 30
	}
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 6}, 9
}

func TestAFullHomeOutlastsTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(twoRabbits, *process){
		"restarts": func(_ twoRabbits, bridge *process) { bridge.restart() },
		"kills":    func(_ twoRabbits, bridge *process) { bridge.kill(); bridge.restart() },
		"pauses":   func(r twoRabbits, _ *process) { r.mustRun("pause", "orders"); r.mustRun("resume", "orders") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const total, room = 2000, 300
			arguments, restarts := limitedQuorum()
			r := newTwoRabbits(t, ordersOnFar)
			r.near.Declare("orders", arguments)
			r.far.Declare("orders", rabbitHolding(room))
			sendRabbitNumbers(r.near, "orders", 1, total)
			bridge := r.start()
			for range restarts {
				r.awaitState("orders", "waiting", "full")
				interrupt(r, bridge)
			}
			r.awaitState("orders", "waiting", "full")
			bridge.stop()

			arrived := takeRabbitNumbers(t, r.far, "orders", room)
			r.far.Delete("orders")
			r.far.Declare("orders", nil)
			bridge.restart()
			for missing := total - room; missing > 0; missing = total - len(firstArrivals(arrived)) {
				arrived = append(arrived, takeRabbitNumbers(t, r.far, "orders", missing)...)
			}
			wantNumbers(t, firstArrivals(arrived), 1, total)
			noError(t, r.haveDeadLetters(0))
		})
	}
}

func TestShortLivesEachMakeProgress(t *testing.T) {
	t.Parallel()
	arguments, lives := limitedQuorum()
	total := 100 * lives
	near, far := testbroker.NewVHost(t), testbroker.NewVHost(t)
	link := testbroker.NewProxy(t, near.Addr)
	s := newSite(t, "systems:\n  near: {kind: rabbitmq, url: %q}\n  far: {kind: rabbitmq, url: %q}\n%s", link.URL(near.URL), far.URL, ordersOnFar)
	near.Declare("orders", arguments)
	far.Declare("orders", nil)
	messages := make([]amqp.Publishing, total)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: strconv.Itoa(i + 1), DeliveryMode: amqp.Persistent, Body: bytes.Repeat([]byte{'.'}, 10<<10)}
	}
	near.Publish("orders", messages...)
	link.Delay(5 * time.Millisecond)

	home := far.Channel()
	deliveries, err := home.Consume("orders", "", true, false, false, false, nil)
	noError(t, err)
	var arrived []int
	awaitNew := func(n int) {
		for n = min(len(firstArrivals(arrived))+n, total); len(firstArrivals(arrived)) < n; {
			select {
			case d := <-deliveries:
				arrived = append(arrived, numberIn(t, []byte(d.MessageId)))
			case <-time.After(testbroker.Patience):
				t.Fatalf("only %d of %d arrived", len(firstArrivals(arrived)), total)
			}
		}
	}
	for range lives {
		bridge := s.background("run")
		awaitNew(10)
		bridge.kill()
	}
	s.start()
	awaitNew(total)
	wantNumbers(t, firstArrivals(arrived), 1, total)
}

func TestStandInsThatRabbitMQWouldDeleteOutlastAnOutage(t *testing.T) {
	t.Parallel()
	const total, expires = 100, 12 * time.Second // that must outlast a restart on a busy machine
	r := newTwoRabbits(t, ordersOnFar+"  quotes: {home: far, foreign_in: [near]}")
	for _, queue := range []string{"orders", "quotes"} {
		r.far.Declare(queue, nil)
	}
	_, err := r.near.Channel().QueueDeclare("orders", true, true, false, false, nil)
	noError(t, err)
	r.near.Declare("quotes", amqp.Table{"x-expires": expires.Milliseconds()})
	bridge := r.start()
	r.awaitRunning()

	r.proxy.Down()
	sendRabbitNumbers(r.near, "orders", 1, total)
	sendRabbitNumbers(r.near, "quotes", 1, total)
	bridge.restart()
	time.Sleep(expires + time.Second)
	r.proxy.Up()
	for _, queue := range []string{"orders", "quotes"} {
		wantNumbers(t, firstArrivals(takeRabbitThrough(t, r.far, queue, total)), 1, total)
	}
}

func TestAConsumerThatJoinsAStandInStopsItsPipe(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar)
	r.mustRun("provision")
	r.start()
	r.awaitRunning()
	application := r.near.Channel()
	_, err := application.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	r.awaitState("orders", "waiting", "another consumer")
	noError(t, application.Close())
	r.awaitState("orders", "running", "")
}
