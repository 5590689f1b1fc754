package rabbitmq

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// wantDiscovered checks how each queue's description begins, and that it has the fragments that follow a "|".
// A fragment that begins with "!" must be absent.
func wantDiscovered(t *testing.T, from string, found []connectors.Discovered, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, d := range found {
		notes := strings.Join(d.Notes, "; ")
		verdict := "listed"
		switch {
		case d.Skipped != "":
			verdict = "skipped: " + d.Skipped
		case d.NotConsumed != "":
			verdict = "left out: " + d.NotConsumed
		case strings.Contains(notes, "leave it where it is"):
			verdict = "unsure"
		}
		got[d.Name] += fmt.Sprintf("%s; type=%s; %s", verdict, d.Address.Text("queue_type"), notes)
	}
	for queue, description := range want {
		fragments := strings.Split(description, "|")
		ok := strings.HasPrefix(got[queue], fragments[0])
		for _, fragment := range fragments[1:] {
			text, absent := strings.CutPrefix(fragment, "!")
			ok = ok && strings.Contains(got[queue], text) != absent
		}
		if !ok {
			t.Errorf("from %s, %q is %q, want %q", from, queue, got[queue], description)
		}
	}
}

func deadLettering(exchange, key string, ttl int) amqp.Table {
	arguments := amqp.Table{"x-dead-letter-exchange": exchange}
	if key != "" {
		arguments["x-dead-letter-routing-key"] = key
	}
	if ttl > 0 {
		arguments["x-message-ttl"] = ttl
	}
	return arguments
}

func putPolicy(v *testbroker.VHost, collection, name, pattern string, priority int, definition string) {
	v.API(http.MethodPut, collection+"/{vhost}/"+name, fmt.Sprintf(`{"pattern": %q, "priority": %d, "apply-to": %q, "definition": %s}`,
		pattern, priority, map[string]string{"policies": "all", "operator-policies": "queues"}[collection], definition), nil)
}

func TestDiscoverWeighsAnEstate(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	ch := v.Channel()
	want := map[string]string{}
	// Each queue is bound, with the key "k", to the fanout exchanges that follow its arguments.
	queue := func(name, description string, arguments amqp.Table, exchanges ...string) {
		want[name] = description
		v.Declare(name, arguments)
		for _, exchange := range exchanges {
			must(t, ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil))
			must(t, ch.QueueBind(name, "k", exchange, false, nil))
		}
	}
	const delay, collects = "left out: it is a delay queue", "left out: it collects the dead letters of "

	queue("invoices", "listed|3600000 ms", deadLettering("x1", "", 3_600_000), "shop")
	queue("invoicesDLQ", collects+`"invoices"`, nil, "x1")

	queue("sms", "listed", nil)
	queue("sms-wait", delay, deadLettering("", "sms", 0))

	queue("a1", "unsure|may be a delay queue", deadLettering("", "a2", 0))
	queue("a2", `unsure|dead letters of "a1"`, nil)

	queue("loop", "listed", deadLettering("", "loop2", 3_600_000))
	queue("loop2", delay, deadLettering("", "loop", 500))

	queue("held", delay, deadLettering("", "sales", 500))
	queue("sales", "listed", nil, "shop")

	queue("failed-cards", "listed", nil)
	queue("failed-cards.retry", delay, deadLettering("", "failed-cards", 500))

	putPolicy(v, "policies", "books", "^books", 0, `{"dead-letter-exchange": "x2"}`)
	queue("books.a", collects+`"books.m"`, nil, "x2")
	queue("books.m", "listed", nil)

	putPolicy(v, "policies", "pcre", `^job(?!.*\.old$)`, 2, `{"max-length": 70}`)
	putPolicy(v, "policies", "lesser", "^job", 1, `{"message-ttl": 9000}`)
	putPolicy(v, "operator-policies", "cap", `(?<=\.)(big|old)$`, 0, `{"max-length": 40, "message-ttl": 10000}`)
	queue("job", "listed|limit of 70 messages|!time limit", nil)
	queue("job.big", "listed|limit of 40 messages|10000 ms", nil)
	queue("job.old", "listed|limit of 40 messages|9000 ms", nil)
	putPolicy(v, "policies", "bytes", "^ü.{3}$", 0, `{"max-length": 3}`)
	queue("ü€", "listed|limit of 3 messages", nil)

	queue("prints", "listed", deadLettering("x3", "", 0))
	queue("morgue", collects+`"prints"`, nil, "x4")
	must(t, ch.ExchangeDeclare("x3", amqp.ExchangeFanout, true, false, false, false, nil))
	must(t, ch.ExchangeBind("x4", "", "x3", false, nil))

	queue("strays", `listed|what exchange "shop" cannot route`, nil, "x5")
	putPolicy(v, "policies", "strays", "^shop$", 0, `{"alternate-exchange": "x5"}`)

	_, err := ch.QueueDeclare("flash", true, true, false, false, nil)
	must(t, err)
	want["flash"] = "skipped: auto-delete"

	queue("calls.retry", delay, deadLettering("", "calls", 500))
	queue("calls", "listed", nil)

	var export json.RawMessage
	v.API(http.MethodGet, "definitions/{vhost}", "", &export)
	found, err := c.Discover(c.ctx, strings.NewReader(string(export)))
	must(t, err)
	wantDiscovered(t, "a file", found, want)

	_, err = ch.Consume("calls.retry", "", false, false, false, false, nil)
	must(t, err)
	want["calls.retry"], want["calls"], want[""] = "listed", collects+`"calls.retry"`, `skipped: other virtual hosts|"/"`
	found, err = c.Discover(c.ctx, nil)
	must(t, err)
	wantDiscovered(t, "the API", found, want)
}

