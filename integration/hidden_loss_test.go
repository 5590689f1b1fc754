package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// consumeAndLeave acknowledges n messages through a consumer that is then gone with its counts.
func (c *cutover) consumeAndLeave(stream string, n int) {
	c.t.Helper()
	c.consume(stream, n, 0)
	noError(c.t, c.stream(stream).DeleteConsumer(c.t.Context(), "app"))
}

// awaitTotals waits until RabbitMQ's statistics show so many messages published, and held by clients.
func (c *cutover) awaitTotals(queue string, published, held int) {
	c.t.Helper()
	testbroker.Eventually(c.t, func() error {
		var q struct {
			Held   int                   `json:"messages_unacknowledged"`
			Totals struct{ Publish int } `json:"message_stats"`
		}
		c.rabbit.API(http.MethodGet, "queues/{vhost}/"+queue, "", &q)
		if q.Totals.Publish != published || q.Held != held {
			return fmt.Errorf("RabbitMQ has counted %+v in %s", q, queue)
		}
		return nil
	})
}

// hold takes n messages with basic.get, and does not settle them.
func (a countedApp) hold(n int) {
	a.t.Helper()
	for i := range n {
		if _, found, err := a.ch.Get(a.queue, false); !found {
			a.t.Fatalf("only %d of %d messages were there: %v", i, n, err)
		}
	}
}

func TestVerifyTellsRedeliveriesFromAPurge(t *testing.T) {
	t.Parallel()
	queues := []string{"retried", "storm", "purged", "deleted", "ephemeral", "replaced", "idle"}
	var catalog string
	for _, queue := range queues {
		catalog += fmt.Sprintf("\n  %s: {home: bare}", queue)
	}
	c := newCutover(t, catalog)
	for _, queue := range queues {
		c.rabbit.Declare(queue, nil)
		sendRabbitNumbers(c.rabbit, queue, 1, 20)
	}
	bridge := c.start()
	c.mustRun(append([]string{"move", "--to", "cloud", "--provision"}, queues...)...)
	bridge.stop()

	noError(t, c.stream("purged").Purge(t.Context(), jetstream.WithPurgeKeep(18)))
	noError(t, c.stream("deleted").DeleteMsg(t.Context(), 7))
	for queue, consumed := range map[string]struct{ twice, once int }{
		"retried": {3, 7}, "storm": {20, 0}, "purged": {3, 15}, "deleted": {1, 18}, "idle": {0, 20},
	} {
		c.consume(queue, consumed.twice, 1)
		c.consume(queue, consumed.once, 0)
	}
	c.consumeAndLeave("ephemeral", 20)
	c.consumeAndLeave("replaced", 5)
	c.consume("replaced", 15, 0)
	want := map[string]string{
		"retried":   `ok: "found":10,"consumed":10`,
		"storm":     `ok: "consumed":20`,
		"idle":      `ok: "consumed":20`,
		"purged":    "unproven: was purged",
		"deleted":   "unproven: had a message deleted", // as many were redelivered, so the counts add up
		"ephemeral": "unproven: keep a durable consumer",
		"replaced":  "unproven: keep a durable consumer",
	}
	c.wantVerdicts(want)

	// A purge that finds nothing is no loss, and a second look forgets no doubt.
	noError(t, c.stream("idle").Purge(t.Context()))
	c.wantVerdicts(want)

	noError(t, c.js.DeleteStream(t.Context(), "qbridge_purges"))
	c.consume("retried", 10, 1)
	c.verify(1, "retried", `"verdict":"unproven"`, "qbridge provision")
	c.run("provision").want(0, "qbridge_purges")
	c.verify(1, "retried", `"verdict":"unproven"`)
}

func TestARunningBridgeHasPurgesRecorded(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: cloud, foreign_in: [bare], journal: true}")
	home, err := c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Retention: jetstream.WorkQueuePolicy})
	noError(t, err)
	c.start()
	c.awaitRunning()
	sendRabbitNumbers(c.rabbit, "orders", 1, 20)
	c.awaitDelivered(20, "orders")
	testbroker.Eventually(t, func() error {
		_, err := c.js.Stream(t.Context(), "qbridge_purges")
		return err
	})
	noError(t, home.Purge(t.Context()))
	c.wantVerdicts(map[string]string{"orders": `failed: "missing":20`})
}

