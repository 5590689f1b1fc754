package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestCheckTriesTheRightToPublishATopic(t *testing.T) {
	t.Parallel()
	v, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	const systems = `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
topics:
  events: {addresses: {legacy: amq.topic, cloud: "events.>"}}
`
	s := newSite(t, systems, v.URL, cloud.URL)
	s.mustRun("provision")
	s.run("check", "--connect").want(0, "ready to run")
	s.configure(systems, v.NewUser(".*", `^(qbridge\..*|amq\.default)$`, ".*"), cloud.URL)
	s.run("check", "--connect").want(1, "error: the topic of events")
}

func TestQueueRemoveCountsWhatAnotherConsumerHolds(t *testing.T) {
	t.Parallel()
	v, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newSite(t, "systems: {legacy: {kind: rabbitmq, url: %q}, cloud: {kind: nats, url: %q}}\n"+
		"queues: {orders: {home: cloud, foreign_in: [legacy]}}\n", v.URL, cloud.URL)
	s.mustRun("provision")
	v.Publish("orders", amqp.Publishing{Body: []byte("held")})
	held, err := v.Channel().Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	<-held
	s.start()
	s.awaitState("orders", "waiting", "consumer")
	s.run("queue", "remove", "orders").want(1, "Nothing was removed")
}

func TestPauseReturnsOnceEveryInstanceHasPaused(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedState+"queues:\n  orders: {home: far, foreign_in: [near]}\n  refunds: {home: far, foreign_in: [near]}\n")
	one, other := f.add(), f.add()
	awaitShares(t, 1, one, other)
	for _, queue := range []string{one.runs()[0], other.runs()[0]} {
		one.mustRun("pause", queue)
		for _, pipe := range other.pipes() {
			if pipe.Queue == queue && pipe.State != "paused" {
				t.Errorf("%s is %s on the other instance", queue, pipe.State)
			}
		}
	}
}

func TestDeadLettersOfTwoSystemsOnOneVirtualHost(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	s := newSite(t, `
systems:
  a: {kind: rabbitmq, url: %q}
  b: {kind: rabbitmq, url: %[1]q}
queues:
  orders: {home: b, foreign_in: [a], addresses: {b: accepted}, mapping: none}
mappings:
  none: [{reject: unwanted}]
`, v.URL)
	s.mustRun("provision")
	bridge := s.start()
	v.Publish("orders", amqp.Publishing{Body: []byte(strings.Repeat("é", 100_000))})
	s.awaitSettled("orders", 0, 1)
	bridge.stop()
	noError(t, s.haveDeadLetters(1))
	s.run("verify", "orders").want(1, "1 parked")

	if r := s.run("dead", "show", "--all").want(0, "éé\n(the body has 200000 bytes; --raw"); len(r.stdout) > 70_000 {
		t.Errorf("dead show printed %d bytes", len(r.stdout))
	}
	if r := s.mustRun("dead", "show", "--all", "--raw"); len(r.stdout) != 200_000 {
		t.Errorf("dead show --raw printed %d bytes", len(r.stdout))
	}
	if r := s.run("dead", "replay", "--queue", "order").want(2, `did you mean "orders"`); r.stdout != "" {
		t.Errorf("a replay of an unknown queue printed %q", r.stdout)
	}
	s.configure("systems: {a: {kind: rabbitmq, url: %q}}\n", "amqp://"+testbroker.FreeAddr(t))
	s.run("dead", "drop", "--queue", "orders").want(1, "dead letters on a")
	s.configure("systems: {a: {kind: rabbitmq, url: %q}}\n", v.URL)
	s.run("dead", "drop", "--queue", "orders").want(0, "dropped 1")
}
