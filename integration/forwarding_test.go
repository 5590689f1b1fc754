package integration

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const forwardingPrefix = "qbridge.return."

func queuesOn(v *testbroker.VHost, prefix string) (names []string) {
	var queues []struct{ Name string }
	v.API(http.MethodGet, "queues/{vhost}?disable_stats=true", "", &queues)
	for _, q := range queues {
		if strings.HasPrefix(q.Name, prefix) {
			names = append(names, q.Name)
		}
	}
	return names
}

func repliesQueueOn(v *testbroker.VHost) string { return queuesOn(v, "qbridge.replies.")[0] }

func claimingToComeFrom(queue, correlation string) amqp.Publishing {
	return amqp.Publishing{CorrelationId: correlation, Headers: amqp.Table{"x-death": []any{amqp.Table{"queue": queue, "reason": "expired"}}}}
}

// rpcPair has callers on fresh, and responders on legacy that read the queue "work".
type rpcPair struct {
	*site
	legacy, fresh *testbroker.VHost
	bridge        *process
}

func startRPCPair(t *testing.T, settings string) rpcPair {
	t.Helper()
	s, legacy, fresh := newRabbitPair(t, true, "\n  work: {home: legacy, foreign_in: [fresh]"+settings+"}\n")
	legacy.Declare("work", nil)
	p := rpcPair{s, legacy, fresh, s.start()}
	s.awaitRunning()
	return p
}

// call returns the request as its responder sees it.
func (p rpcPair) call(request amqp.Publishing) amqp.Delivery {
	p.t.Helper()
	p.fresh.Publish("work", request)
	return p.legacy.Take("work", 1)[0]
}

func answerOn(v *testbroker.VHost, request amqp.Delivery, body string) {
	v.Publish(request.ReplyTo, amqp.Publishing{CorrelationId: request.CorrelationId, DeliveryMode: amqp.Persistent, Body: []byte(body)})
}

func wantAnswer(t *testing.T, v *testbroker.VHost, queue, correlation, body string) amqp.Delivery {
	t.Helper()
	got := v.Take(queue, 1)[0]
	if got.CorrelationId != correlation || string(got.Body) != body {
		t.Fatalf("%s got %q with the correlation id %q, want %q with %q", queue, got.Body, got.CorrelationId, body, correlation)
	}
	return got
}

func TestARabbitMQResponderSeesTheRequestsOwnIDs(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, "")
	p.fresh.Declare("ann", nil)
	p.fresh.Declare("bob", nil)
	var requests []amqp.Delivery
	for _, ids := range [][2]string{{"m1", "c1"}, {"", "c2"}, {"m3", ""}, {"", ""}, {"m1", "c1"}, {"\xff", "\xfe"}} {
		request := p.call(amqp.Publishing{MessageId: ids[0], CorrelationId: ids[1], ReplyTo: "ann"})
		if request.MessageId != ids[0] || request.CorrelationId != ids[1] {
			t.Errorf("sent %q, and the responder sees %q and %q", ids, request.MessageId, request.CorrelationId)
		}
		requests = append(requests, request)
	}
	bobs := p.call(amqp.Publishing{CorrelationId: "c9", ReplyTo: "bob"})
	if got := queuesOn(p.legacy, forwardingPrefix); len(got) != 2 {
		t.Errorf("two callers have the queues %q", got)
	}

	p.bridge.kill()
	for _, request := range requests {
		answerOn(p.legacy, request, "yes")
	}
	p.legacy.Publish(requests[0].ReplyTo, amqp.Publishing{CorrelationId: "c9", Expiration: "600000", Headers: amqp.Table{"own": "1"}})
	p.bridge.restart()
	for _, request := range requests {
		wantAnswer(t, p.fresh, "ann", request.CorrelationId, "yes")
	}
	if got := wantAnswer(t, p.fresh, "ann", "c9", ""); len(got.Headers) != 1 || got.Expiration == "" {
		t.Errorf("the reply has the headers %v and the expiration %q", got.Headers, got.Expiration)
	}
	answerOn(p.legacy, bobs, "for bob")
	wantAnswer(t, p.fresh, "bob", "c9", "for bob")

	for _, request := range requests[2:4] { // as a responder would that echoes the id
		p.legacy.Publish(request.ReplyTo, amqp.Publishing{CorrelationId: request.MessageId})
		wantAnswer(t, p.fresh, "ann", request.MessageId, "")
	}
	p.call(amqp.Publishing{CorrelationId: "c10", ReplyTo: "bob"})
	testbroker.Eventually(t, func() error {
		out := p.run("retire", "fresh", "--quiet-for", "0", "--dry-run", "--json").stdout
		if strings.Count(out, "with no reply yet") != 1 || !strings.Contains(out, "by 1 request with") || !strings.Contains(out, `"bob"`) {
			return fmt.Errorf("only bob waits for a reply, and retire says:\n%s", out)
		}
		return nil
	})
}

