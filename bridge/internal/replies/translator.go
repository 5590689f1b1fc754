// Package replies carries answers back to senders. It gives each request a return address on the
// responder's system, routes the replies that arrive there, and makes the reports that senders ask for.
package replies

import (
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

// DefaultTTL is how long a return address is valid unless its queue says otherwise.
const DefaultTTL = 24 * time.Hour

// Translator is the convert.Replies of one source, for one goroutine at a time.
type Translator struct {
	// DryRun takes every replies queue to exist, so that no system is asked.
	DryRun bool

	// RetryQueue, if set, returns the queue where replies for a system wait just now, or nil.
	RetryQueue func(callers string) connectors.Address

	source  *convert.Source
	from    *client.System
	systems client.Systems
	store   store
	known   map[*convert.Transfer]*caller // of the requests in this batch that have crossed before
}

// NewTranslator leaves reply addresses alone if log is nil.
func NewTranslator(source *convert.Source, systems client.Systems, log Log) *Translator {
	from := systems(source.System)
	return &Translator{source: source, from: from, systems: systems, store: store{log: log, timeout: from.Timeout}}
}
