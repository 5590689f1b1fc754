package integration

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// collector receives OTLP/HTTP on the loopback interface.
type collector struct {
	url string

	mu       sync.Mutex
	status   int // what it answers; with 0, it never does
	requests int
	spans    []collectedSpan
}

type collectedSpan struct {
	*tracepb.Span
	attributes map[string]string // its own and its resource's
}

func startCollector(t *testing.T, status int) *collector {
	c := &collector{status: status}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		var traces tracepb.TracesData // the same bytes as an export request
		if err := proto.Unmarshal(body, &traces); err != nil || r.URL.Path != "/v1/traces" {
			t.Errorf("%s: %v", r.URL, err)
		}
		if status := c.take(&traces); status != 0 {
			w.WriteHeader(status)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *collector) take(traces *tracepb.TracesData) (status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if c.status != http.StatusOK {
		return c.status
	}
	for _, process := range traces.GetResourceSpans() {
		for _, scope := range process.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.spans = append(c.spans, collectedSpan{span, attributeTexts(slices.Concat(process.GetResource().GetAttributes(), span.GetAttributes()))})
			}
		}
	}
	return c.status
}

func attributeTexts(attributes []*commonpb.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, a := range attributes {
		if number, ok := a.GetValue().GetValue().(*commonpb.AnyValue_IntValue); ok {
			texts[a.GetKey()] = fmt.Sprint(number.IntValue)
		} else if !strings.HasPrefix(a.GetKey(), "telemetry.") {
			texts[a.GetKey()] = a.GetValue().GetStringValue()
		}
	}
	return texts
}

// answer changes the collector's answer, once it has had n requests.
func (c *collector) answer(t *testing.T, n, status int) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.requests < n {
			return fmt.Errorf("the collector has had %d requests, want %d", c.requests, n)
		}
		c.status = status
		return nil
	})
}

func (c *collector) awaitSpans(t *testing.T, n int) (spans []collectedSpan) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if spans = slices.Clone(c.spans); len(spans) < n {
			return fmt.Errorf("the collector has %d spans, want %d", len(spans), n)
		}
		return nil
	})
	return spans
}

const tracedQueue = `
instance: one
systems:
  legacy: {kind: rabbitmq, url: %q}
  fresh: {kind: rabbitmq, url: %q}
queues:
  orders: {home: fresh, foreign_in: [legacy], addresses: {legacy: orders.in}, journal: true, mapping: picky}
mappings:
  picky: [{reject: no such product, when: 'label == %q'}]`

func startTraced(t *testing.T, variables ...string) (s *site, bridge *process, legacy, fresh *testbroker.VHost) {
	legacy, fresh = testbroker.NewVHost(t), testbroker.NewVHost(t)
	s = newSite(t, tracedQueue, legacy.URL, fresh.URL, "bad")
	s.env = append(variables, "OTEL_BSP_SCHEDULE_DELAY=10")
	s.mustRun("provision")
	bridge = s.start()
	s.awaitRunning()
	return s, bridge, legacy, fresh
}

const (
	senderSpan            = "b7ad6b7169203331"
	firstTrace, nextTrace = "0af7651916cd43dd8448eb211c80319c", "4bf92f3577b34da6a3ce929d0e0e4736"
)

func traceparent(trace, flags string) string { return "00-" + trace + "-" + senderSpan + "-" + flags }

