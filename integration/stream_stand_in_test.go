package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// wantInStream demands that a RabbitMQ stream holds first to last, in order, and nothing else.
func wantInStream(t *testing.T, v *testbroker.VHost, stream string, first, last int) {
	t.Helper()
	ch := v.Channel()
	noError(t, ch.Qos(last-first+10, 0, false))
	deliveries, err := ch.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	noError(t, err)
	var got []int
	for d := range deliveries {
		if got = append(got, numberIn(t, d.Body)); got[len(got)-1] == last {
			break
		}
	}
	wantNumbers(t, got, first, last)
	noError(t, ch.Close())
}

func TestAStreamMovesThereAndBackAndThereAgain(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	legacy.Declare("log", amqp.Table{"x-queue-type": "stream"})
	sendRabbitNumbers(legacy, "log", 1, 300)
	const config = `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  log: {home: legacy, addresses: {legacy: {queue: log%s}}}
`
	s := newSite(t, config, legacy.URL, cloud.URL, "")
	forward := []string{"move", "log", "--to", "cloud", "--provision", "--wait", "--accept-changes"}
	s.run(forward...).want(1, "start: all", "Nothing was moved")
	s.configure(config, legacy.URL, cloud.URL, ", start: all")
	bridge := s.start()
	s.mustRun(forward...)
	wantNumbers(t, storedNumbers(t, js, "log", 300), 1, 300)

	sendRabbitNumbers(legacy, "log", 301, 2000)
	bridge.kill()
	sendRabbitNumbers(legacy, "log", 2001, 2100)
	s.run("verify", "log").want(1, "waiting on legacy")
	bridge.restart()
	wantNumbers(t, storedNumbers(t, js, "log", 2100), 1, 2100)
	testbroker.Eventually(t, func() error { return s.verifies("log") })

	name, err := js.StreamNameBySubject(t.Context(), "log")
	noError(t, err)
	consumer, err := js.CreateConsumer(t.Context(), name, jetstream.ConsumerConfig{Durable: "readers"})
	noError(t, err)
	for range 100 {
		m, err := consumer.Next()
		noError(t, err)
		noError(t, m.DoubleAck(t.Context()))
	}
	sendNATSNumbers(t, js, "log", 2101, 2110)
	s.mustRun("move", "log", "--to", "legacy", "--wait", "--accept-changes")
	sendRabbitNumbers(legacy, "log", 2111, 2120)
	wantInStream(t, legacy, "log", 1, 2120)
	s.mustRun("verify", "log")

	s.mustRun(forward...)
	wantNumbers(t, storedNumbers(t, js, "log", 2020), 101, 2120)
	s.mustRun("verify", "log")
}

func (s *site) verifies(queue string) error {
	if r := s.run("verify", queue); r.code != 0 {
		return fmt.Errorf("verify says %s%s", r.stdout, r.stderr)
	}
	return nil
}

func TestAStreamMovesBetweenTwoRabbitMQs(t *testing.T) {
	t.Parallel()
	legacy, second := testbroker.NewVHost(t), testbroker.NewVHost(t)
	legacy.Declare("log", amqp.Table{"x-queue-type": "stream"})
	sendRabbitNumbers(legacy, "log", 1, 50)
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  second: {kind: rabbitmq, url: %q, management_url: %q}
queues:
  log: {home: legacy, addresses: {legacy: {start: all}, second: {start: all}}}
`, legacy.URL, legacy.ManagementURL, second.URL, second.ManagementURL)
	s.start()
	last := 50
	for i, to := range []string{"second", "legacy", "second"} {
		s.mustRun("move", "log", "--to", to, "--provision", "--wait")
		home := []*testbroker.VHost{second, legacy}[i%2]
		sendRabbitNumbers(home, "log", last+1, last+10)
		last += 10
		wantInStream(t, home, "log", 1, last)
	}
	s.mustRun("verify", "log")
}

func TestAStreamFromNewLeavesNoGapBehindItsConsumer(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	legacy.Declare("log", amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 200_000, "x-stream-max-segment-size-bytes": 50_000})
	sendRabbitNumbers(legacy, "log", 1, 20)
	old := legacy.Channel()
	noError(t, old.Qos(100, 0, false))
	_, err := old.Consume("log", "old-reader", false, false, false, false, nil)
	noError(t, err)
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  cloud: {kind: nats, url: %q}
queues:
  log: {home: legacy, addresses: {legacy: {start: new}}}
`, legacy.URL, legacy.ManagementURL, cloud.URL)
	s.start()
	move := []string{"move", "log", "--to", "cloud", "--provision", "--accept-changes"}
	testbroker.Eventually(t, func() error {
		if r := s.run(append(move, "--dry-run")...); !strings.Contains(r.stdout+r.stderr, "old-reader") {
			return fmt.Errorf("move does not see the consumer: %s%s", r.stdout, r.stderr)
		}
		return nil
	})
	moving := s.background(append(move, "--wait")...)
	moving.awaitLog("waiting for the consumers", 1)
	sendRabbitNumbers(legacy, "log", 21, 30)
	noError(t, old.Close())
	sendRabbitNumbers(legacy, "log", 31, 40)
	moving.wait().want(0, "start: new")
	wantNumbers(t, storedNumbers(t, js, "log", 20), 21, 40)
	s.mustRun("verify", "log").want(0, "start: new")

	s.mustRun("pause", "log")
	for n := 41; n <= 60; n++ {
		legacy.Publish("log", amqp.Publishing{Body: []byte(strconv.Itoa(n) + strings.Repeat(" ", 60_000))})
	}
	s.mustRun("resume", "log")
	testbroker.Eventually(t, func() error {
		if r := s.run("verify", "log"); r.code != 1 || !strings.Contains(r.stdout, "retention removed up to") || strings.Contains(r.stdout, "waiting on") {
			return fmt.Errorf("verify says %s%s", r.stdout, r.stderr)
		}
		return nil
	})
}

func TestAnotherInstanceGoesOnFromAStreamsOffset(t *testing.T) {
	t.Parallel()
	legacy, second, cloud := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	second.Declare("log", nil)
	for i, instance := range []string{"one", "two"} {
		s := newSite(t, `instance: %s
state: {system: cloud}
systems:
  legacy: {kind: rabbitmq, url: %q}
  second: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  log: {home: second, foreign_in: [legacy], addresses: {legacy: {start: new}}}
`, instance, legacy.URL, second.URL, cloud.URL)
		bridge := s.start()
		s.awaitState("log", "running", "")
		sendRabbitNumbers(legacy, "log", 20*i+1, 20*i+10)
		s.awaitSettled("log", 10*(i+1), 0)
		bridge.stop()
		sendRabbitNumbers(legacy, "log", 20*i+11, 20*i+20)
	}
	wantNumbers(t, takeRabbitNumbers(t, second, "log", 30), 1, 30)
}