const shovels = `[
 {"component": "shovel", "vhost": "/", "name": "up", "value": {"src-uri": "amqp://u:s3cret@h", "src-queue": "out", "dest-uri": "amqp://", "dest-queue": "in"}},
 {"component": "shovel", "vhost": "north", "name": "across", "value": {"src-uri": "amqp:///north", "src-queue": "out", "dest-uri": ["amqp:///%2F"], "dest-queue": "in"}}]`

var wantShovels = map[string]string{"out": `listed|shovel "up" takes|!across|!s3cret`, "in": `listed|shovel "up" delivers|shovel "across" delivers`}

func TestDiscoverReadsAWholeBrokersExport(t *testing.T) {
	t.Parallel()
	c := open(t, &settings{URL: urls("amqp://unused.invalid")})
	found, err := c.Discover(c.ctx, strings.NewReader(`{
	 "vhosts": [{"name": "north"}, {"name": "/", "metadata": {"default_queue_type": "quorum"}}], "parameters": `+shovels+`,
	 "policies": [
	  {"name": "typed", "pattern": "^(plain|old)$", "apply-to": "quorum_queues", "definition": {"delivery-limit": 4}},
	  {"name": "a", "pattern": "^tie", "definition": {}}, {"name": "b", "pattern": "^tie", "definition": {}},
	  {"name": "odd", "pattern": "^(?|x|y)", "priority": -1, "definition": {}},
	  {"name": "lowest", "pattern": "", "priority": -2, "definition": {"max-length": 1}}],
	 "queues": [{"name": "out"}, {"name": "in"}, {"name": "tie"}, {"name": "x"},
	  {"name": "plain", "durable": true}, {"name": "old", "durable": true, "arguments": {"x-queue-type": "classic"}}]}`))
	must(t, err)
	wantDiscovered(t, "a file", found, wantShovels)
	wantDiscovered(t, "a file", found, map[string]string{
		"plain": "listed|type=quorum|delivery limit of 4", "old": "listed|!quorum|!delivery limit", "": "skipped|north",
		"tie": `listed|between policies "a" and "b"`, "x": `listed|pattern of policy "odd"|!length limit`,
	})
}

func TestDiscoverAsksForShovels(t *testing.T) {
	t.Parallel()
	for parameters, want := range map[string]map[string]string{shovels: wantShovels, "": {"": "skipped: shovels|policymaker"}} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer, special := map[string]string{
				"/api/queues/%2F": `{"items": [{"name": "in"}, {"name": "out"}]}`, "/api/overview": "{}", "/api/parameters": parameters,
			}[r.URL.EscapedPath()]
			if !special {
				answer = "[]"
			} else if answer == "" {
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = w.Write([]byte(answer))
		}))
		t.Cleanup(api.Close)
		c := open(t, &settings{URL: urls("amqp://unused.invalid"), ManagementURL: connectors.URL(api.URL)})
		found, err := c.Discover(c.ctx, nil)
		must(t, err)
		wantDiscovered(t, "the API", found, want)
	}
}

func TestAPatternThatBacktracksIsGivenUp(t *testing.T) {
	t.Parallel()
	p := compilePCRE(`^(a|aa)+\1(?!a)b$`)
	p.pattern.MatchTimeout = time.Millisecond
	for _, name := range []string{strings.Repeat("a", 200) + "cb", "aab"} {
		if _, known := p.match(name); known {
			t.Errorf("it has an answer for %q", name)
		}
	}
}

func TestLimitsFollowPoliciesAndTheDefaultType(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	if strings.HasPrefix(v.Version(), "3.10.") {
		t.Skip("needs RabbitMQ 3.11, where a virtual host has a default queue type")
	}
	v.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	v.Declare("present", nil)
	putPolicy(v, "policies", "pcre", "^(?!amq)", 1, `{"max-length": 70, "delivery-limit": 5}`)
	putPolicy(v, "policies", "lesser", ".*", 0, `{"message-ttl": 9000}`)
	putPolicy(v, "operator-policies", "cap", ".*", 0, `{"max-length": 40}`)
	for _, queue := range []string{"present", "missing"} {
		info, err := connectors.Examine(c.ctx, c, resolved(t, &address{Queue: queue, use: connectors.UseHome}))
		if want := (connectors.Limits{MaxMessages: 40, MaxDeliveries: 5, Priorities: true}); info.Limits == nil || *info.Limits != want {
			t.Errorf("%s: got %+v and %v, want %+v", queue, info.Limits, err, want)
		}
	}
	found, err := c.Discover(c.ctx, nil)
	must(t, err)
	wantDiscovered(t, "the API", found, map[string]string{"present": "listed|type=quorum"})
}