// A responder may pass a request on, or a move may bring it back.
func TestARequestThatCrossesBackHasItsOwnAddressAgain(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, "}\n  back: {home: fresh, foreign_in: [legacy], on_unroutable: park")
	p.fresh.Declare("back", nil)
	request := p.call(amqp.Publishing{MessageId: "m1", CorrelationId: "c1", ReplyTo: "ann"})
	p.legacy.Publish("back", amqp.Publishing{MessageId: "m2", CorrelationId: request.CorrelationId, ReplyTo: request.ReplyTo})
	if got := p.fresh.Take("back", 1)[0]; got.ReplyTo != "ann" || got.MessageId != "m2" || got.CorrelationId != "c1" {
		t.Errorf("it came back with the address %q and the ids %q and %q", got.ReplyTo, got.MessageId, got.CorrelationId)
	}
}

func TestQueuesDoNotGrowWithRequests(t *testing.T) {
	t.Parallel()
	const each = 100
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	conn, js := server.Connect()
	s := newSite(t, twoBrokers+"queues:\n  work: {home: legacy, foreign_in: [cloud]}\n", v.URL, v.ManagementURL, server.URL)
	v.Declare("work", nil)
	bridge := s.start()
	s.awaitRunning()
	answers, err := conn.SubscribeSync("_INBOX.>")
	noError(t, err)

	var inboxes, ids []string
	ask := func(inbox, id string) {
		inboxes, ids = append(inboxes, inbox), append(ids, id)
		_, err := js.PublishMsgAsync(&nats.Msg{Subject: "work", Data: []byte(inbox), Header: nats.Header{"Reply-To": {inbox}, "Correlation-Id": {id}}})
		noError(t, err)
	}
	for n := range each {
		ask(fmt.Sprint("_INBOX.test-connection.", n), fmt.Sprint("a", n))
		ask(fmt.Sprint("_INBOX.test-once-", n), fmt.Sprint("b", n))
	}
	for n := range 12 { // more than can keep the same id
		ask(fmt.Sprint("_INBOX.test-connection.again-", n), "a0")
	}
	requests := v.Take("work", len(ids))
	for i, request := range requests[:2*each+7] {
		if request.CorrelationId != ids[i] {
			t.Errorf("request %d has the correlation id %q, want %q", i, request.CorrelationId, ids[i])
		}
	}
	if got := queuesOn(v, forwardingPrefix); len(got) > 30 {
		t.Errorf("%d requests have made %d queues", len(ids), len(got))
	}

	bridge.restart()
	v.Publish(requests[0].ReplyTo, amqp.Publishing{CorrelationId: ids[2*each-1], Body: []byte("another caller's id")})
	channel := v.Channel()
	for _, request := range slices.Backward(requests) {
		noError(t, channel.PublishWithContext(t.Context(), "", request.ReplyTo, false, false, amqp.Publishing{CorrelationId: request.CorrelationId, Body: request.Body}))
	}
	for len(inboxes) > 0 {
		got, err := answers.NextMsg(testbroker.Patience)
		noError(t, err)
		if !strings.HasPrefix(got.Subject, "_INBOX.test-") {
			continue
		}
		i := slices.Index(inboxes, got.Subject)
		if i < 0 || string(got.Data) != got.Subject || got.Header.Get("Correlation-Id") != ids[i] {
			t.Fatalf("%s got %q with %v", got.Subject, got.Data, got.Header)
		}
		inboxes, ids = slices.Delete(inboxes, i, i+1), slices.Delete(ids, i, i+1)
	}
	testbroker.Eventually(t, func() error { return s.haveDeadLetters(1) })
}

