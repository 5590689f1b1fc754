package spans

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/message"
)

// TraceID returns the id of the trace that a transfer is in, or zeros.
func TraceID(t *convert.Transfer) trace.TraceID {
	if t.TraceID.IsValid() {
		return t.TraceID
	}
	return senderContext(t).TraceID()
}

// senderContext returns the W3C trace context that a message came with, or else one that its rules gave it.
func senderContext(t *convert.Transfer) trace.SpanContext {
	for _, headers := range [...]message.Fields{t.In.Message.Headers, t.Message.Headers} {
		parent := header(headers, "traceparent")
		if parent == "" {
			continue
		}
		carrier := propagation.MapCarrier{"traceparent": parent, "tracestate": header(headers, "tracestate")}
		if found := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier)); found.IsValid() {
			return found
		}
	}
	return trace.SpanContext{}
}

// header allows for libraries that capitalise the name, or send the value as bytes.
func header(headers message.Fields, name string) string {
	for i := range headers {
		switch h := &headers[i]; {
		case len(h.Name) != len(name) || !strings.EqualFold(h.Name, name):
		case h.Value.Kind() == message.KindBytes:
			return string(h.Value.Bytes())
		default:
			return h.Value.Text()
		}
	}
	return ""
}
