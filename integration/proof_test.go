package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// cutover is a site with NATS and RabbitMQ. That has a management_url if the queues call it legacy, and none if bare.
type cutover struct {
	*site
	rabbit *testbroker.VHost
	js     jetstream.JetStream
	link   *testbroker.Proxy // the bridge's to NATS
}

func newCutover(t *testing.T, queues string) *cutover {
	t.Helper()
	vhost, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	link := testbroker.NewProxy(t, server.Addr)
	legacy := fmt.Sprintf("legacy: {kind: rabbitmq, url: %q, management_url: %q}", vhost.URL, vhost.ManagementURL)
	if !strings.Contains(queues, "legacy") {
		legacy = fmt.Sprintf("bare: {kind: rabbitmq, url: %q}", vhost.URL)
	}
	s := newSite(t, "systems:\n  %s\n  cloud: {kind: nats, url: %q}\nqueues:%s", legacy, link.URL(server.URL), queues)
	return &cutover{s, vhost, js, link}
}

func (c *cutover) stream(name string) jetstream.Stream {
	c.t.Helper()
	stream, err := c.js.Stream(c.t.Context(), name)
	noError(c.t, err)
	return stream
}

// consume acknowledges the next n messages through a durable consumer, after having each delivered so many more times.
func (c *cutover) consume(stream string, n, redeliveries int) {
	c.t.Helper()
	consumer, err := c.stream(stream).CreateOrUpdateConsumer(c.t.Context(), jetstream.ConsumerConfig{Durable: "app"})
	noError(c.t, err)
	for i := range n * (redeliveries + 1) {
		m, err := consumer.Next()
		noError(c.t, err)
		if i%(redeliveries+1) < redeliveries {
			noError(c.t, m.Nak())
		} else {
			noError(c.t, m.DoubleAck(c.t.Context()))
		}
	}
}

func (c *cutover) awaitDelivered(n int, queues ...string) {
	c.t.Helper()
	for _, queue := range queues {
		c.awaitSettled(queue, n, 0)
	}
}

// wantVerdicts verifies all queues at once. Each wanted text is a verdict, and perhaps a fragment of the report.
func (c *cutover) wantVerdicts(want map[string]string) {
	c.t.Helper()
	result, code := c.run("verify", "*", "--json"), 0
	lines := strings.Split(result.stdout, "\n")
	verdicts := jsonLines[verdict](result)
	for i, v := range verdicts {
		word, fragment, _ := strings.Cut(want[v.Queue], ": ")
		if v.Verdict != word || v.OK != (word == "ok") || !strings.Contains(lines[i], fragment) {
			c.t.Errorf("want %s, and verify says %s", want[v.Queue], lines[i])
		}
		if !v.OK {
			code = 1
		}
	}
	if len(verdicts) != len(want) {
		c.t.Errorf("%d queues were verified", len(verdicts))
	}
	result.want(code)
}