func TestALoginThatCannotMakeForwardingQueuesUsesTokens(t *testing.T) {
	t.Parallel()
	legacy, fresh := testbroker.NewVHost(t), testbroker.NewVHost(t)
	s := newSite(t, "systems:\n  legacy: {kind: rabbitmq, url: %q}\n  fresh: {kind: rabbitmq, url: %q}\nqueues:\n  work: {home: legacy, foreign_in: [fresh], replies: mirror}\n",
		legacy.NewUser(`^qbridge\.(dead|connector|replies)`, ".*", ".*"), fresh.URL)
	legacy.Declare("work", nil)
	fresh.Declare("ann", nil)
	p := rpcPair{s, legacy, fresh, s.start()}
	s.awaitRunning()
	answerOn(legacy, p.call(amqp.Publishing{CorrelationId: "c1", ReplyTo: "ann"}), "yes")
	wantAnswer(t, fresh, "ann", "c1", "yes")
	p.bridge.awaitLog("get tokens in the place of their ids", 1)
}

func TestMirroredReplies(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, ", replies: mirror}\n  unmade: {home: legacy, foreign_in: [fresh], addresses: {legacy: home-to-be}, on_unroutable: park")
	p.legacy.Declare("taken", nil)
	for _, name := range []string{"ann", "taken", "home-to-be", "orders/created"} {
		p.fresh.Declare(name, nil)
		request := p.call(amqp.Publishing{MessageId: "m1", CorrelationId: "c1", ReplyTo: name})
		if (request.ReplyTo == name) != (name == "ann") || request.MessageId != "m1" {
			t.Errorf("for %s the responder sees the address %q and the id %q", name, request.ReplyTo, request.MessageId)
		}
		answerOn(p.legacy, request, "yes")
		wantAnswer(t, p.fresh, name, "c1", "yes")
	}

	p.bridge.restart()
	p.legacy.Publish("ann", amqp.Publishing{CorrelationId: "the next of a chain"})
	wantAnswer(t, p.fresh, "ann", "the next of a chain", "")
	if request := p.call(amqp.Publishing{ReplyTo: "ann"}); request.ReplyTo != "ann" {
		t.Errorf("after a restart the responder sees the address %q", request.ReplyTo)
	}
	if out := p.mustRun("discover", "legacy").stdout; strings.Contains(out, "ann") {
		t.Errorf("discover takes a mirror for an application's queue:\n%s", out)
	}

	p.legacy.Delete("taken")
	p.bridge.stop()
	p.legacy.Delete("work")
	p.configure("systems:\n  legacy: {kind: rabbitmq, url: %q, management_url: %q}\n", p.legacy.URL, p.legacy.ManagementURL)
	p.eventually("retire", "legacy", "--quiet-for", "0").want(0)
	if got := queuesOn(p.legacy, ""); len(got) > 0 {
		t.Errorf("retire has left %q", got)
	}
}

func TestTwoMirrorsDoNotPassAReplyBackAndForth(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, ", replies: mirror}\n  back: {home: fresh, foreign_in: [legacy], replies: mirror, on_unroutable: park")
	p.fresh.Declare("back", nil)
	p.call(amqp.Publishing{ReplyTo: "gone"})
	p.legacy.Publish("back", amqp.Publishing{ReplyTo: "gone"})
	answerOn(p.fresh, p.fresh.Take("back", 1)[0], "for nobody")
	testbroker.Eventually(t, func() error { return p.haveDeadLetters(1) })
}

// This plays Celery's part with plain messages. TestAppCelery has the real one.
func TestDiscoverCarriesCelerysCommands(t *testing.T) {
	t.Parallel()
	s, legacy, fresh := newRabbitPair(t, true, " {}")
	subscribe := func(v *testbroker.VHost, queue, exchange, kind, key string) {
		channel := v.Channel()
		noError(t, channel.ExchangeDeclare(exchange, kind, false, false, false, false, nil))
		_, err := channel.QueueDeclare(queue, true, true, false, false, nil)
		noError(t, err)
		noError(t, channel.QueueBind(queue, key, exchange, false, nil))
	}
	subscribe(legacy, "worker", "celery.pidbox", amqp.ExchangeFanout, "")
	s.writeFile("found.yaml", s.mustRun("discover", "legacy", "--foreign-in", "fresh").stdout)
	if again := s.mustRun("discover", "legacy", "--foreign-in", "fresh").stdout; strings.Contains(again, "pidbox") {
		t.Errorf("a second run wrote:\n%s", again)
	}
	s.start()
	s.awaitRunning()
	subscribe(fresh, "other-worker", "celery.pidbox", amqp.ExchangeFanout, "")
	subscribe(fresh, "client", "reply.celery.pidbox", amqp.ExchangeDirect, "7")
	fresh.PublishTo("celery.pidbox", "", amqp.Publishing{Body: []byte(`{"method": "revoke"}`)},
		amqp.Publishing{Body: []byte(`{"method": "ping", "reply_to": {"exchange": "reply.celery.pidbox", "routing_key": "7"}}`)})
	legacy.Take("worker", 2)
	legacy.PublishTo("reply.celery.pidbox", "7", amqp.Publishing{Body: []byte("pong")})
	wantAnswer(t, fresh, "client", "", "pong")
}

