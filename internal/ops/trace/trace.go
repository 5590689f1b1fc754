// Package trace finds a message in the journal.
package trace

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// Crossing is one passage of a message through the bridge.
type Crossing struct {
	Queue         string      `json:"queue"`
	From          string      `json:"from"`
	To            string      `json:"to"`
	ID            string      `json:"id"`
	CorrelationID string      `json:"correlation_id"`
	BodySHA256    string      `json:"body_sha256"`
	TakenAt       time.Time   `json:"taken_at"`
	DoneAt        time.Time   `json:"done_at"`
	Fate          bridge.Fate `json:"fate"`
	Reason        string      `json:"reason,omitempty"`
	TraceID       string      `json:"trace_id,omitempty"`
}

// Find returns the crossings of the messages that have an id, correlation id or trace id, on one queue or, for "", on all.
// A binary id is given in hexadecimal. If there is none, the error says why that may be.
func Find(ctx context.Context, env ops.Env, id, queue string) (found []Crossing, _ error) {
	binary, notHex := hex.DecodeString(id)
	wanted := func(text string) bool { return text == id || notHex == nil && text == string(binary) }
	traceID := parseTraceID(id)
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	trimmed, err := env.State.ReadJournal(watch.Context, queue, func(page *bridge.JournalPage) error {
		watch.Reset()
		for _, e := range page.Entries {
			if wanted(e.ID) || wanted(e.CorrelationID) || traceID.IsValid() && e.TraceID == traceID {
				found = append(found, Crossing{
					page.Queue, page.From, page.To, e.ID, e.CorrelationID, hex.EncodeToString(e.BodyHash[:]), e.TakenAt, e.DoneAt, e.Fate, e.Reason,
					formatTraceID(e.TraceID),
				})
			}
		}
		return nil
	})
	switch catalog := env.File.Catalog; {
	case err != nil:
		return nil, fmt.Errorf("cannot read the journal: %w", watch.Explain(err))
	case len(found) == 0 && queue != "" && catalog.Queue(queue) == nil && catalog.Topic(queue) == nil:
		return nil, fmt.Errorf("the journal has no message %q, and the catalog has no queue %q%s", id, queue, config.Hint(queue, catalog.QueueNames()))
	case len(found) == 0 && trimmed:
		return nil, fmt.Errorf("the journal has no message %q; it no longer holds its oldest entries", id)
	case len(found) == 0:
		return nil, fmt.Errorf("the journal has no message %q; it records only queues with journal: true, once a message's fate is known", id)
	}
	if trimmed {
		env.Notef("the journal no longer holds its oldest entries, so earlier crossings may be missing")
	}
	return found, nil
}

// parseTraceID takes a trace id or a whole traceparent, and returns zeros for anything else.
func parseTraceID(text string) oteltrace.TraceID {
	if parts := strings.Split(text, "-"); len(parts) == 4 {
		text = parts[1]
	}
	id, _ := oteltrace.TraceIDFromHex(strings.ToLower(text))
	return id
}

func formatTraceID(id oteltrace.TraceID) string {
	if !id.IsValid() {
		return ""
	}
	return id.String()
}
