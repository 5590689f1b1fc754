// Package spans describes each crossing as an OpenTelemetry span in the message's own trace.
// It never changes a message, so a consumer's span is still a child of the producer's.
package spans

import (
	"context"
	"encoding/hex"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0" // the last with "messaging.system", which backends look for
	"go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/internal/text/clip"
)

const operation = "process"

// Recorder makes spans, and is safe for concurrent use. A nil Recorder makes none.
type Recorder struct{ tracer trace.Tracer }

// NewRecorder returns nil for a nil provider.
func NewRecorder(provider trace.TracerProvider) *Recorder {
	if provider == nil {
		return nil
	}
	return &Recorder{provider.Tracer("github.com/qbridge/qbridge/bridge", trace.WithSchemaURL(semconv.SchemaURL))}
}

// Record makes one span for each transfer that has none yet, from when it was taken until now.
// Their fates must be final. It comes before the journal, which then has the ids of new traces too.
func (r *Recorder) Record(from *convert.Source, transfers []*convert.Transfer) {
	if r == nil || len(transfers) == 0 {
		return
	}
	shared := []attribute.KeyValue{
		semconv.MessagingSystemKey.String(from.Kind), semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeProcess,
		attribute.String("qbridge.from", from.System),
	}
	if from.Address != nil {
		shared = append(shared, semconv.MessagingDestinationName(from.Address.String()))
	}
	name, now := operation+" "+from.Name, time.Now()
	for _, t := range transfers {
		if t.TraceID.IsValid() || isEcho(t) {
			continue
		}
		sender := senderContext(t)
		_, span := r.tracer.Start(trace.ContextWithRemoteSpanContext(context.Background(), sender), name,
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(t.TakenAt), trace.WithAttributes(shared...))
		t.TraceID = span.SpanContext().TraceID()
		if span.IsRecording() {
			span.AddLink(trace.Link{SpanContext: sender}) // the SDK ignores an empty one
			describe(span, t)
		}
		span.End(trace.WithTimestamp(now))
	}
}

// isEcho reports whether t is an event that the bridge itself published, and so no crossing.
func isEcho(t *convert.Transfer) bool { return t.Fate == convert.Duplicate && isEvent(t) }

func isEvent(t *convert.Transfer) bool {
	return t.Target != nil && t.Target.Via == convert.RoleSubscription
}

func describe(span trace.Span, t *convert.Transfer) {
	m := t.In.Message
	attributes := append(make([]attribute.KeyValue, 0, 8),
		semconv.MessagingMessageBodySize(len(m.Body)), attribute.String("qbridge.fate", string(t.Fate)))
	if m.ID != "" {
		attributes = append(attributes, semconv.MessagingMessageID(printable(m.ID)))
	}
	if m.CorrelationID != "" {
		attributes = append(attributes, semconv.MessagingMessageConversationID(printable(m.CorrelationID)))
	}
	if to := t.Target; to != nil {
		attributes = append(attributes, attribute.String("qbridge.queue", validText(to.Name)), attribute.String("qbridge.to", to.System))
	}
	reason := validText(ruleFailure.ReplaceAllString(t.Reason, "$1 failed"))
	if reason != "" {
		attributes = append(attributes, attribute.String("qbridge.reason", reason))
	}
	// An event that nobody subscribes to is dropped, and that is normal.
	if t.Fate == convert.Parked || t.Fate == convert.Expired || t.Fate == convert.Dropped && !isEvent(t) {
		attributes = append(attributes, semconv.ErrorTypeKey.String(string(t.Fate)))
		span.SetStatus(codes.Error, reason)
	}
	span.SetAttributes(attributes...)
}

// ruleFailure matches the reason of a rule that could not run. What follows the rule's place and subject
// may quote a header or the body, which a collector must not get.
var ruleFailure = regexp.MustCompile(`^(.*?: (?:copy|move|set|default|drop|reject|discard|include) .*?): .*`)

// validText is needed because one string that is not UTF-8 makes OTLP refuse a whole batch of spans.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// printable writes a binary id in hexadecimal, as the trace command takes it.
func printable(id string) string {
	const longest = 256
	if !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
		id = hex.EncodeToString([]byte(id[:min(len(id), longest)]))
	}
	return strings.Clone(clip.Text(id, longest)) // a waiting span must not keep the message's buffer alive
}