func TestAReplyAddressThatNamesAnExchange(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, "")
	channel := p.fresh.Channel()
	noError(t, channel.ExchangeDeclare("inner", amqp.ExchangeFanout, true, false, true, false, nil))
	p.fresh.Declare("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	for _, queue := range []string{"answers", "direct/literal", "full"} {
		if queue != "full" {
			p.fresh.Declare(queue, nil)
		}
		noError(t, channel.QueueBind(queue, "to/"+queue, "amq.direct", false, nil))
	}
	undeliverable := []string{"missing/key", "amq.direct/unbound", "amq.direct/to/full", "inner/key", "/qbridge.dead", "qbridge.keyed-to.work/key"}
	var requests []amqp.Delivery
	for _, replyTo := range undeliverable {
		requests = append(requests, p.call(amqp.Publishing{CorrelationId: "lost", ReplyTo: replyTo}),
			p.call(amqp.Publishing{CorrelationId: replyTo, ReplyTo: "amq.direct/to/answers"}))
	}
	p.bridge.stop() // so that the replies go in one batch
	for _, request := range requests {
		answerOn(p.legacy, request, "yes")
	}
	p.bridge.restart()
	for _, replyTo := range undeliverable {
		wantAnswer(t, p.fresh, "answers", replyTo, "yes")
	}
	for replyTo, queue := range map[string]string{"/answers": "answers", "direct/literal": "direct/literal"} {
		answerOn(p.legacy, p.call(amqp.Publishing{CorrelationId: "c1", ReplyTo: replyTo}), "last")
		wantAnswer(t, p.fresh, queue, "c1", "last")
	}
	testbroker.Eventually(t, func() error { return p.haveDeadLetters(len(undeliverable)) })

	p.call(amqp.Publishing{CorrelationId: "unanswered", ReplyTo: "amq.direct/waiting"})
	p.run("retire", "fresh", "--quiet-for", "0", "--dry-run").want(1, "amq.direct/waiting")
}

// RabbitMQ deletes a queue by the shorter of its own expiry and its policy's.
func TestAPolicysExpiryLosesNoLateReply(t *testing.T) {
	t.Parallel()
	p := startRPCPair(t, ", replies: mirror")
	p.fresh.Declare("ann", nil)
	p.fresh.Declare("orders/created", nil)
	mirrored := p.call(amqp.Publishing{CorrelationId: "c1", ReplyTo: "ann"})
	p.bridge.restart()
	forwarded := p.call(amqp.Publishing{CorrelationId: "c2", ReplyTo: "orders/created"})

	p.legacy.Declare("unused", amqp.Table{"x-queue-type": "quorum"})
	p.legacy.API(http.MethodPut, "policies/{vhost}/tidy", `{"pattern": "^(ann|unused|qbridge.return)", "apply-to": "queues", "definition": {"expires": 25000}}`, nil)
	for _, queue := range []string{"ann", forwarded.ReplyTo, "unused"} { // a new policy counts from a quorum queue's next use
		testbroker.Eventually(t, func() error {
			var q struct{ Policy string }
			if p.legacy.API(http.MethodGet, "queues/{vhost}/"+queue, "", &q); q.Policy == "" {
				return fmt.Errorf("%s has no policy", queue)
			}
			return nil
		})
		_, _, err := p.legacy.Channel().Get(queue, false)
		noError(t, err)
	}
	testbroker.Eventually(t, func() error {
		if len(queuesOn(p.legacy, "unused")) > 0 {
			return errors.New("no queue has expired yet")
		}
		return nil
	})
	if got := queuesOn(p.legacy, "ann"); len(got) == 0 || len(queuesOn(p.legacy, forwardingPrefix)) == 0 {
		t.Fatalf("only these queues are left: %q", queuesOn(p.legacy, ""))
	}
	answerOn(p.legacy, mirrored, "late")
	answerOn(p.legacy, forwarded, "later")
	wantAnswer(t, p.fresh, "ann", "c1", "late")
	wantAnswer(t, p.fresh, "orders/created", "c2", "later")
}
