// Package trace finds a message in the journal.
package trace

import (
	"context"
	"encoding/hex"
	"strings"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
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
// A binary id is given in hexadecimal. trimmed says that the journal no longer holds its oldest entries.
func Find(ctx context.Context, store *state.State, id, queue string) (found []Crossing, trimmed bool, err error) {
	binary, notHex := hex.DecodeString(id)
	wanted := func(text string) bool { return text == id || notHex == nil && text == string(binary) }
	traceID := parseTraceID(id)
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	trimmed, err = store.ReadJournal(watch.Context, queue, func(page *bridge.JournalPage) error {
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
	return found, trimmed, watch.Explain(err)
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