func TestVerifyTellsConsumedFromVanishedOnNATS(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  consumed: {home: bare}
  received: {home: bare}
  purged: {home: bare}
  half: {home: bare}
  redelivered: {home: bare}
  anew: {home: bare}
  capped: {home: bare}
  deleted: {home: bare}
  unrecorded: {home: bare, journal: false}
`)
	moved := []string{"consumed", "received", "purged", "half", "redelivered", "anew", "capped", "unrecorded"}
	for _, queue := range append(moved, "deleted") {
		c.rabbit.Declare(queue, nil)
		sendRabbitNumbers(c.rabbit, queue, 1, 20)
	}
	bridge := c.start()
	c.mustRun(append([]string{"move", "--to", "cloud", "--provision"}, moved...)...).want(0, "done: 160 messages arrived", "journal is turned on")
	bridge.stop()
	move := c.background("move", "deleted", "--to", "cloud", "--provision")
	move.awaitOutput("0 of 20")
	_ = move.cmd.Process.Signal(os.Interrupt) // it may have given up on the bridge already
	move.wait().want(1, "The queues have moved")
	c.rabbit.Delete("deleted")
	bridge.restart()
	c.awaitRunning() // which has made the stand-in anew

	c.consume("consumed", 15, 0)
	c.mustRun("receive", "received", "--count", "20")
	c.consume("half", 10, 0)
	c.consume("redelivered", 20, 1)
	sendRabbitNumbers(c.rabbit, "redelivered", 21, 25)
	c.awaitDelivered(5, "redelivered")
	for _, queue := range []string{"purged", "half", "redelivered"} {
		noError(t, c.stream(queue).Purge(t.Context()))
	}
	config := c.stream("anew").CachedInfo().Config
	noError(t, c.js.DeleteStream(t.Context(), "anew"))
	_, err := c.js.CreateStream(t.Context(), config)
	noError(t, err)
	config = c.stream("capped").CachedInfo().Config
	config.MaxMsgs, config.Discard = 5, jetstream.DiscardOld
	_, err = c.js.UpdateStream(t.Context(), config)
	noError(t, err)

	c.wantVerdicts(map[string]string{
		"consumed":    `ok: "found":5,"consumed":15,"missing":0`,
		"received":    `ok: "consumed":20`,
		"purged":      `failed: "missing":20`,
		"half":        `failed: "consumed":10,"missing":10`,
		"redelivered": "failed: with no acknowledgment",
		"anew":        "failed: made anew",
		"capped":      `failed: "found":5,"consumed":0,"missing":15`,
		"deleted":     "failed: 20 of the 20 that waited on bare",
		"unrecorded":  "unproven: no journal",
	})
}

func TestVerifyTellsConsumedFromVanishedOnRabbitMQ(t *testing.T) {
	t.Parallel()
	for system, want := range map[string]map[string]string{
		"legacy": {
			"kept": `ok: "found":100`, "urgent": `ok: "found":50,"consumed":50`, "quorum": `ok: "found":60,"consumed":40`,
			"purged": `failed: "missing":100`, "anew": "failed: made anew", "capped": `failed: "missing":70`,
			"half": "unproven: left the home on legacy with no acknowledgment", // as it also looks when RabbitMQ has discarded a closed channel's counts
		},
		"bare": {
			"kept": `ok: "found":100`, "urgent": "unproven: management_url", "quorum": "unproven: management_url",
			"purged": "unproven: management_url", "anew": "unproven: management_url", "capped": "unproven: management_url",
			"half": "unproven: management_url",
		},
	} {
		t.Run(system, func(t *testing.T) {
			t.Parallel()
			arguments := map[string]amqp.Table{
				"kept": nil, "purged": nil, "half": nil, "anew": nil, "capped": {"x-max-length": 30},
				"urgent": {"x-max-priority": 9}, "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 1},
			}
			var queues string
			for queue := range arguments {
				queues += fmt.Sprintf("\n  %s: {home: %s, foreign_in: [cloud], journal: true, mapping: odd}", queue, system)
			}
			c := newCutover(t, queues+"\nmappings:\n  odd: [{set: priority, value: 9, when: 'headers.parity == \"1\"'}]\n")
			for queue, args := range arguments {
				c.rabbit.Declare(queue, args)
			}
			c.start()
			c.awaitRunning()
			for queue := range arguments {
				for i := range 100 {
					m := &nats.Msg{Subject: queue, Data: []byte(strconv.Itoa(i)), Header: nats.Header{"parity": {strconv.Itoa(i % 2)}}}
					_, err := c.js.PublishMsg(t.Context(), m)
					noError(t, err)
				}
				c.awaitDelivered(100, queue)
			}
			consumer := c.rabbit.Channel() // stays open, since RabbitMQ may lose a closing channel's acknowledgments or its counts
			for i := range 50 {
				d, _, err := consumer.Get("urgent", false)
				noError(t, err)
				if want := strconv.Itoa(2*i + 1); string(d.Body) != want {
					t.Fatalf("the consumer took %q, want %s", d.Body, want)
				}
				noError(t, d.Ack(false))
			}
			countedApp{t, consumer, "quorum"}.take(40)
			countedApp{t, consumer, "half"}.take(40)
			for _, queue := range []string{"purged", "half"} {
				_, err := consumer.QueuePurge(queue, false)
				noError(t, err)
			}
			// Counts that RabbitMQ has yet to collect would go to the new queue, which would then look purged.
			testbroker.Eventually(t, func() error {
				var q struct {
					Stats struct{ Publish int } `json:"message_stats"`
				}
				c.rabbit.API("GET", "queues/{vhost}/anew", "", &q)
				if system == "legacy" && q.Stats.Publish < 100 {
					return fmt.Errorf("RabbitMQ has counted %d", q.Stats.Publish)
				}
				return nil
			})
			c.rabbit.Delete("anew")
			c.rabbit.Declare("anew", nil)
			c.wantVerdicts(want)
			if left := c.rabbit.Inspect("quorum").Messages; left != 60 {
				t.Errorf("looking left %d of 60 in the quorum queue", left)
			}
		})
	}
}

// countedApp keeps its channel open, since RabbitMQ may discard the last counts of one that closes.
type countedApp struct {
	t     *testing.T
	ch    *amqp.Channel
	queue string
}

func newCountedApp(t *testing.T, v *testbroker.VHost, queue string) countedApp {
	t.Helper()
	ch := v.Channel()
	noError(t, ch.Confirm(false))
	return countedApp{t, ch, queue}
}

func (a countedApp) send(first, last int) {
	a.t.Helper()
	var confirmations []*amqp.DeferredConfirmation
	for _, n := range numbersFrom(first, last) {
		c, err := a.ch.PublishWithDeferredConfirm("", a.queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(n))})
		noError(a.t, err)
		confirmations = append(confirmations, c)
	}
	for _, c := range confirmations {
		if !c.Wait() {
			a.t.Fatal("RabbitMQ refused a message")
		}
	}
}

func (a countedApp) take(n int) {
	a.t.Helper()
	for i := range n {
		d, found, err := a.ch.Get(a.queue, false)
		if !found {
			a.t.Fatalf("only %d of %d messages were there: %v", i, n, err)
		}
		noError(a.t, d.Ack(false))
	}
	_, err := a.ch.QueueDeclarePassive(a.queue, true, false, false, false, nil) // answered after the last ack
	noError(a.t, err)
}

func TestThereAndBackWithConsumersIsProved(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: legacy}\n")
	c.rabbit.Declare("orders", nil)
	app := newCountedApp(t, c.rabbit, "orders")
	app.send(1, 300)
	app.take(50)
	bridge := c.start()
	c.mustRun("move", "orders", "--to", "cloud", "--provision").want(0, "done: 250 messages")
	c.consume("orders", 100, 0)
	c.wantVerdicts(map[string]string{"orders": `ok: "found":150,"consumed":100`})

	bridge.kill()
	bridge.restart()
	c.mustRun("move", "orders", "--to", "legacy", "--wait").want(0, "done: 150 messages")
	app.send(301, 310)
	app.take(100)
	consumer := c.rabbit.Channel()
	noError(t, consumer.Qos(5, 0, false))
	_, err := consumer.Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	c.wantVerdicts(map[string]string{"orders": `ok: "found":60,"consumed":90`})
	noError(t, consumer.Close())

	// What the consumer acknowledged in the first round must not hide a loss in the second.
	c.mustRun("move", "orders", "--to", "cloud", "--wait").want(0, "done: 60 messages")
	c.consume("orders", 10, 0)
	noError(t, c.stream("orders").Purge(t.Context(), jetstream.WithPurgeKeep(20)))
	c.wantVerdicts(map[string]string{"orders": `failed: "missing":30`})
}

func TestMoveRefusesToDestroyMessages(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  short: {home: cloud}
  planned: {home: cloud, addresses: {bare: {arguments: {x-max-length: 50}}}}
  brief: {home: cloud}
  discarding: {home: bare}
  fragile: {home: bare}
  limited: {home: bare}
`)
	c.rabbit.Declare("short", amqp.Table{"x-max-length": 50})
	c.rabbit.Declare("brief", amqp.Table{"x-message-ttl": 2000})
	c.rabbit.Declare("discarding", nil)
	c.rabbit.Declare("limited", amqp.Table{"x-queue-type": "quorum", "x-message-ttl": 60_000, "x-max-length": 9, "x-delivery-limit": 3})
	consumer := c.rabbit.Channel()
	_, err := consumer.QueueDeclare("fragile", true, true, false, false, nil)
	noError(t, err)
	c.mustRun("move", "fragile", "limited", "--to", "cloud", "--provision", "--dry-run", "--accept-changes").
		want(0, "is auto-delete", "time limit of 1m0s", "length limit of 9", "delivery limit of 3", "its policies cannot be read")
	_, err = consumer.Consume("fragile", "", false, false, false, false, nil)
	noError(t, err)
	c.mustRun("provision")
	for _, queue := range []string{"short", "planned", "brief"} {
		sendNATSNumbers(t, c.js, queue, 1, 200)
	}
	sendRabbitNumbers(c.rabbit, "discarding", 1, 200)
	_, err = c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "discarding", Retention: jetstream.WorkQueuePolicy, MaxMsgs: 50})
	noError(t, err)

	before := c.readFile("qbridge.yaml")
	for _, m := range []struct{ queue, to, why string }{
		{"short", "bare", "beyond 50, and would have to hold 200"},
		{"planned", "bare", "beyond 50, and would have to hold 200"},
		{"brief", "bare", "time limit of 2s"},
		{"discarding", "cloud", "beyond 50, and would have to hold 200"},
		{"fragile", "cloud", "would delete it with its messages"},
	} {
		c.run("move", m.queue, "--to", m.to, "--provision", "--force", "--wait").want(1, m.why, "Nothing was moved")
	}
	if c.readFile("qbridge.yaml") != before {
		t.Error("a refused move changed the file")
	}
}

