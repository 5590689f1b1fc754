package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// declarations are those that applications make at each start. The queue "scratch" is not durable.
var declarations = map[string]amqp.Table{
	"celery":   nil,
	"scratch":  nil,
	"urgent":   {"x-max-priority": uint8(9), "x-queue-mode": "lazy"},
	"payments": {"x-queue-type": "quorum"},
	"strict":   {"x-queue-type": "quorum", "x-delivery-limit": int32(5), "x-single-active-consumer": true},
	"guarded": {
		"x-message-ttl": int64(86_400_000), "x-max-length": int16(500), "x-max-length-bytes": int32(1 << 30), "x-overflow": "reject-publish",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "007",
	},
}

func declareAsApplications(t *testing.T, v *testbroker.VHost) {
	t.Helper()
	ch := v.Channel()
	for queue, arguments := range declarations {
		_, err := ch.QueueDeclare(queue, queue != "scratch", false, false, false, arguments)
		noError(t, err)
	}
}

// newRabbitPair has the systems legacy and fresh, and includes what discover writes.
func newRabbitPair(t *testing.T, managed bool, queues string) (s *site, legacy, fresh *testbroker.VHost) {
	t.Helper()
	legacy, fresh = testbroker.NewVHost(t), testbroker.NewVHost(t)
	system := func(v *testbroker.VHost) string {
		if managed {
			return fmt.Sprintf("{kind: rabbitmq, url: %q, management_url: %q}", v.URL, v.ManagementURL)
		}
		return fmt.Sprintf("{kind: rabbitmq, url: %q}", v.URL)
	}
	return newSite(t, "include: found*.yaml\nsystems:\n  legacy: %s\n  fresh: %s\nqueues:%s", system(legacy), system(fresh), queues), legacy, fresh
}

func TestApplicationsDeclareTheirQueuesOnASecondRabbitMQAsBefore(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		managed   bool
		foreignIn string
	}{
		"stand-ins first": {true, "fresh"}, "move alone": {true, ""}, "stand-ins first, from a file": {false, "fresh"}, "move alone, over AMQP": {false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, legacy, fresh := newRabbitPair(t, c.managed, "")
			declareAsApplications(t, legacy)
			legacy.Declare("007", nil)
			fresh.Declare("007", nil)
			queues := slices.Sorted(maps.Keys(declarations))
			args := []string{"discover", "legacy", "--collection", "t", "--foreign-in=" + c.foreignIn, "--match", "[a-z]*"}
			if !c.managed {
				s.writeFile("definitions.json", exportOf(t, legacy))
				args = append(args, "--file", "definitions.json")
			}
			s.writeFile("found.yaml", s.mustRun(args...).stdout)
			s.start()
			if c.foreignIn != "" {
				s.awaitRunning()
				declareAsApplications(t, fresh)
			}
			for _, queue := range queues {
				sendRabbitNumbers(legacy, queue, 1, 5)
			}
			s.mustRun("move", "--collection", "t", "--to", "fresh", "--provision")
			for _, queue := range queues {
				wantNumbers(t, takeRabbitNumbers(t, fresh, queue, 5), 1, 5)
			}
			declareAsApplications(t, fresh)
		})
	}
}

// exportOf returns a virtual host's definitions.
func exportOf(t *testing.T, v *testbroker.VHost) string {
	t.Helper()
	var export json.RawMessage
	v.API(http.MethodGet, "definitions/{vhost}", "", &export)
	return string(export)
}

