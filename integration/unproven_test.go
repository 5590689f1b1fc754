package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestVerifyNoticesWhatBefellAnUnreadStandIn(t *testing.T) {
	t.Parallel()
	for _, system := range []string{"bare", "legacy"} {
		t.Run(system, func(t *testing.T) {
			t.Parallel()
			const bridged = "\n  %s: {home: %s, foreign_in: [%s], journal: true}"
			var queues string
			for _, queue := range []string{"kept", "paused", "homeless", "purged", "empty", "unseen"} {
				queues += fmt.Sprintf(bridged, queue, "cloud", system)
			}
			c := newCutover(t, queues+fmt.Sprintf(bridged, "back", system, "cloud"))
			c.mustRun("provision")
			homeless := c.stream("homeless").CachedInfo().Config
			noError(t, c.js.DeleteStream(t.Context(), "homeless"))
			c.mustRun("pause", "kept", "paused", "purged", "back")
			bridge := c.start("--log-level", "debug")
			awaitCount := func(queue, from string, n int) {
				bridge.awaitLog(fmt.Sprintf("queue=%s from=%s waiting=%d\n", queue, from, n), 1)
			}
			unread := []string{"kept", "paused", "homeless", "purged"}
			for _, queue := range unread {
				sendRabbitNumbers(c.rabbit, queue, 1, 30)
			}
			sendNATSNumbers(t, c.js, "back", 1, 30)
			for _, queue := range unread {
				awaitCount(queue, system, 30)
			}
			awaitCount("back", "cloud", 30)

			// Newer messages make up for those that are purged.
			_, err := c.rabbit.Channel().QueuePurge("purged", false)
			noError(t, err)
			sendRabbitNumbers(c.rabbit, "purged", 31, 31)
			awaitCount("purged", system, 1)
			sendRabbitNumbers(c.rabbit, "purged", 32, 70)
			for _, queue := range []string{"paused", "homeless", "empty"} {
				c.rabbit.Delete(queue)
			}
			noError(t, c.js.DeleteStream(t.Context(), "back"))
			bridge.stop()
			sendRabbitNumbers(c.rabbit, "unseen", 1, 30)
			c.rabbit.Delete("unseen")
			_, err = c.js.CreateStream(t.Context(), homeless)
			noError(t, err)
			c.mustRun("resume", "kept", "paused", "purged", "back")
			bridge.restart()
			c.awaitRunning() // which has made the stand-ins anew
			c.awaitDelivered(30, "kept")
			c.awaitDelivered(40, "purged")
			c.wantVerdicts(map[string]string{
				"kept":     "ok",
				"paused":   "failed: at least 30 that the bridge saw waiting",
				"homeless": "failed: at least 30 that the bridge saw waiting",
				"back":     "failed: at least 30 that the bridge saw waiting",
				"purged":   "failed: that the bridge saw waiting",
				"empty":    "unproven: was found deleted",
				"unseen":   "unproven: was found deleted",
			})
		})
	}
}

