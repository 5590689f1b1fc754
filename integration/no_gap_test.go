package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAWaitingMoveMakesWayForTheNewConsumers(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: legacy, foreign_in: [cloud]}\n")
	c.rabbit.Declare("orders", nil)
	old := c.rabbit.Channel()
	_, err := old.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	c.start()
	c.awaitState("orders", "running", "")
	waitingMove := func() *process {
		move := c.background("move", "orders", "--to", "cloud", "--wait")
		move.awaitLog("waiting for the consumers of orders", 1)
		return move
	}

	c.run("move", "orders", "--to", "cloud", "--wait", "--timeout", "3s").want(1, "Nothing was moved")
	c.awaitState("orders", "running", "")
	waitingMove().kill()
	c.awaitState("orders", "paused", "")
	c.mustRun("resume", "orders")
	c.awaitState("orders", "running", "")

	move := waitingMove()
	workers, err := c.stream("orders").CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "workers"})
	noError(t, err)
	sendNATSNumbers(t, c.js, "orders", 1, 1)
	m, err := workers.Next()
	noError(t, err)
	noError(t, m.DoubleAck(t.Context()))
	sendRabbitNumbers(c.rabbit, "orders", 2, 3)
	noError(t, old.Close())
	move.wait().want(0)
	wantNumbers(t, storedNumbers(t, c.js, "orders", 2), 2, 3)

	c.mustRun("move", "orders", "--to", "legacy", "--wait")
	wantNumbers(t, takeRabbitNumbers(t, c.rabbit, "orders", 2), 2, 3)
}

func TestAWaitingMoveFollowsAChangeOfToken(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: legacy, foreign_in: [cloud]}\n")
	c.rabbit.Declare("orders", nil)
	old := c.rabbit.Channel()
	_, err := old.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	bridge := c.start()
	c.awaitState("orders", "running", "")
	move := c.background("move", "orders", "--to", "cloud", "--wait")
	move.awaitLog("waiting for the consumers of orders", 1)

	withToken := fmt.Sprintf("http: {listen: %q, token: %s}", c.http, strings.Repeat("new", 12))
	c.writeFile("qbridge.yaml", strings.Replace(c.readFile("qbridge.yaml"), "http: "+c.http, withToken, 1))
	bridge.awaitLog("configuration reloaded", 1)
	noError(t, old.Close())
	move.wait().want(0)
	if strings.Contains(move.log(), "token") {
		t.Errorf("the bridge refused the move's requests:\n%s", move.log())
	}
}

func TestVerifyCountsWhatNewConsumersTookWhileAMoveWaited(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: cloud}\n")
	c.mustRun("provision")
	c.start()
	c.mustRun("move", "orders", "--to", "bare", "--provision")
	sendNATSNumbers(t, c.js, "orders", 1, 20)
	c.awaitDelivered(20, "orders")
	old := c.rabbit.Channel()
	_, err := old.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)

	move := c.background("move", "orders", "--to", "cloud", "--wait")
	move.awaitLog("waiting for the consumers of orders", 1)
	sendNATSNumbers(t, c.js, "orders", 21, 30)
	c.consume("orders", 10, 0)
	noError(t, old.Close())
	move.wait().want(0)
	c.wantVerdicts(map[string]string{"orders": `ok: "found":20`})

	noError(t, c.stream("orders").Purge(t.Context(), jetstream.WithPurgeKeep(17)))
	c.wantVerdicts(map[string]string{"orders": `failed: "missing":3`})
}
