package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestRabbitMQConnectorQueue(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar+"  private: {home: far}")
	r.mustRun("provision")
	r.start()
	r.awaitRunning()
	to := func(queue, body string) amqp.Publishing {
		return amqp.Publishing{Headers: amqp.Table{"Qbridge-Queue": queue}, Body: []byte(body)}
	}
	r.near.Publish("qbridge.connector", to("orders", "1"), to("nowhere", "x"), to("private", "y"), amqp.Publishing{}, to("orders", "2"))
	wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 2), 1, 2)
	testbroker.Eventually(t, func() error { return r.haveDeadLetters(3) })
	awaitRabbitDepth(t, r.far, "private", 0)
}

func TestRabbitMQDeadLetters(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, `
queues:
  orders: {home: far, foreign_in: [near], mapping: strict}
mappings:
  strict: [{reject: no tenant, when: 'label == ""'}]`)
	r.mustRun("provision")
	bridge := r.start()
	r.near.Publish("qbridge.dead", amqp.Publishing{Body: []byte("someone else's")})
	for _, body := range []string{"first", "second", "third"} {
		r.near.Publish("orders", amqp.Publishing{Body: []byte(body), Expiration: "3600000", Headers: amqp.Table{"n": int16(7)}})
	}
	r.awaitSettled("orders", 0, 3)
	bridge.stop()

	letters := r.deadLetters("--queue", "orders")
	if len(letters) != 3 || letters[0].System != "near" || !strings.Contains(letters[0].Reason, "no tenant") {
		t.Fatalf("the dead letters are %+v", letters)
	}
	r.mustRun("dead", "show", letters[1].ID).want(0, "second", "no tenant")
	r.mustRun("dead", "drop", letters[0].ID)
	r = twoRabbitsOn(t, r.near, r.far, ordersOnFar)
	r.mustRun("dead", "replay", letters[2].ID)
	r.start()
	if d := r.far.Take("orders", 1)[0]; string(d.Body) != "third" || d.Headers["n"] != int16(7) || d.Headers["Qbridge-Dead-Reason"] != nil {
		t.Errorf("replayed %q with the headers %v", d.Body, d.Headers)
	}

	left := r.near.Take("qbridge.dead", 2)
	if string(left[0].Body) != "someone else's" || string(left[1].Body) != "second" || left[1].Expiration != "" {
		t.Errorf("left %q, and %q with the expiration %q", left[0].Body, left[1].Body, left[1].Expiration)
	}
}

// The rights are those in docs/rabbitmq.md.
func TestRabbitMQLeastRights(t *testing.T) {
	t.Parallel()
	near, far := testbroker.NewVHost(t), testbroker.NewVHost(t)
	const write = `^amq\.default$`
	s := newSite(t, `
systems:
  near: {kind: rabbitmq, url: %q}
  far: {kind: rabbitmq, url: %q}
queues:
  orders: {home: far, foreign_in: [near], mapping: strict}
mappings:
  strict: [{reject: unwanted, when: 'label == "bad"'}]`,
		near.NewUser(`^(qbridge\..*|orders)$`, write, `^(qbridge\..*|orders)$`), far.NewUser(`^qbridge\.`, write, `^qbridge\.`))
	far.Declare("orders", nil)
	near.Declare("answers", nil)
	s.start()
	s.awaitRunning()
	s.mustRun("check", "--connect")

	near.Publish("orders", amqp.Publishing{Type: "bad"}, amqp.Publishing{Body: []byte("question"), ReplyTo: "answers", CorrelationId: "7"})
	request := far.Take("orders", 1)[0]
	far.Publish(request.ReplyTo, amqp.Publishing{Body: []byte("answer"), CorrelationId: request.CorrelationId})
	if d := near.Take("answers", 1)[0]; string(d.Body) != "answer" || d.CorrelationId != "7" {
		t.Errorf("the reply is %q, with the correlation id %q", d.Body, d.CorrelationId)
	}
	s.awaitSettled("orders", 1, 1)
	s.mustRun("dead", "drop", "--all")
	noError(t, s.haveDeadLetters(0))
}