func TestAStreamStaysOneOnASecondRabbitMQ(t *testing.T) {
	t.Parallel()
	s, legacy, fresh := newRabbitPair(t, true, "")
	arguments := amqp.Table{"x-queue-type": "stream", "x-max-age": "7D"}
	legacy.Declare("history", arguments)
	sendRabbitNumbers(legacy, "history", 1, 5)
	s.writeFile("found.yaml", s.mustRun("discover", "legacy", "--collection", "t").stdout)
	s.start()
	s.mustRun("move", "t/history", "--to", "fresh", "--provision").want(0, "done: 5 messages")
	fresh.Declare("history", arguments)
	ch := fresh.Channel()
	noError(t, ch.Qos(10, 0, false))
	deliveries, err := ch.Consume("history", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	noError(t, err)
	var got []int
	for len(got) < 5 {
		select {
		case d := <-deliveries:
			got = append(got, numberIn(t, d.Body))
		case <-time.After(testbroker.Patience):
			t.Fatalf("only %v arrived", got)
		}
	}
	wantNumbers(t, got, 1, 5)
}

func TestMoveSaysWhatASecondRabbitMQLacks(t *testing.T) {
	t.Parallel()
	s, legacy, fresh := newRabbitPair(t, true, `
  t/celery: {home: legacy, foreign_in: [fresh], addresses: {legacy: celery}}
  payments: {home: legacy, foreign_in: [fresh]}
  capped: {home: legacy}
  guarded: {home: legacy}
`)
	const policy = `{"pattern": "^capped$", "definition": {"max-length": 500, "overflow": "reject-publish"}}`
	legacy.API(http.MethodPut, "policies/{vhost}/cap", policy, nil)
	declareAsApplications(t, legacy)
	legacy.Declare("capped", nil)
	legacy.Declare("007", nil)
	s.mustRun("provision")
	before := s.readFile("qbridge.yaml")
	for queue, change := range map[string]string{
		"t/celery": `its name will be "t.celery", and its applications know it as "celery"`,
		"payments": "the type will be classic, not quorum",
		"capped":   `lacks the policy "cap", which sets {"max-length":500,"overflow":"reject-publish"}`,
		"guarded":  "its dead letters will be discarded",
	} {
		s.run("move", queue, "--to", "fresh", "--provision").want(1, change, "--accept-changes", "Nothing was moved")
	}
	if s.readFile("qbridge.yaml") != before {
		t.Error("a refused move changed the file")
	}
	s.mustRun("move", "*", "--to", "fresh", "--provision", "--dry-run", "--accept-changes", "--json").want(0, `"changes":["its name`)

	fresh.Declare("guarded", declarations["guarded"])
	s.mustRun("move", "guarded", "--to", "fresh", "--dry-run", "--accept-changes").want(0, "what its limits push out is discarded")

	fresh.API(http.MethodPut, "policies/{vhost}/another-name", policy, nil)
	fresh.Declare("007", nil)
	s.mustRun("move", "capped", "guarded", "--to", "fresh", "--provision", "--dry-run")
}

func TestMoveNamesAnotherDefaultQueueType(t *testing.T) {
	t.Parallel()
	s, legacy, fresh := newRabbitPair(t, true, "\n  orders: {home: legacy}\n")
	if strings.HasPrefix(legacy.Version(), "3.10.") {
		t.Skip("needs RabbitMQ 3.11, where a virtual host has a default queue type")
	}
	legacy.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	legacy.Declare("orders", nil)
	s.run("move", "orders", "--to", "fresh", "--provision").want(1, "default queue type is classic, not quorum")
	fresh.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	s.start()
	s.mustRun("move", "orders", "--to", "fresh", "--provision")
	fresh.Declare("orders", nil)
}

func TestLimitsFollowAQueueToNATS(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  direct: {home: legacy}
  listed: {home: legacy, foreign_in: [cloud]}
  governed: {home: legacy, addresses: {cloud: by.policy}}
`)
	limits := amqp.Table{"x-message-ttl": 90_000_000, "x-max-length": 500}
	c.rabbit.Declare("direct", limits)
	c.rabbit.Declare("listed", limits)
	c.rabbit.API(http.MethodPut, "policies/{vhost}/cap", `{"pattern": "^governed$", "definition": {"max-length": 500, "message-ttl": 90000000}}`, nil)
	c.rabbit.Declare("governed", nil)
	c.start()
	c.awaitRunning()
	for _, queue := range []string{"direct", "listed", "governed"} {
		sendRabbitNumbers(c.rabbit, queue, 1, 400)
	}
	c.mustRun("move", "*", "--to", "cloud", "--provision").want(0, "it will refuse new messages, rather than discard its oldest", "done: 1200 messages")
	for _, name := range []string{"direct", "listed", "by_policy"} {
		if info := c.stream(name).CachedInfo(); info.Config.MaxAge != 25*time.Hour || info.Config.MaxMsgs != 500 || info.State.Msgs != 400 {
			t.Errorf("%s has max_age %v and max_msgs %d, and holds %d", name, info.Config.MaxAge, info.Config.MaxMsgs, info.State.Msgs)
		}
	}

	c.mustRun("move", "direct", "--to", "legacy")
	if age := c.stream("direct").CachedInfo().Config.MaxAge; age != 0 {
		t.Errorf("the stand-in's messages expire after %v without the bridge", age)
	}
	wantNumbers(t, takeRabbitNumbers(t, c.rabbit, "direct", 400), 1, 400)
}

func TestMoveSaysWhatNATSWillNotDo(t *testing.T) {
	t.Parallel()
	c := newCutover(t, "\n  payments: {home: legacy}\n  urgent: {home: legacy}\n  strict: {home: legacy}\n  guarded: {home: legacy}\n  celery: {home: legacy}\n")
	declareAsApplications(t, c.rabbit)
	c.rabbit.Declare("celery.retry", delayInto("celery"))
	plan := func(args ...string) []string {
		return append([]string{"move", "--to", "cloud", "--provision", "--dry-run"}, args...)
	}
	for queue, changes := range map[string][]string{
		"urgent":  {"change: its priorities (up to 9)"},
		"strict":  {"change: it will have no single active consumer", "change: it will have no delivery limit of 5"},
		"celery":  {`change: its retry chain, through ["celery.retry"]`},
		"guarded": {"change: what its consumers reject", "change: messages will no longer expire after 24h"},
	} {
		c.run(plan(queue)...).want(1, append(changes, "--accept-changes")...)
	}
	c.mustRun(plan("payments")...)
	if diff := c.mustRun(plan("*", "--accept-changes")...).want(0, "max_messages: 500").stdout; strings.Contains(diff, "max_age") {
		t.Errorf("what would have been dead-lettered is to be deleted:\n%s", diff)
	}
}

func TestRestartsPushNothingOutOfAStandInThatIsJustFull(t *testing.T) {
	t.Parallel()
	s, legacy, fresh := newRabbitPair(t, true, "")
	kinds := []string{"classic", "quorum"}
	for _, kind := range kinds {
		legacy.Declare(kind, amqp.Table{"x-queue-type": kind, "x-max-length": 50, "x-message-ttl": 3_600_000})
	}
	s.writeFile("found.yaml", s.mustRun("discover", "legacy", "--foreign-in", "fresh").stdout)
	// The homes refuse everything, so that the bridge holds messages whenever it stops.
	for _, kind := range kinds {
		legacy.Delete(kind)
		legacy.Declare(kind, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	}
	s.mustRun("provision")
	for _, kind := range kinds {
		sendRabbitNumbers(fresh, kind, 1, 50)
	}
	bridge := s.start()
	for life := range 4 {
		for _, kind := range kinds {
			s.awaitPipe(kind, func(p pipeStatus) bool { return p.State == "waiting" && p.InFlight > 0 })
		}
		if life%2 == 0 {
			bridge.kill()
		}
		bridge.restart()
	}
	bridge.stop()
	for _, kind := range kinds {
		legacy.Delete(kind)
		legacy.Declare(kind, nil)
	}
	bridge.restart()
	for _, kind := range kinds {
		wantNumbers(t, takeRabbitNumbers(t, legacy, kind, 50), 1, 50)
	}
}

func TestDiscoveredExchangesRouteAlikeOnEachSystem(t *testing.T) {
	t.Parallel()
	legacy, fresh, server := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	s := newSite(t, `
include: found*.yaml
systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %[2]q}
  fresh: {kind: rabbitmq, url: %[3]q, management_url: %[2]q}
  cloud: {kind: nats, url: %[4]q}
`, legacy.URL, legacy.ManagementURL, fresh.URL, server.URL)
	ch := legacy.Channel()
	declareExchanges := func(ch *amqp.Channel) {
		noError(t, ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
		noError(t, ch.ExchangeDeclare("sales", "direct", false, false, false, false, nil))
	}
	declareExchanges(ch)
	legacy.Declare("events.audit", nil)
	legacy.Declare("billing", nil)
	noError(t, ch.QueueBind("events.audit", "#", "events", false, nil))
	noError(t, ch.ExchangeBind("sales", "order.*", "events", false, nil))
	noError(t, ch.QueueBind("billing", "order.paid", "sales", false, nil))
	noError(t, ch.QueueBind("billing", "refund", "sales", false, nil))

	found := s.mustRun("discover", "legacy", "--foreign-in", "cloud,fresh").stdout
	s.writeFile("definitions.json", exportOf(t, legacy))
	if fromFile := s.mustRun("discover", "legacy", "--foreign-in", "cloud,fresh", "--file", "definitions.json").stdout; fromFile != found {
		t.Errorf("from the broker:\n%s\nfrom its definitions:\n%s", found, fromFile)
	}
	s.writeFile("found.yaml", found)
	s.mustRun("provision")
	declareExchanges(fresh.Channel())
	s.mustRun("check", "--connect").want(0, " 0 warnings")
	s.start()
	var sent int
	for _, key := range []string{"refund", "order.paid"} {
		for _, v := range []*testbroker.VHost{legacy, fresh} {
			sent++
			v.PublishTo("events", key, amqp.Publishing{Body: fmt.Append(nil, sent)})
		}
		sent++
		sendNATSNumbers(t, js, "exchange.events."+key, sent, sent)
	}
	for queue, first := range map[string]int{"events.audit": 1, "billing": 4} {
		wantNumbers(t, slices.Sorted(slices.Values(takeRabbitNumbers(t, legacy, queue, sent-first+1))), first, sent)
	}
}
