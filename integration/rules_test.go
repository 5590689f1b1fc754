package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
)

func TestRulesRunOnTheWay(t *testing.T) {
	r := newRoundTrip(t, `
  out: {home: cloud, foreign_in: [legacy], mapping: orders}
mappings:
  orders:
    - {copy: headers.tenant, to: label}
    - {move: headers.x-ref, to: correlation_id}
    - {set: headers.region, value: eu, when: 'source == "legacy"'}
    - {default: priority, value: 4}
    - {drop: "headers.debug-*"}
    - {set: headers.key, expr: 'lower(label) + "-" + id'}
`)
	r.begin()
	sent := persistentWith(amqp.Table{"tenant": "ACME", "x-ref": int32(12), "debug-sql": "1"})
	sent.MessageId = "7"
	wantPlainHeaders(t, r.out(sent), map[string]string{
		"Label": "ACME", "Correlation-Id": "12", "x-ref": "", "region": "eu", "Priority": "4", "debug-sql": "", "key": "acme-7",
	})
}

func TestGoodUnconvertibleGood(t *testing.T) {
	r := newRoundTrip(t, `
  out: {home: cloud, foreign_in: [legacy], mapping: levels}
mappings:
  levels:
    - {move: headers.tenant, to: label}
    - {copy: headers.level, to: priority}
`)
	r.mustRun("provision")
	for i, level := range []string{"1", "high", "3"} {
		r.rabbit.Publish("out", amqp.Publishing{
			DeliveryMode: amqp.Persistent, Headers: amqp.Table{"level": level, "tenant": "acme", "n": int16(5)}, Body: []byte(strconv.Itoa(i + 1)),
		})
	}
	bridge := r.start()
	r.awaitSettled("out", 2, 1)
	dead := r.deadLetters()
	if len(dead) != 1 || dead[0].System != "legacy" || !strings.Contains(dead[0].Reason, `qbridge.yaml:9: copy headers.level: "high"`) {
		t.Fatalf("dead letters: %+v", dead)
	}

	// The mended rules find the original, not what the first rule made of it.
	r.writeFile("qbridge.yaml", strings.NewReplacer("to: priority", `to: priority, table: {high: 9}`, "to: label", "to: app").Replace(r.readFile("qbridge.yaml")))
	bridge.restart()
	r.mustRun("dead", "replay", "--all")
	if got := storedNumbers(t, r.js, "out", 3); !slices.Equal(got, []int{1, 3, 2}) {
		t.Fatalf("arrivals: %v", got)
	}
	wantPlainHeaders(t, &nats.Msg{Header: storedOn(t, r.js, "out", 3)[2].Header}, map[string]string{"Priority": "9", "App-Id": "acme", "Label": "", "n": "5"})
	if dead := r.deadLetters(); len(dead) != 0 {
		t.Errorf("still parked: %+v", dead)
	}
}

func TestEveryTenthRoutingKeyHasNoBinding(t *testing.T) {
	r := newRoundTrip(t, `
  orders:
    home: legacy
    foreign_in: [cloud]
    addresses: {legacy: {exchange: amq.topic, routing_key: "order.*"}, cloud: "in.*"}
    mapping: keys
mappings:
  keys: [{set: rabbitmq.routing_key, expr: '"order." + upper(trimPrefix(nats.subject, "in."))'}]
`)
	r.rabbit.Declare("bound", nil)
	noError(t, r.rabbit.Channel().QueueBind("bound", "order.EU", "amq.topic", false, nil))
	r.begin()
	var routable, unroutable []int
	for _, n := range numbersFrom(1, 100) {
		subject := "in.eu"
		if n%10 == 0 {
			subject, unroutable = "in.mars", append(unroutable, n)
		} else {
			routable = append(routable, n)
		}
		r.publish(subject, &nats.Msg{Data: []byte(strconv.Itoa(n))})
	}
	r.awaitSettled("orders", 90, 10)
	if got := takeRabbitNumbers(t, r.rabbit, "bound", 90); !slices.Equal(got, routable) || r.rabbit.Inspect("bound").Messages != 0 {
		t.Errorf("arrivals: %v, and %d more", got, r.rabbit.Inspect("bound").Messages)
	}
	if got := storedNumbers(t, r.js, "qbridge.dead", 10); !slices.Equal(got, unroutable) {
		t.Errorf("parked: %v", got)
	}

	// A replay remembers the subject that each came with.
	noError(t, r.rabbit.Channel().QueueBind("bound", "order.MARS", "amq.topic", false, nil))
	r.mustRun("dead", "replay", "--queue", "orders")
	if got := takeRabbitNumbers(t, r.rabbit, "bound", 10); !slices.Equal(got, unroutable) {
		t.Errorf("replayed: %v", got)
	}
}

