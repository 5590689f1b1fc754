package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

// explainSample is a message that both a sample file and a native client can express.
type explainSample struct {
	ID            string            `json:"id,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	Label         string            `json:"label,omitempty"`
	ReplyTo       string            `json:"reply_to,omitempty"`
	Persistent    bool              `json:"persistent"`
	Headers       map[string]string `json:"headers,omitempty"`
	Body          string            `json:"body"`
}

// drawExplainSample ends its ids with serial. A request that repeats another caller's id gets a token in its place,
// and explain knows of no other request.
func drawExplainSample(t *rapid.T, serial int) explainSample {
	word := rapid.StringMatching(`[a-z][a-z0-9]{0,7}`)
	optional := rapid.OneOf(rapid.Just(""), word)
	id := rapid.OneOf(rapid.Just(""), rapid.Map(word, func(w string) string { return fmt.Sprint(w, "-", serial) }))
	name := rapid.OneOf(word, rapid.SampledFrom([]string{"tenant", "debug-sql", "answer-at", "x-delay", "Qbridge-Id", "Qbridge-Hops", "Qbridge-Queue"}))
	return explainSample{
		ID: id.Draw(t, "id"), CorrelationID: id.Draw(t, "correlation id"), Label: optional.Draw(t, "label"),
		ReplyTo: optional.Draw(t, "reply to"), Persistent: true, Headers: rapid.MapOfN(name, word, 0, 4).Draw(t, "headers"), Body: word.Draw(t, "body"),
	}
}

// madeUp matches the tokens, ids and times that differ from one conversion to the next.
var madeUp = regexp.MustCompile(`\b([0-9a-f]{48}|[0-9a-f]{32}|since=\d+)\b`)

func normalFields(fields []string) []string {
	for i, f := range fields {
		fields[i] = madeUp.ReplaceAllStringFunc(f, func(text string) string { return strings.Repeat("#", len(text)) })
	}
	slices.Sort(fields)
	return fields
}

func TestWhatExplainPrintsIsWhatABrokerReceives(t *testing.T) {
	r := newRoundTrip(t, `
  out: {home: cloud, foreign_in: [legacy], mapping: some}
  back: {home: legacy, foreign_in: [cloud], mapping: some}
mappings:
  some:
    - {move: headers.tenant, to: label}
    - {move: headers.answer-at, to: reply_to}
    - {drop: "headers.debug-*"}
`)
	r.rabbit.Declare("back", nil) // a classic queue adds no headers of its own
	r.begin()
	explained := func(queue string) (fields []string) {
		for _, row := range jsonLines[struct{ Native []string }](r.mustRun("explain", queue, "sample.json", "--json")) {
			fields = append(fields, row.Native...)
		}
		return normalFields(fields)
	}
	serial := 0
	rapid.Check(t, func(rt *rapid.T) {
		serial++
		s := drawExplainSample(rt, serial)
		text, err := json.Marshal(s)
		noError(t, err)
		r.writeFile("sample.json", string(text))
		queue, received := "out", s.throughNATS
		if rapid.Bool().Draw(rt, "toward RabbitMQ") {
			queue, received = "back", s.throughRabbitMQ
		}
		if diff := cmp.Diff(explained(queue), normalFields(received(r))); diff != "" {
			rt.Fatalf("explain %s (-) and the broker (+):\n%s", queue, diff)
		}
	})
}

func (s explainSample) throughNATS(r roundTrip) []string {
	p := amqp.Publishing{
		MessageId: s.ID, CorrelationId: s.CorrelationID, Type: s.Label, ReplyTo: s.ReplyTo, DeliveryMode: amqp.Persistent,
		Headers: amqp.Table{}, Body: []byte(s.Body),
	}
	for name, value := range s.Headers {
		p.Headers[name] = value
	}
	fields := []string{"subject: out"}
	for name, values := range r.out(p).Header {
		for _, value := range values {
			fields = append(fields, name+": "+value)
		}
	}
	return fields
}

func (s explainSample) throughRabbitMQ(r roundTrip) (fields []string) {
	header := nats.Header{}
	for name, value := range map[string]string{"Message-Id": s.ID, "Correlation-Id": s.CorrelationID, "Label": s.Label, "Reply-To": s.ReplyTo} {
		if value != "" {
			header.Set(name, value)
		}
	}
	for name, value := range s.Headers {
		header.Set(name, value)
	}
	d := r.back(&nats.Msg{Header: header, Data: []byte(s.Body)})
	native := map[string]any{
		"routing_key": d.RoutingKey, "message_id": d.MessageId, "correlation_id": d.CorrelationId, "type": d.Type,
		"reply_to": d.ReplyTo, "delivery_mode": d.DeliveryMode, "content_type": d.ContentType, "user_id": d.UserId,
	}
	for name, value := range d.Headers {
		native["headers."+name] = value
	}
	for name, value := range native {
		if value != "" {
			fields = append(fields, fmt.Sprint(name, ": ", value))
		}
	}
	return fields
}