func TestVerifyDoesNotGuess(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  forgotten: {home: bare}
  redelivered: {home: bare}
  shared: {home: bare, addresses: {cloud: shop.shared}}
  emptied: {home: bare}
  dropped: {home: cloud, foreign_in: [bare], journal: true, mapping: none}
  lost: {home: cloud, foreign_in: [bare], journal: true, mapping: none}
mappings:
  none: [{reject: unwanted}]
`)
	_, err := c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "shop", Subjects: []string{"shop.*"}, Retention: jetstream.WorkQueuePolicy})
	noError(t, err)
	for _, queue := range []string{"forgotten", "redelivered", "shared", "emptied", "dropped", "lost"} {
		c.rabbit.Declare(queue, nil)
		sendRabbitNumbers(c.rabbit, queue, 1, 10)
	}
	c.mustRun("provision")
	bridge := c.start()
	c.mustRun("move", "forgotten", "redelivered", "shared", "emptied", "--to", "cloud", "--provision")
	c.awaitSettled("dropped", 0, 10)
	c.awaitSettled("lost", 0, 10)
	c.mustRun("dead", "drop", "--queue", "dropped")
	c.rabbit.Delete("qbridge.dead")

	c.consume("forgotten", 4, 0)
	c.verify(0, "forgotten")
	c.consume("forgotten", 6, 0)
	noError(t, c.stream("forgotten").DeleteConsumer(t.Context(), "app"))

	noError(t, c.stream("redelivered").Purge(t.Context(), jetstream.WithPurgeKeep(6)))
	c.consume("redelivered", 6, 2)

	noError(t, c.stream("shop").Purge(t.Context()))
	sendNATSNumbers(t, c.js, "shop.other", 1, 12)
	c.consume("shop", 12, 0)

	bridge.stop()
	c.rabbit.Delete("emptied")
	c.wantVerdicts(map[string]string{
		"forgotten":   "unproven: consumer",
		"redelivered": "unproven: redeliveries",
		"shared":      "unproven: a stream of its own",
		"emptied":     "unproven: deleted",
		"dropped":     `ok: "dropped":10`,
		"lost":        "unproven: 10 that were parked",
	})
}

// A quorum queue also counts, beside the pipe's, a consumer of a dead node for which it keeps messages.
func TestVerifySeesASecondConsumerBeforeThePipeDoes(t *testing.T) {
	t.Parallel()
	for _, system := range []string{"bare", "legacy"} {
		t.Run(system, func(t *testing.T) {
			t.Parallel()
			c := newCutover(t, fmt.Sprintf("\n  orders: {home: cloud, foreign_in: [%s], journal: true}", system))
			c.mustRun("provision")
			c.start()
			c.awaitRunning()
			held, err := c.rabbit.Channel().Consume("orders", "", false, false, false, false, amqp.Table{"x-priority": 1})
			noError(t, err)
			sendRabbitNumbers(c.rabbit, "orders", 1, 1)
			<-held
			c.wantVerdicts(map[string]string{"orders": "unproven: how many messages they hold"})
		})
	}
}

func TestVerifyDoesNotTakeThePrefetchedForVanished(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: bare, addresses: {cloud: {max_messages: 50}}}\n")
	c.rabbit.Declare("orders", nil)
	sendRabbitNumbers(c.rabbit, "orders", 1, 200)
	c.start()
	c.background("move", "orders", "--to", "cloud", "--provision").awaitOutput("waiting: ")
	c.awaitPipe("orders", func(p pipeStatus) bool { return p.State == "waiting" && p.InFlight > 0 })
	if out := c.run("verify", "orders").want(1, "in flight").stdout; strings.Contains(out, "vanished") {
		t.Errorf("verify says:\n%s", out)
	}
}

func TestMoveCountsWhatExpiredOnTheWay(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  old: {home: bare}\n  refilled: {home: bare}\n  back: {home: cloud}\n")
	c.rabbit.Declare("old", nil)
	c.rabbit.Declare("refilled", nil)
	c.mustRun("provision")
	// RabbitMQ counts an expired message until it reaches the head of its queue.
	sendRabbitNumbers(c.rabbit, "old", 1, 1)
	c.rabbit.Publish("old", slices.Repeat([]amqp.Publishing{{Expiration: "1"}}, 29)...)
	sendRabbitNumbers(c.rabbit, "refilled", 1, 30)
	sendNATSNumbers(t, c.js, "back", 1, 30)
	config := c.stream("back").CachedInfo().Config
	config.MaxAge = testbroker.Patience * 10
	_, err := c.js.UpdateStream(t.Context(), config)
	noError(t, err)
	c.mustRun("pause", "old", "refilled", "back")
	c.start()
	var moves []*process
	for _, m := range [][2]string{{"old", "cloud"}, {"refilled", "cloud"}, {"back", "bare"}} {
		moves = append(moves, c.background("move", m[0], "--to", m[1], "--provision"))
		moves[len(moves)-1].awaitOutput("0 of 30, waiting")
	}

	config.MaxAge, config.Duplicates = 100*time.Millisecond, 0
	_, err = c.js.UpdateStream(t.Context(), config)
	noError(t, err)
	other := c.rabbit.Channel()
	for range 20 {
		_, _, err := other.Get("refilled", true)
		noError(t, err)
	}
	moves[1].awaitOutput("0 of 10, waiting")
	sendRabbitNumbers(c.rabbit, "refilled", 31, 70)
	c.mustRun("resume", "old", "refilled")
	moves[0].wait().want(1, "1 message arrived", "29 messages vanished")
	moves[1].wait().want(1, "20 messages vanished")
	c.mustRun("resume", "back")
	moves[2].wait().want(1, "30 messages vanished", "has a time limit")
}

// A server saves a consumer's count up to 100 ms after it has deleted what was acknowledged.
func TestVerifyTellsAPurgeFromDeliveriesThatAKilledServerForgot(t *testing.T) {
	t.Parallel()
	const total = 1000
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATSProcess(t)
	c := &cutover{rabbit: legacy, site: newSite(t, "systems:\n  bare: {kind: rabbitmq, url: %q}\n  cloud: {kind: nats, url: %q}\n"+
		"queues:\n  whole: {home: bare}\n  purged: {home: bare}\n", legacy.URL, cloud.URL)}
	_, c.js = cloud.Connect()
	for _, queue := range []string{"whole", "purged"} {
		legacy.Declare(queue, nil)
		sendRabbitNumbers(legacy, queue, 1, total)
	}
	bridge := c.start()
	c.mustRun("move", "whole", "purged", "--to", "cloud", "--provision")
	bridge.stop()
	c.consume("purged", 5, 0)
	noError(t, c.stream("purged").Purge(t.Context(), jetstream.WithPurgeKeep(total-8)))
	c.wantVerdicts(map[string]string{"whole": "ok", "purged": `failed: "missing":3`})

	for forgotten := false; !forgotten; {
		c.consume("whole", 20, 0)
		cloud.Kill()
		cloud.Start()
		_, c.js = cloud.Connect()
		stream := c.stream("whole")
		consumer, err := stream.Consumer(t.Context(), "app")
		noError(t, err)
		forgotten = consumer.CachedInfo().Delivered.Consumer < total-stream.CachedInfo().State.Msgs
	}
	c.consume("purged", 5, 1) // neither the crash nor redeliveries undo what was proved
	c.wantVerdicts(map[string]string{"whole": "unproven: miscounted", "purged": `failed: "missing":3`})
}

func TestAPipeWaitsWhileItsStandInHasNoLeader(t *testing.T) {
	t.Parallel()
	node, cloud := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{}), testbroker.StartNATS(t)
	s := newSite(t, "systems:\n  legacy: {kind: rabbitmq, url: %q}\n  cloud: {kind: nats, url: %q}\n"+
		"queues:\n  orders: {home: cloud, foreign_in: [legacy]}\n", node.URL, cloud.URL)
	node.Declare("orders", amqp.Table{"x-queue-type": "quorum"})
	s.mustRun("provision")
	s.start()
	sendRabbitNumbers(node.VHost, "orders", 1, 7)
	s.awaitSettled("orders", 7, 0)
	restore := node.StopLeader("orders")
	s.awaitState("orders", "waiting", "no leader")
	restore()
	s.awaitRunning()
}

func TestVerifyDoesNotTrustAStandInWithNoLeader(t *testing.T) {
	t.Parallel()
	node, cloud := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{}), testbroker.StartNATS(t)
	const config = "systems:\n  legacy: {kind: rabbitmq, url: %q%s}\n  cloud: {kind: nats, url: %q}\n" +
		"queues:\n  orders: {home: cloud, foreign_in: [legacy], journal: true}\n"
	s := newSite(t, config, node.URL, "", cloud.URL)
	node.Declare("orders", amqp.Table{"x-queue-type": "quorum"})
	s.mustRun("provision")
	sendRabbitNumbers(node.VHost, "orders", 1, 7)
	node.StopLeader("orders")
	s.verify(1, "orders", `"verdict":"unproven"`, "no leader")
	s.configure(config, node.URL, fmt.Sprintf(", management_url: %q", node.ManagementURL), cloud.URL)
	s.start()
	s.verify(1, "orders", `"verdict":"unproven"`, "no leader")
}
