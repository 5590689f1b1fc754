package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"sync"
	"time"
)

// Journal records what becomes of messages, on queues that ask for it.
type Journal interface {
	// Append returns once the page would survive a crash. It keeps no reference to it.
	Append(ctx context.Context, page *JournalPage) error
}

// JournalPage is what happened on one pipe since its last page. It is written before
// its messages are settled. Taking and fate are recorded apart, so that a message
// which was taken and never heard of again shows.
type JournalPage struct {
	Queue, From, To string

	// Run is the same on all pages from one opening of the source. What a run took
	// and did not finish went back to the source.
	Run uint64

	Taken   []uint64 // fingerprints
	Entries []JournalEntry
}

// JournalEntry is one message's fate.
type JournalEntry struct {
	Fingerprint       uint64 // of its id and body as taken; copies share it
	ID, CorrelationID string
	BodyHash          [sha256.Size]byte // of the body as it was sent on
	TakenAt, DoneAt   time.Time
	Fate              Fate
	Reason            string
}

type digest struct {
	body        [sha256.Size]byte
	fingerprint uint64
}

func (e *errand) takeDigest() {
	id := fnv.New64a()
	_, _ = io.WriteString(id, e.in.Message.ID)
	e.digest.body = sha256.Sum256(e.in.Message.Body)
	e.digest.fingerprint = binary.BigEndian.Uint64(e.digest.body[:]) ^ id.Sum64()
}

// journalWriter fills one session's pages. It is nil where there is no journal to keep.
type journalWriter struct {
	journal Journal
	plan    *plan
	run     uint64
	entries []JournalEntry

	mu    sync.Mutex
	taken []uint64
}

func (p *pipe) newJournalWriter() *journalWriter {
	if p.bridge.services.Journal == nil || !p.policy.Journal && p.role != RoleInlet {
		return nil
	}
	return &journalWriter{journal: p.bridge.services.Journal, plan: &p.plan, run: rand.Uint64()}
}

// took notes errands on a pipe of one queue. On an inlet, the queue is not known yet.
func (w *journalWriter) took(errands []*errand) {
	if w == nil || w.plan.target == nil {
		return
	}
	for _, e := range errands {
		e.takeDigest()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range errands {
		w.taken = append(w.taken, e.digest.fingerprint)
	}
}

// record writes the fates of errands, and what was taken since the last page.
func (w *journalWriter) record(ctx context.Context, errands []*errand) error {
	switch {
	case w == nil:
		return nil
	case w.plan.target != nil:
		return w.write(ctx, w.plan.target, errands)
	}
	for len(errands) > 0 {
		t := errands[0].target
		same := leading(errands, func(e *errand) bool { return e.target == t })
		if errands = errands[len(same):]; t == nil || !t.policy.Journal {
			continue
		}
		for _, e := range same {
			e.takeDigest()
		}
		if err := w.write(ctx, t, same); err != nil {
			return err
		}
	}
	return nil
}

// write keeps each page well within the 1 MB that a NATS server takes by default.
func (w *journalWriter) write(ctx context.Context, t *target, errands []*errand) error {
	const pageBytes, bareEntry = 512 << 10, 80
	for {
		bytes := 0
		page := leading(errands, func(e *errand) bool {
			fits := bytes < pageBytes
			bytes += bareEntry + len(e.in.Message.ID) + len(e.in.Message.CorrelationID) + len(e.reason)
			return fits
		})
		if err := w.writePage(ctx, t, page); err != nil || len(page) == len(errands) {
			return err
		}
		errands = errands[len(page):]
	}
}

func (w *journalWriter) writePage(ctx context.Context, t *target, errands []*errand) error {
	w.mu.Lock()
	taken := w.taken
	w.mu.Unlock()
	now := time.Now()
	w.entries = w.entries[:0]
	for _, e := range errands {
		if !e.journaled {
			w.entries = append(w.entries, e.journalEntry(now))
		}
	}
	if len(taken) == 0 && len(w.entries) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, w.plan.from.timeout)
	defer cancel()
	page := JournalPage{Queue: t.name, From: w.plan.from.name, To: t.system.name, Run: w.run, Taken: taken, Entries: w.entries}
	if err := w.journal.Append(ctx, &page); err != nil {
		return inState("write the journal", err)
	}
	for _, e := range errands {
		e.journaled = true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken = w.taken[len(taken):]
	return nil
}

func (e *errand) journalEntry(now time.Time) JournalEntry {
	original, sent := e.in.Message, e.message.Body
	entry := JournalEntry{
		Fingerprint: e.digest.fingerprint, ID: original.ID, CorrelationID: original.CorrelationID,
		BodyHash: e.digest.body, TakenAt: e.takenAt, DoneAt: now, Fate: e.fate,
	}
	if e.reason != "" {
		entry.Reason = oneLine(e.reason)
	}
	if len(sent) != len(original.Body) || len(sent) > 0 && &sent[0] != &original.Body[0] {
		entry.BodyHash = sha256.Sum256(sent)
	}
	return entry
}
