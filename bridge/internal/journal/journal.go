// Package journal records what becomes of messages, on the queues that ask for it.
package journal

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/spans"
)

// Log stores pages.
type Log interface {
	// Append returns once the page would survive a crash. It keeps no reference to it.
	Append(ctx context.Context, page *Page) error
}

// Page is what happened on one pipe since its last page. It is written before its
// messages are settled. Taking and fate are recorded apart, so that a message which
// was taken and never heard of again shows.
type Page struct {
	Queue, From, To string

	// Run is the same on all pages from one opening of the source. What a run took
	// and did not finish went back to the source.
	Run uint64

	Taken   []uint64 // fingerprints
	Entries []Entry
}

// Entry is one message's fate.
type Entry struct {
	Fingerprint       uint64 // of its id and body as taken; copies share it
	ID, CorrelationID string
	BodyHash          [sha256.Size]byte // of the body as it was sent on
	TakenAt, DoneAt   time.Time
	Fate              convert.Fate
	Reason            string
	TraceID           [16]byte // of W3C Trace Context; zeros if it has none
}

// These keep a page well within the 1 MB that a NATS server takes by default.
const (
	maxTaken      = 16 << 10
	maxEntryBytes = 512 << 10
	bareEntry     = 100
)

// Writer fills the pages of one opening of a source. A nil Writer keeps no journal.
type Writer struct {
	log     Log
	source  *convert.Source
	timeout time.Duration
	run     uint64

	writing sync.Mutex // keeps pages in order
	entries []Entry

	mu    sync.Mutex
	taken []uint64
}

// NewWriter returns nil if none of the source's messages can need a journal.
func NewWriter(log Log, source *convert.Source, timeout time.Duration) *Writer {
	wanted := source.Role == convert.RoleConnectorQueue || source.Target != nil && source.Target.Policy.Journal
	if log == nil || !wanted {
		return nil
	}
	return &Writer{log: log, source: source, timeout: timeout, run: rand.Uint64()}
}

func fingerprint(t *convert.Transfer) {
	id := fnv.New64a()
	_, _ = io.WriteString(id, t.In.Message.ID)
	t.BodyHash = sha256.Sum256(t.In.Message.Body)
	t.Fingerprint = binary.BigEndian.Uint64(t.BodyHash[:]) ^ id.Sum64()
}

// Took notes transfers for the next page. On a connector queue it does nothing, since their queues are not known yet.
func (w *Writer) Took(transfers []*convert.Transfer) {
	if w == nil || w.source.Target == nil {
		return
	}
	for _, t := range transfers {
		fingerprint(t)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range transfers {
		w.taken = append(w.taken, t.Fingerprint)
	}
}

// Record writes the fates of transfers, and what was taken since the last page.
func (w *Writer) Record(ctx context.Context, transfers []*convert.Transfer) error {
	switch {
	case w == nil:
		return nil
	case w.source.Target != nil:
		return w.write(ctx, w.source.Target, transfers)
	default:
		return w.RecordFates(ctx, transfers)
	}
}

// RecordFates is Record for transfers that Took did not note.
func (w *Writer) RecordFates(ctx context.Context, transfers []*convert.Transfer) error {
	for w != nil && len(transfers) > 0 {
		to := transfers[0].Target
		same := convert.Leading(transfers, func(t *convert.Transfer) bool { return t.Target == to })
		transfers = transfers[len(same):]
		if to == nil || !to.Policy.Journal {
			continue
		}
		for _, t := range same {
			fingerprint(t)
		}
		if err := w.write(ctx, to, same); err != nil {
			return err
		}
	}
	return nil
}

// write splits the entries into pages. A message's fate is never on an earlier page than the record that it was taken.
func (w *Writer) write(ctx context.Context, to *convert.Target, transfers []*convert.Transfer) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	taken := w.taken
	w.mu.Unlock()
	for ; len(taken) > maxTaken; taken = taken[maxTaken:] {
		if err := w.writePage(ctx, to, taken[:maxTaken], nil); err != nil {
			return err
		}
	}
	for {
		bytes := 0
		page := convert.Leading(transfers, func(t *convert.Transfer) bool {
			fits := bytes < maxEntryBytes
			bytes += bareEntry + len(t.In.Message.ID) + len(t.In.Message.CorrelationID) + len(t.Reason)
			return fits
		})
		if err := w.writePage(ctx, to, taken, page); err != nil || len(page) == len(transfers) {
			return err
		}
		taken, transfers = nil, transfers[len(page):]
	}
}

func (w *Writer) writePage(ctx context.Context, to *convert.Target, taken []uint64, transfers []*convert.Transfer) error {
	now := time.Now()
	w.entries = w.entries[:0]
	for _, t := range transfers {
		if !t.Journaled {
			w.entries = append(w.entries, entryFor(t, now))
		}
	}
	if len(taken) == 0 && len(w.entries) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	page := Page{Queue: to.Name, From: w.source.System, To: to.System, Run: w.run, Taken: taken, Entries: w.entries}
	if err := w.log.Append(ctx, &page); err != nil {
		return client.StateError("write the journal", err)
	}
	for _, t := range transfers {
		t.Journaled = true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken = w.taken[len(taken):]
	return nil
}

func entryFor(t *convert.Transfer, now time.Time) Entry {
	original, sent := t.In.Message, t.Message.Body
	entry := Entry{
		Fingerprint: t.Fingerprint, ID: original.ID, CorrelationID: original.CorrelationID,
		BodyHash: t.BodyHash, TakenAt: t.TakenAt, DoneAt: now, Fate: t.Fate, Reason: t.Reason, TraceID: spans.TraceID(t),
	}
	if len(sent) != len(original.Body) || len(sent) > 0 && &sent[0] != &original.Body[0] {
		entry.BodyHash = sha256.Sum256(sent)
	}
	return entry
}