func TestRulesCannotRouteOutsideTheCatalog(t *testing.T) {
	r := newRoundTrip(t, `
  orders: {home: cloud, foreign_in: [legacy], addresses: {cloud: "orders.>"}, mapping: keys}
  fixed: {home: cloud, foreign_in: [legacy], mapping: keys}
  refunds: {home: legacy, foreign_in: [cloud], addresses: {legacy: {exchange: amq.topic, routing_key: "refund.*"}}, mapping: keys}
mappings:
  keys:
    - {copy: rabbitmq.routing_key, to: nats.subject}
    - {copy: headers.key, to: rabbitmq.routing_key}
`)
	// Both brokers would take every key.
	createStream(t, r.js, "ALL", "orders.>", "fixed", "payroll.>")
	channel := r.rabbit.Channel()
	r.rabbit.Declare("all", nil)
	noError(t, channel.QueueBind("all", "#", "amq.topic", false, nil))
	r.begin()

	noError(t, channel.QueueBind("orders", "", "amq.fanout", false, nil))
	for _, key := range []string{"payroll.raise", "orders", "orders.*", "orders.a b", "orders.eu.new"} {
		r.rabbit.PublishTo("amq.fanout", key, persistentWith(nil))
	}
	r.awaitSettled("orders", 1, 4)
	noError(t, channel.QueueBind("fixed", "payroll.raise", "amq.direct", false, nil))
	r.rabbit.PublishTo("amq.direct", "payroll.raise", persistentWith(nil))
	r.rabbit.Publish("fixed", persistentWith(nil))
	r.awaitSettled("fixed", 1, 1)
	if inside, outside := storedOn(t, r.js, "orders.>", 1), storedOn(t, r.js, "payroll.>", 0); inside[0].Subject != "orders.eu.new" || len(outside) > 0 {
		t.Errorf("stored on %s, and %d outside", inside[0].Subject, len(outside))
	}

	for _, key := range []string{"payroll.raise", "refund.eu.new", "refund.eu"} {
		r.publish("refunds", &nats.Msg{Header: nats.Header{"key": {key}}})
	}
	r.awaitSettled("refunds", 1, 2)
	if key := r.rabbit.Take("all", 1)[0].RoutingKey; key != "refund.eu" || r.rabbit.Inspect("all").Messages != 0 {
		t.Errorf("the first arrival has the key %s, and %d follow it", key, r.rabbit.Inspect("all").Messages)
	}
	if dead := r.deadLetters("--queue", "fixed"); len(dead) != 1 || !strings.Contains(dead[0].Reason, "payroll.raise") {
		t.Errorf("dead letters: %+v", dead)
	}
}