func TestVerifyIsNotMisledByRabbitMQsTotals(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  polled: {home: cloud, foreign_in: [legacy], journal: true}
  refilled: {home: legacy, foreign_in: [cloud], journal: true}
`)
	c.mustRun("provision")
	poller, app := newCountedApp(t, c.rabbit, "polled"), newCountedApp(t, c.rabbit, "refilled")
	poller.send(1, 5)
	poller.hold(2)
	sendNATSNumbers(t, c.js, "refilled", 1, 10)
	c.start()
	c.awaitDelivered(3, "polled")
	c.awaitDelivered(10, "refilled")
	_, err := app.ch.QueuePurge("refilled", false)
	noError(t, err)
	app.send(11, 20)
	app.take(10)
	c.awaitTotals("polled", 5, 2)
	c.awaitTotals("refilled", 20, 0)
	c.wantVerdicts(map[string]string{"polled": "unproven: basic.get", "refilled": "unproven: no acknowledgment on record"})
}

func TestARestartOfRabbitMQHidesNoPurge(t *testing.T) {
	t.Parallel()
	node, cloud := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{}), testbroker.StartNATS(t)
	node.API(http.MethodPut, "users/plain", `{"password": "secret", "tags": "management"}`, nil)
	node.API(http.MethodPut, "permissions/{vhost}/plain", `{"configure": ".*", "write": ".*", "read": ".*"}`, nil)
	plain, err := url.Parse(node.URL)
	noError(t, err)
	plain.User = url.UserPassword("plain", "secret")
	c := &cutover{rabbit: node.VHost, site: newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  plain: {kind: rabbitmq, url: %q, management_url: %[2]q}
  cloud: {kind: nats, url: %[4]q}
queues:
  held: {home: legacy, foreign_in: [cloud], journal: true}
  emptied: {home: legacy, foreign_in: [cloud], journal: true}
  busy: {home: plain, foreign_in: [cloud], journal: true}
`, node.URL, node.ManagementURL, plain.String(), cloud.URL)}
	_, c.js = cloud.Connect()
	queues := []string{"held", "emptied", "busy"}
	for _, queue := range queues {
		node.Declare(queue, nil)
	}
	c.mustRun("provision")
	bridge := c.start()
	for _, queue := range queues {
		sendNATSNumbers(t, c.js, queue, 1, 10)
	}
	c.awaitDelivered(10, queues...)
	poller := newCountedApp(t, c.rabbit, "held")
	poller.hold(10)
	newCountedApp(t, c.rabbit, "emptied").take(10)
	c.awaitTotals("held", 10, 10)
	testbroker.Eventually(t, func() error { // the uptime lags, so counts that are taken too soon seem to precede the start
		var nodes []struct{ Uptime int64 }
		if node.API(http.MethodGet, "nodes", "", &nodes); len(nodes) == 0 || nodes[0].Uptime < 15_000 {
			return fmt.Errorf("the node has been up for %v ms", nodes)
		}
		return nil
	})
	c.mustRun("move", "held", "--to", "legacy") // which takes the counts, as verify advises
	poller.send(11, 11)
	poller.take(1)
	c.awaitTotals("held", 11, 10)
	c.wantVerdicts(map[string]string{"held": "ok", "emptied": "ok", "busy": "ok"})

	bridge.stop()
	node.Kill()
	node.Start()
	app := newCountedApp(t, c.rabbit, "busy")
	for _, queue := range []string{"held", "busy"} {
		if purged, err := app.ch.QueuePurge(queue, false); purged < 10 {
			t.Fatalf("%d were purged from %s: %v", purged, queue, err)
		}
	}
	app.send(11, 40)
	app.take(30)
	c.awaitTotals("busy", 30, 0)
	c.wantVerdicts(map[string]string{"held": "unproven: lost its counters", "emptied": "ok", "busy": "unproven: monitoring"})
}