func TestEachCrossingIsASpanInItsMessagesTrace(t *testing.T) {
	t.Parallel()
	c := startCollector(t, http.StatusOK)
	s, _, legacy, fresh := startTraced(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url)
	legacy.Publish("orders.in",
		amqp.Publishing{MessageId: "1", CorrelationId: "c", Body: []byte("anvil"), Headers: amqp.Table{"traceparent": traceparent(firstTrace, "01"), "tracestate": "a=b"}},
		amqp.Publishing{MessageId: "unsampled", Headers: amqp.Table{"traceparent": traceparent(firstTrace, "00")}},
		amqp.Publishing{MessageId: "2", Type: "bad", Headers: amqp.Table{"Traceparent": []byte(traceparent(nextTrace, "01"))}},
		amqp.Publishing{MessageId: "\xff\x00", Headers: amqp.Table{"traceparent": "00-nonsense"}},
	)
	if got := fresh.Take("orders", 3)[0].Headers["traceparent"]; got != traceparent(firstTrace, "01") {
		t.Errorf("the consumer sees the traceparent %v", got)
	}
	s.awaitSettled("orders", 3, 1)

	spans := c.awaitSpans(t, 3)
	delivered, parked, root := spans[0], spans[1], spans[2]
	wantChild := func(span collectedSpan, trace, fate string, code tracepb.Status_StatusCode) {
		t.Helper()
		if hex.EncodeToString(span.TraceId) != trace || hex.EncodeToString(span.ParentSpanId) != senderSpan || len(span.Links) != 1 ||
			span.Name != "process orders" || span.Kind != tracepb.Span_SPAN_KIND_CONSUMER || span.EndTimeUnixNano <= span.StartTimeUnixNano ||
			span.attributes["qbridge.fate"] != fate || span.GetStatus().GetCode() != code {
			t.Errorf("the span of the %s message is %v", fate, span.Span)
		}
	}
	wantChild(delivered, firstTrace, "delivered", tracepb.Status_STATUS_CODE_UNSET)
	if diff := cmp.Diff(map[string]string{
		"service.name": "qbridge", "service.instance.id": "one",
		"messaging.system": "rabbitmq", "messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.destination.name": "orders.in", "messaging.message.id": "1", "messaging.message.conversation_id": "c",
		"messaging.message.body.size": "5", "qbridge.queue": "orders", "qbridge.from": "legacy", "qbridge.to": "fresh", "qbridge.fate": "delivered",
	}, delivered.attributes); diff != "" || delivered.TraceState != "a=b" {
		t.Errorf("the trace state is %q, and the attributes differ by:\n%s", delivered.TraceState, diff)
	}
	wantChild(parked, nextTrace, "parked", tracepb.Status_STATUS_CODE_ERROR)
	if parked.attributes["error.type"] != "parked" || !strings.Contains(parked.GetStatus().GetMessage(), "no such product") {
		t.Errorf("the parked message's span is %v", parked.Span)
	}
	if len(root.ParentSpanId) > 0 || len(root.Links) > 0 || root.attributes["messaging.message.id"] != "ff00" {
		t.Errorf("the span of a message with no valid context is %v", root.Span)
	}
	s.mustRun("trace", hex.EncodeToString(root.TraceId)).want(0, "delivered")

	s.configure(tracedQueue, legacy.URL, fresh.URL, "worse")
	s.mustRun("dead", "replay", "--all")
	wantChild(c.awaitSpans(t, 4)[3], nextTrace, "delivered", tracepb.Status_STATUS_CODE_UNSET)
	s.mustRun("trace", nextTrace).want(0, "parked", "replayed")
}

func TestTraceFindsATraceIDWithNoCollector(t *testing.T) {
	t.Parallel()
	s, _, legacy, _ := startTraced(t)
	legacy.Publish("orders.in", amqp.Publishing{MessageId: "1"}, amqp.Publishing{MessageId: "2", Headers: amqp.Table{"traceparent": traceparent(firstTrace, "00")}})
	s.awaitSettled("orders", 2, 0)
	type crossing struct {
		ID      string `json:"id"`
		TraceID string `json:"trace_id"`
	}
	for _, id := range []string{firstTrace, strings.ToUpper(firstTrace), traceparent(firstTrace, "01")} {
		if found := jsonLines[crossing](s.mustRun("trace", id, "--json")); !slices.Equal(found, []crossing{{"2", firstTrace}}) {
			t.Errorf("%s finds %v", id, found)
		}
	}
	s.run("trace", strings.Repeat("0", 32)).want(1, "no message")
	s.run("trace", firstTrace, "--queue", "ordres").want(1, `no queue "ordres"`, "orders")
}

func TestASpanQuotesNoValueThatARuleFailedOn(t *testing.T) {
	t.Parallel()
	c := startCollector(t, http.StatusOK)
	s := newTwoNATS(t, `queues:
  orders: {home: far, foreign_in: [near], mapping: numeric}
mappings:
  numeric: [{set: headers.n, expr: int(body)}]
`)
	s.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.url, "OTEL_BSP_SCHEDULE_DELAY=10"}
	s.provisionAndStart()
	s.mustRun("send", "orders", "--on", "near", "hunter2")
	if span := c.awaitSpans(t, 1)[0]; strings.Contains(span.String(), "hunter2") || !strings.HasSuffix(span.attributes["qbridge.reason"], "set headers.n failed") {
		t.Errorf("the span is %v", span.Span)
	}
	s.run("dead", "list").want(0, "hunter2")
}

func TestACollectorThatHangsHoldsUpNoMessage(t *testing.T) {
	t.Parallel()
	const never = "3600000"
	c := startCollector(t, 0)
	s, bridge, legacy, _ := startTraced(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url,
		"OTEL_BSP_MAX_QUEUE_SIZE=8", "OTEL_BSP_EXPORT_TIMEOUT="+never, "OTEL_EXPORTER_OTLP_TIMEOUT="+never)
	sendRabbitNumbers(legacy, "orders.in", 1, 500)
	s.awaitSettled("orders", 500, 0)
	c.answer(t, 1, 0)
	bridge.stop()
	bridge.awaitLog("the collector has not answered", 1)
}

func TestACollectorThatRefusesIsLoggedOnce(t *testing.T) {
	t.Parallel()
	c := startCollector(t, http.StatusInternalServerError)
	s, bridge, legacy, _ := startTraced(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1")
	sendRabbitNumbers(legacy, "orders.in", 1, 50)
	s.awaitSettled("orders", 50, 0)
	c.answer(t, 50, http.StatusOK)
	sendRabbitNumbers(legacy, "orders.in", 51, 51)
	bridge.awaitLog("spans are exported again", 1)
	if n := strings.Count(bridge.log(), "500 Internal Server Error"); n != 1 {
		t.Errorf("the log tells of the refusal %d times", n)
	}
}
