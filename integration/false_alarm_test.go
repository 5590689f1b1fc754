package integration

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wait"
)

func TestAMoveUnderLoadIsNoLoss(t *testing.T) {
	t.Parallel()
	var catalog string
	var queues []string
	want := map[string]string{}
	for i := range 8 {
		queue := fmt.Sprint("q", i)
		queues, want[queue] = append(queues, queue), "ok"
		catalog += fmt.Sprintf("\n  %s: {home: bare, foreign_in: [cloud], journal: true}", queue)
	}
	c := newCutover(t, catalog)
	c.mustRun("provision")
	c.start()
	c.awaitRunning()
	c.wantVerdicts(want) // which takes the first counts

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var producer errgroup.Group
	producer.Go(func() (err error) {
		for n := 0; err == nil && wait.Sleep(ctx, time.Millisecond); n++ {
			_, err = c.js.Publish(t.Context(), queues[n%len(queues)], []byte(strconv.Itoa(n)))
		}
		return err
	})
	c.mustRun("move", "*", "--to", "cloud")
	stop()
	noError(t, producer.Wait())
	c.wantVerdicts(want)
}

func TestANewConsumerThatPollsDuringTheWaitIsNoLoss(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: bare, foreign_in: [cloud], journal: true}")
	c.mustRun("provision")
	bridge := c.start("--log-level", "debug")
	c.awaitRunning()
	old := c.rabbit.Channel()
	_, err := old.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	move := c.background("move", "orders", "--to", "cloud", "--wait")
	move.awaitLog("waiting for the consumers", 1)
	sendNATSNumbers(t, c.js, "orders", 1, 10)
	bridge.awaitLog("queue=orders from=cloud waiting=10\n", 1)
	c.consume("orders", 7, 0)
	bridge.awaitLog("queue=orders from=cloud waiting=3\n", 1)
	noError(t, old.Close())
	move.wait().want(0)
	c.wantVerdicts(map[string]string{"orders": "ok"})
}

func TestMoveSeesANATSConsumerThatWorksOffItsBuffer(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: cloud, foreign_in: [bare], journal: true}")
	c.mustRun("provision")
	c.start()
	c.awaitRunning()
	const buffered = 900 // enough for a worker to outlast a slow command
	sendNATSNumbers(t, c.js, "orders", 1, buffered+5)
	consumer, err := c.stream("orders").CreateOrUpdateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app", AckWait: time.Hour})
	noError(t, err)
	batch, err := consumer.Fetch(buffered, jetstream.FetchMaxWait(testbroker.Patience))
	noError(t, err)
	working, hurry := context.WithCancel(t.Context())
	defer hurry()
	var worker errgroup.Group
	worker.Go(func() error {
		for m := range batch.Messages() {
			wait.Sleep(working, 200*time.Millisecond)
			if err := m.DoubleAck(t.Context()); err != nil {
				return err
			}
		}
		return batch.Error()
	})
	c.run("move", "orders", "--to", "bare", "--timeout", "60s").want(1, "app", "Nothing was moved")

	move := c.background("move", "orders", "--to", "bare", "--wait")
	move.awaitLog("waiting for the consumers", 1)
	hurry()
	noError(t, worker.Wait())
	move.wait().want(0, "done: 5 messages")
	c.wantVerdicts(map[string]string{"orders": "ok"})
}

func TestWhatLeftAStreamBeforeTheJournalIsNoLoss(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  unjournaled: {home: bare, foreign_in: [cloud], addresses: {cloud: {max_age: 24h}}}
  older: {home: cloud, foreign_in: [bare], journal: true}
`)
	_, err := c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "older", Retention: jetstream.WorkQueuePolicy, MaxAge: 72 * time.Hour})
	noError(t, err)
	sendNATSNumbers(t, c.js, "older", 1, 20)
	c.consumeAndLeave("older", 20)
	c.mustRun("provision")
	c.start()
	sendNATSNumbers(t, c.js, "unjournaled", 1, 20)
	sendRabbitNumbers(c.rabbit, "older", 21, 40)
	c.awaitDelivered(20, "unjournaled", "older")
	c.mustRun("move", "unjournaled", "--to", "cloud", "--accept-changes")
	c.mustRun("move", "older", "--to", "bare", "--accept-changes")
	c.consume("unjournaled", 20, 0)
	c.wantVerdicts(map[string]string{"unjournaled": "ok", "older": "ok"})
}