func TestMoveCountsWhatVanishedOnTheWay(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  orders: {home: bare}\n")
	c.rabbit.Declare("orders", nil)
	sendRabbitNumbers(c.rabbit, "orders", 1, 100)
	c.mustRun("pause", "orders")
	c.start()
	move := c.background("move", "orders", "--to", "cloud", "--provision")
	move.awaitOutput("paused")
	c.rabbit.API("PUT", "policies/{vhost}/brief", `{"pattern": "^orders$", "definition": {"max-length": 40}}`, nil)
	testbroker.Eventually(t, func() error {
		if n := c.rabbit.Inspect("orders").Messages; n != 40 {
			return fmt.Errorf("the old home holds %d", n)
		}
		return nil
	})
	c.mustRun("resume", "orders")
	move.wait().want(1, "40 messages arrived", "60 messages vanished")
	c.wantVerdicts(map[string]string{"orders": "failed: 60 of the 100 that waited"})
}

func TestMoveWaitsForWhatNewerMessagesOvertake(t *testing.T) {
	t.Parallel()
	const backlog = 100
	c := newCutover(t, "\n  orders: {home: bare, window: 10}\n")
	c.rabbit.Declare("orders", amqp.Table{"x-max-priority": 9})
	sendRabbitNumbers(c.rabbit, "orders", 1, backlog)
	c.link.Delay(10 * time.Millisecond)
	bridge := c.start()
	move := c.background("move", "orders", "--to", "cloud", "--provision", "--accept-changes")
	move.awaitOutput(" of ")
	urgent := make([]amqp.Publishing, 3*backlog)
	for i := range urgent {
		urgent[i] = amqp.Publishing{Priority: 9, Body: []byte(strconv.Itoa(1000 + i))}
	}
	c.rabbit.Publish("orders", urgent...)
	bridge.kill()
	bridge.restart()
	move.wait().want(0, "done")
	waited := 0
	for _, n := range firstArrivals(storedNumbers(t, c.js, "orders", 0)) {
		if n <= backlog {
			waited++
		}
	}
	if waited != backlog {
		t.Errorf("move was done with %d of the %d that waited", waited, backlog)
	}
}