func TestVerifyNoticesAQueueThatWasMadeAnewAndRefilled(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  home: {home: legacy, foreign_in: [cloud], journal: true}
  early: {home: legacy, foreign_in: [cloud], journal: true}
  untouched: {home: legacy, foreign_in: [cloud], journal: true}
  stand-in: {home: cloud, foreign_in: [legacy], journal: true}
`)
	homes := []string{"home", "early", "untouched"}
	c.mustRun("provision")
	bridge := c.start("--log-level", "debug")
	bridge.awaitLog("marked a queue", 4)
	makeAnew := func(queue string) {
		c.rabbit.Delete(queue)
		c.rabbit.Declare(queue, nil)
	}
	makeAnew("early")
	for _, queue := range homes {
		sendNATSNumbers(t, c.js, queue, 1, 10)
	}
	c.awaitDelivered(10, homes...)
	for _, queue := range homes {
		c.awaitTotals(queue, 10, 0) // or else the counts could be dropped, or go to the new queue
	}
	bridge.stop()

	newCountedApp(t, c.rabbit, "stand-in").send(1, 10)
	c.awaitTotals("stand-in", 10, 0)
	makeAnew("stand-in")
	makeAnew("home")
	for queue, waiting := range map[string]int{"home": 0, "untouched": 10} {
		app := newCountedApp(t, c.rabbit, queue)
		app.send(11, 30)
		app.take(waiting + 20)
		c.awaitTotals(queue, waiting+20, 0)
	}
	bridge.restart()
	c.awaitRunning()
	const lost = "unproven: deleted and made anew"
	want := map[string]string{"home": lost, "stand-in": lost, "early": `ok: "found":10`, "untouched": `ok: "consumed":10`}
	c.wantVerdicts(want)

	// The markers are back, and the doubts remain.
	newCountedApp(t, c.rabbit, "early").take(10)
	want["early"] = `ok: "consumed":10`
	c.wantVerdicts(want)
}

func TestAMoveDoesNotWipeOutAnEarlierLoss(t *testing.T) {
	t.Parallel()
	queues := []string{"stand-in", "home", "history", "unused"}
	var catalog string
	for _, queue := range queues {
		catalog += fmt.Sprintf("\n  %s: {home: legacy, foreign_in: [cloud], journal: true}", queue)
	}
	c := newCutover(t, catalog)
	c.mustRun("provision")
	app := newCountedApp(t, c.rabbit, "history")
	purge := func(queue string) {
		_, err := app.ch.QueuePurge(queue, false)
		noError(t, err)
	}
	app.send(1, 5)
	c.awaitTotals("history", 5, 0)
	purge("history") // before the bridge's time
	bridge := c.start("--log-level", "debug")
	bridge.awaitLog("marked a queue", len(queues))
	c.awaitRunning()
	for queue, published := range map[string]int{"home": 10, "history": 15} {
		sendNATSNumbers(t, c.js, queue, 1, 10)
		c.awaitTotals(queue, published, 0)
	}
	bridge.stop()

	sendNATSNumbers(t, c.js, "stand-in", 1, 10)
	noError(t, c.stream("stand-in").Purge(t.Context()))
	newCountedApp(t, c.rabbit, "unused").send(1, 10)
	purge("unused") // of nothing that the bridge has delivered
	purge("home")
	newCountedApp(t, c.rabbit, "home").send(11, 40)
	c.awaitTotals("unused", 10, 0)
	c.awaitTotals("home", 40, 0)
	bridge.restart()
	c.mustRun("move", "*", "--to", "cloud")
	const lost = "unproven: 10 left the %s with no acknowledgment on record"
	c.wantVerdicts(map[string]string{
		"stand-in": fmt.Sprintf(lost, "home on cloud"), "home": fmt.Sprintf(lost, "stand-in on legacy"), "history": "ok", "unused": "ok",
	})
}
