// Package trace finds a message in the journal.
package trace

import (
	"context"
	"encoding/hex"
	"time"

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
}

// Find returns the crossings of the messages that have an id or correlation id, on one queue or, for "", on all.
// A binary id is given in hexadecimal. trimmed says that the journal no longer holds its oldest entries.
func Find(ctx context.Context, store *state.State, id, queue string) (found []Crossing, trimmed bool, err error) {
	binary, notHex := hex.DecodeString(id)
	wanted := func(text string) bool { return text == id || notHex == nil && text == string(binary) }
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	trimmed, err = store.ReadJournal(watch.Context, queue, func(page *bridge.JournalPage) error {
		watch.Reset()
		for _, e := range page.Entries {
			if wanted(e.ID) || wanted(e.CorrelationID) {
				found = append(found, Crossing{
					page.Queue, page.From, page.To, e.ID, e.CorrelationID, hex.EncodeToString(e.BodyHash[:]), e.TakenAt, e.DoneAt, e.Fate, e.Reason,
				})
			}
		}
		return nil
	})
	return found, trimmed, watch.Explain(err)
}
