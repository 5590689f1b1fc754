package integration

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAtMostOnceRepeatsNothingAcrossKills(t *testing.T) {
	const total, kills = 6000, 5
	r := newRoundTrip(t, `
  out: {home: cloud, foreign_in: [legacy], delivery: at-most-once, window: 200}
  back: {home: legacy, foreign_in: [cloud], delivery: at-most-once, window: 200}
`)
	r.mustRun("provision")
	sendRabbitNumbers(r.rabbit, "out", 1, total)
	sendNATSNumbers(t, r.js, "back", 1, total)
	for range kills {
		bridge := r.background("run")
		before := r.rabbit.Inspect("back").Messages
		bridge.await(func() error {
			if now := r.rabbit.Inspect("back").Messages; now < min(before+200, total/2) {
				return fmt.Errorf("%d have arrived", now)
			}
			return nil
		})
		bridge.kill()
	}
	r.start()
	sendRabbitNumbers(r.rabbit, "out", total+1, total+1)
	sendNATSNumbers(t, r.js, "back", total+1, total+1)
	var out, back []int
	testbroker.Eventually(t, func() error {
		back = append(back, takeRabbitNumbers(t, r.rabbit, "back", r.rabbit.Inspect("back").Messages)...)
		if r.rabbit.Inspect("out").Messages == 0 {
			out = storedNumbers(t, r.js, "out", 0)
		}
		if !slices.Contains(out, total+1) || !slices.Contains(back, total+1) {
			return fmt.Errorf("%d and %d have arrived, without the last", len(out), len(back))
		}
		return nil
	})
	for queue, got := range map[string][]int{"out": out, "back": back} {
		if repeats := len(got) - len(firstArrivals(got)); repeats > 0 || len(got) <= total-kills*200 {
			t.Errorf("%s: %d arrived, %d of them twice", queue, len(got), repeats)
		}
	}
}

func TestRepliesPassThoseForASystemThatIsDown(t *testing.T) {
	t.Parallel()
	const requests = 50
	healthy, sick, responders, cloud := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	proxy := testbroker.NewProxy(t, sick.Addr)
	_, js := cloud.Connect()
	s := newSite(t, `systems:
  healthy: {kind: rabbitmq, url: %q}
  sick: {kind: rabbitmq, url: %q}
  responders: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  rabbit: {home: responders, foreign_in: [healthy, sick]}
  nats: {home: cloud, foreign_in: [healthy, sick]}
`, healthy.URL, proxy.URL(sick.URL), responders.URL, cloud.URL)
	s.mustRun("provision")
	bridge := s.start()
	for _, callers := range []*testbroker.VHost{sick, healthy} {
		for _, queue := range []string{"rabbit", "nats"} {
			callers.Declare("answers."+queue, nil)
			for n := 1; n <= requests; n++ {
				callers.Publish(queue, amqp.Publishing{ReplyTo: "answers." + queue, Body: []byte(strconv.Itoa(n))})
			}
		}

	}
	onRabbit, onNATS := responders.Take("rabbit", 2*requests), storedOn(t, js, "nats", 2*requests)

	proxy.Down()
	for _, d := range onRabbit {
		responders.Publish(d.ReplyTo, amqp.Publishing{CorrelationId: d.CorrelationId, DeliveryMode: amqp.Persistent, Body: d.Body})
	}
	for _, m := range onNATS {
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: m.Header.Get("Reply-To"), Data: m.Data})
		noError(t, err)
	}
	wantAnswers := func(callers *testbroker.VHost) {
		for _, queue := range []string{"answers.rabbit", "answers.nats"} {
			wantNumbers(t, takeRabbitNumbers(t, callers, queue, requests), 1, requests)
		}
	}
	wantAnswers(healthy)
	bridge.stop()
	bridge.restart()
	proxy.Up()
	wantAnswers(sick)
	if repeats := healthy.Inspect("answers.rabbit").Messages + healthy.Inspect("answers.nats").Messages; repeats > 0 {
		t.Errorf("%d replies came twice", repeats)
	}
	noError(t, s.haveDeadLetters(0))
}