func TestExpiredMessagesAreParkedOrDropped(t *testing.T) {
	r := newRoundTrip(t, `
  parks: {home: legacy, foreign_in: [cloud]}
  drops: {home: legacy, foreign_in: [cloud], on_expiry: drop}
`)
	r.begin()
	for _, queue := range []string{"parks", "drops"} {
		r.publish(queue, &nats.Msg{Header: nats.Header{"Expires-At": {time.Now().Add(-time.Second).Format(time.RFC3339)}}, Data: []byte("1")})
		r.publish(queue, &nats.Msg{Data: []byte("2")})
		r.awaitPipe(queue, func(p pipeStatus) bool { return p.Expired == 1 && p.Delivered == 1 && p.InFlight == 0 })
		wantNumbers(t, takeRabbitNumbers(t, r.rabbit, queue, 1), 2, 2)
	}
	r.mustRun("dead", "replay", "--all")
	if dead := r.deadLetters(); len(dead) != 1 || dead[0].Queue != "parks" || !strings.Contains(dead[0].Reason, "expired") {
		t.Fatalf("dead letters: %+v", dead)
	}

	r.mustRun("dead", "replay", "--all", "--expired")
	if d := r.rabbit.Take("parks", 1)[0]; string(d.Body) != "1" || d.Expiration != "" {
		t.Errorf("replayed %q with the expiration %q", d.Body, d.Expiration)
	}
	if dead := r.deadLetters(); len(dead) != 0 {
		t.Errorf("still parked: %+v", dead)
	}
}

func TestMessageExpiresWhileItsDestinationIsFull(t *testing.T) {
	r := newRoundTrip(t, "\n  back: {home: legacy, foreign_in: [cloud]}")
	r.rabbit.Declare("back", amqp.Table{"x-max-length": int32(1), "x-overflow": "reject-publish"})
	sendRabbitNumbers(r.rabbit, "back", 1, 1)
	r.begin()
	r.publish("back", &nats.Msg{Header: nats.Header{"Expires-At": {time.Now().Add(time.Second).Format(time.RFC3339Nano)}}, Data: []byte("0")})
	r.publish("back", &nats.Msg{Data: []byte("2")})
	r.awaitPipe("back", func(p pipeStatus) bool { return p.Expired == 1 })
	wantNumbers(t, takeRabbitNumbers(t, r.rabbit, "back", 1), 1, 1)
	wantNumbers(t, takeRabbitNumbers(t, r.rabbit, "back", 1), 2, 2)
}

func TestLoopIsThrottledAndNamed(t *testing.T) {
	// Two bridges disagree about the home, as in the middle of a roll-out.
	r := newRoundTrip(t, "\n  orders: {home: cloud, foreign_in: [legacy]}\nname: one")
	r.begin()
	other := newSite(t, "%s", strings.NewReplacer("home: cloud, foreign_in: [legacy]", "home: legacy, foreign_in: [cloud]",
		"name: one", "name: two", "http: "+r.http+"\n", "").Replace(r.readFile("qbridge.yaml")))
	otherBridge := other.start()
	other.awaitRunning()

	sendRabbitNumbers(r.rabbit, "orders", 1, 1)
	if p := r.awaitState("orders", "waiting", "loop"); p.Delivered != 8 || p.Parked != 0 {
		t.Errorf("after 16 crossings: %+v", p)
	}
	r.run("status").want(0, "orders", "loop")
	otherBridge.stop()
	if dead := r.deadLetters(); len(dead) != 0 {
		t.Errorf("parked: %+v", dead)
	}
}

func TestLoopHealsAndSlowCrossingsAreNone(t *testing.T) {
	r := startRoundTrip(t, "")
	crossed := func(times int, since time.Duration) amqp.Publishing {
		return persistentWith(amqp.Table{"Qbridge-Hops": fmt.Sprintf("%d; since=%d", times, time.Now().Add(-since).Unix())})
	}
	if hops := r.out(crossed(500, 24*time.Hour)).Header.Get("Qbridge-Hops"); !strings.HasPrefix(hops, "1;") {
		t.Errorf("after a day, Qbridge-Hops is %q", hops)
	}
	// This one is held for what remains of its minute, and then goes on.
	start := time.Now()
	r.out(crossed(16, 57*time.Second))
	if held := time.Since(start); held < time.Second {
		t.Errorf("it was held for only %v", held)
	}
	r.awaitRunning()
}
