package rabbitmq

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// declareRetryChain declares what a typical application has.
func declareRetryChain(t *testing.T, v *testbroker.VHost) {
	t.Helper()
	v.API(http.MethodPut, "policies/{vhost}/cap", `{"pattern": "^capped", "apply-to": "queues", "definition": {"max-length": 1000000}}`, nil)
	v.Declare("orders", amqp.Table{"x-max-priority": 5, "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": "failed"})
	v.Declare("orders.failed", nil)
	v.Declare("orders.retry", amqp.Table{"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"})
	v.Declare("capped/€", amqp.Table{argumentType: quorum, "x-delivery-limit": 3})
	v.Declare("qbridge.dead", nil)
	ch := v.Channel()
	must(t, ch.QueueBind("orders.failed", "failed", "amq.direct", false, nil))
	must(t, ch.QueueBind("orders", "new", "amq.direct", false, nil))
	_, err := ch.QueueDeclare("", false, true, true, false, nil)
	must(t, err)
}

func summarize(found []connectors.Discovered) (lines []string) {
	for _, d := range found {
		if d.Skipped != "" {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s|%s|%s|%s", d.Name, d.Address.Text("queue_type"), d.NotConsumed, strings.Join(d.Notes, "; ")))
	}
	return lines
}

func TestDiscover(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	declareRetryChain(t, v)
	want := []string{
		`capped/€|quorum||it has a length limit of 1000000 messages (max-length); it has a delivery limit of 3`,
		`orders|||priorities up to 5 order its messages; it dead-letters to exchange "amq.direct"; its dead letters get the routing key "failed"; ` +
			`its binding to exchange "amq.direct" with the key "new" stays on RabbitMQ`,
		`orders.failed||it collects the dead letters of "orders"|its binding to exchange "amq.direct" with the key "failed" stays on RabbitMQ`,
		`orders.retry||it is a delay queue: it holds each message for 5000 ms, then dead-letters it|` +
			`messages have a time limit of 5000 ms (message-ttl); it dead-letters to exchange ""; its dead letters get the routing key "orders"`,
	}
	found, err := c.Discover(c.ctx, nil)
	must(t, err)
	if diff := cmp.Diff(want, summarize(found)); diff != "" {
		t.Errorf("from the API: %s", diff)
	}

	var definitions json.RawMessage
	v.API(http.MethodGet, "definitions/{vhost}", "", &definitions)
	found, err = c.Discover(c.ctx, strings.NewReader(string(definitions)))
	must(t, err)
	if diff := cmp.Diff(want, summarize(found)); diff != "" {
		t.Errorf("from a file: %s", diff)
	}
}

func TestDiscoverReadsEveryPage(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := "[]"
		switch r.URL.EscapedPath() {
		case "/api/queues/%2F":
			answer = fmt.Sprintf(`{"page_count": 3, "items": [{"name": "q%s", "arguments": []}]}`, r.FormValue("page"))
		case "/api/overview":
			answer = "{}"
		}
		_, _ = w.Write([]byte(answer))
	}))
	defer api.Close()
	c := open(t, &settings{URL: urls("amqp://unused.invalid"), ManagementURL: connectors.URL(api.URL + "/")})
	found, err := c.Discover(c.ctx, nil)
	must(t, err)
	if diff := cmp.Diff([]string{"q1|||", "q2|||", "q3|||"}, summarize(found)); diff != "" {
		t.Error(diff)
	}
}

func TestDiscoverSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	c := open(t, &settings{URL: urls("amqp://unused.invalid/shop")})
	_, err := c.Discover(c.ctx, nil)
	wantError(t, err, nil, "management_url")
	for dump, want := range map[string]string{
		"DEFINE QLOCAL(A)": "not a RabbitMQ definitions file",
		"{}":               `no "queues"`,
		`{"queues": [{"name": "a", "vhost": "other"}]}`:                  `only in ["other"]`,
		"{\"queues\": [\n {\"name\": \"é\"},]}":                          "line 2, column 16",
		"{\"queues\": [\n {\"name\": 7}]}":                               "line 2, column 11: name cannot be a JSON number",
		`{"queues": [{"arguments": "none"}]}`:                            "must be JSON objects",
		"{\"queues\": [{\"name\": \"caf\xE9\"}]}":                        "not UTF-8",
		`{"queues": [], "policies": [{"apply-to": "Queues"}]}`:           `applies to "Queues"`,
		`{"queues": [], "bindings": [{"destination_type": "Exchange"}]}`: `destination_type "Exchange"`,
		`{"queues": [{"durable": true}]}`:                                `has no "name"`,
		`{"queues": [], "metadata": {"default_queue_type": "Quorum"}}`:   `is "Quorum", not classic`,
	} {
		_, err := c.Discover(c.ctx, strings.NewReader(dump))
		wantError(t, err, nil, want)
	}
}

func TestInspectWarnsAndNamesConsumers(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	declareRetryChain(t, v)
	await := func(queue string, consumers int, fragments ...string) {
		t.Helper()
		testbroker.Eventually(t, func() error {
			info, err := connectors.Inspect(c.ctx, c, resolved(t, &address{Queue: queue}))
			must(t, err)
			for _, fragment := range fragments {
				if !strings.Contains(fmt.Sprint(info), fragment) || info.Consumers != consumers {
					return fmt.Errorf("got %+v, want %d consumers and %q", info, consumers, fragment)
				}
			}
			return nil
		})
	}
	await("capped/€", 0, "drop-head", "delivery limit of 3")
	await("orders.retry", 0, "delay queue")
	await("orders.failed", 0, "dead letters")

	// The bridge that consumes is another process.
	open(t, &settings{URL: urls(v.URL)}).source(resolved(t, &address{Queue: "orders"}))
	_, err := v.Channel().Consume("orders", "billing-worker", false, false, false, false, nil)
	must(t, err)
	await("orders", 1, "[billing-worker")
}

func TestDiscoverKnowsEveryQueueOfAnotherBridge(t *testing.T) {
	t.Parallel()
	c := open(t, &settings{URL: urls("amqp://unused.invalid")})
	found, err := c.Discover(c.ctx, strings.NewReader(`{"queues": [
		{"name": "east.connector"}, {"name": "east.replies.one"}, {"name": "east.dead"}, {"name": "east.topic.prices"},
		{"name": "east.holding.orders"}, {"name": "east.dead.fallback-1"}, {"name": "east.local-replies.one"},
		{"name": "east.orders"}, {"name": "west.dead"}]}`))
	must(t, err)
	var ordinary []string
	for _, d := range found {
		if !strings.Contains(d.NotConsumed, "another bridge, named east") {
			ordinary = append(ordinary, d.Name)
		}
	}
	if diff := cmp.Diff([]string{"east.orders", "west.dead"}, ordinary); diff != "" {
		t.Error(diff)
	}
}
