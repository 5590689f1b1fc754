package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAHeaderThatFillsAFrameIsParkedWhole(t *testing.T) {
	t.Parallel()
	old, next, cloud := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	const config = `
systems:
  old: {kind: rabbitmq, url: %q}
  next: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: %s, foreign_in: [old]}`
	s := newSite(t, config, old.URL, next.URL, cloud.URL, "cloud")
	s.mustRun("provision")
	bridge := s.start()
	header := strings.Repeat("h", 130_900)
	old.Publish("orders", amqp.Publishing{Headers: amqp.Table{"big": header}, Body: []byte("1")}, amqp.Publishing{Body: []byte("2")})
	s.awaitSettled("orders", 1, 1)
	noError(t, s.haveDeadLetters(1))
	bridge.stop()

	s.configure(config, old.URL, next.URL, cloud.URL, "next")
	s.mustRun("provision")
	s.mustRun("dead", "replay", "--all")
	if d := next.Take("orders", 1)[0]; d.Headers["big"] != header || string(d.Body) != "1" {
		t.Errorf("the replay has the body %q and a header of %d bytes", d.Body, len(fmt.Sprint(d.Headers["big"])))
	}
	if left := old.Inspect("qbridge.dead").Messages; left != 0 {
		t.Errorf("%d parts are left in the dead-letter queue", left)
	}
}

func TestPipesParkAndFlowWhileTheDeadLetterQueuesNodeIsDown(t *testing.T) {
	t.Parallel()
	cluster, cloud := testbroker.StartRabbitCluster(t, testbroker.RabbitOptions{}), testbroker.StartNATS(t, "max_payload: 4096")
	first, second := cluster.Nodes[0], cluster.Nodes[1]
	_, js := cloud.Connect()
	s := newSite(t, `
systems:
  old: {kind: rabbitmq, url: [%q, %q, %q]}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [old], addresses: {old: {queue_type: quorum}}}`,
		cluster.URLs[0], cluster.URLs[1], cluster.URLs[2], cloud.URL)
	first.Declare("qbridge.dead", nil)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	sendOversized := func(n int) {
		second.Publish("orders", amqp.Publishing{MessageId: strconv.Itoa(n), DeliveryMode: amqp.Persistent, Body: make([]byte, 8192+n)})
	}
	sendOversized(1)
	s.awaitSettled("orders", 0, 1)
	before := s.deadLetters()

	first.Kill()
	cluster.Leader("orders")
	cluster.Leader("qbridge.connector")
	sendOversized(2)
	sendRabbitNumbers(second.VHost, "orders", 1, 1)
	wantNumbers(t, storedNumbers(t, js, "orders", 1), 1, 1)
	second.Publish("qbridge.connector", amqp.Publishing{Headers: amqp.Table{"Qbridge-Queue": "orders"}, Body: []byte("2")})
	wantNumbers(t, storedNumbers(t, js, "orders", 2), 1, 2)
	s.awaitRunning()

	during := jsonLines[deadLetter](s.run("dead", "list", "--json").want(1, "unreachable"))
	if len(during) == 0 || during[0].ID == before[0].ID {
		t.Fatalf("with the node down the letters are %v, and before they were %v", during, before)
	}
}
