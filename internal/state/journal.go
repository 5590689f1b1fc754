package state

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/store"
)

// journal is the bridge.Journal: a stream of pages, with a subject for each queue.
type journal struct {
	store    *store.Store
	maxAge   time.Duration
	maxBytes int64
	embedded bool
	log      *slog.Logger
	ready    atomic.Pointer[jetstream.JetStream]
	opening  chan struct{} // held by the one of many pipes that opens the stream
}

// limit is the journal's MaxBytes. Up to the default, it leaves most of a small store to
// return addresses and spools. A higher setting was chosen for its store.
func (j *journal) limit(ctx context.Context) (int64, error) {
	if j.maxBytes > bridge.DefaultJournalMaxBytes {
		return j.maxBytes, nil
	}
	// JetStream frees a disk in blocks of 4 MiB, unless the stream is tiny.
	const tooSmallForBlocks, tiny = 2 << 20, 120_000
	limit, err := j.store.Share(ctx, j.maxBytes, 4)
	if j.embedded && limit < min(j.maxBytes, tooSmallForBlocks) {
		limit = min(limit, tiny)
	}
	return limit, err
}

func (j *journal) open(ctx context.Context) (jetstream.JetStream, jetstream.Stream, error) {
	limit, err := j.limit(ctx)
	if err != nil {
		return nil, nil, err
	}
	return j.store.Stream(ctx, jetstream.StreamConfig{
		Name: j.store.Name("journal"), Subjects: []string{j.store.Subject("journal", "*")},
		MaxAge: j.maxAge, MaxBytes: limit, Discard: jetstream.DiscardOld,
	})
}

// openToWrite also brings the stream's limits up to date.
func (j *journal) openToWrite(ctx context.Context) (jetstream.JetStream, error) {
	if js := j.ready.Load(); js != nil {
		return *js, nil
	}
	select {
	case j.opening <- struct{}{}:
		defer func() { <-j.opening }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if js := j.ready.Load(); js != nil {
		return *js, nil
	}
	js, stream, err := j.open(ctx)
	if err != nil {
		return nil, err
	}
	limit, err := j.limit(ctx)
	if err != nil {
		return nil, err
	}
	if config := stream.CachedInfo().Config; config.MaxAge != j.maxAge || config.MaxBytes != limit {
		least := min(config.MaxBytes, limit)
		config.MaxAge, config.MaxBytes, config.Duplicates = j.maxAge, limit, 0
		if _, err := store.Update(ctx, js, config, least); err != nil && !store.NoSpace(err) {
			return nil, err
		}
	}
	j.ready.Store(&js)
	return js, nil
}

func (j *journal) Append(ctx context.Context, page *bridge.JournalPage) error {
	js, err := j.openToWrite(ctx)
	if err != nil {
		return err
	}
	subject, data := j.store.Subject("journal", store.KeyPart(page.Queue)), encodePage(page)
	_, err = js.Publish(ctx, subject, data)
	if store.NoSpace(err) && j.dropOlderHalf(ctx) == nil {
		_, err = js.Publish(ctx, subject, data)
	}
	if err != nil {
		j.ready.Store(nil)
	}
	return j.store.ResetOn(err)
}

// dropOlderHalf makes room in a store that filled before the journal reached its limit.
func (j *journal) dropOlderHalf(ctx context.Context) error {
	_, stream, err := j.open(ctx)
	if err != nil {
		return err
	}
	held := stream.CachedInfo().State
	if held.Msgs == 0 {
		return nil
	}
	j.log.Warn("the state store is full, so the journal drops its older half", "pages", held.Msgs-held.Msgs/2)
	return stream.Purge(ctx, jetstream.WithPurgeSequence(held.LastSeq+1-held.Msgs/2))
}

// ReadJournal visits the pages that a queue has now, oldest first; with "", those of
// all queues. It reports whether the journal's limits have removed any pages, of
// whichever queue.
func (s *State) ReadJournal(ctx context.Context, queue string, visit func(*bridge.JournalPage) error) (trimmed bool, err error) {
	first, _, err := s.JournalSpan(ctx)
	if err != nil {
		return false, err
	}
	return first > 1, s.ReadJournalAfter(ctx, queue, 0, func(_ uint64, page *bridge.JournalPage) error { return visit(page) })
}

// ReadJournalAfter is ReadJournal for the pages after a position, and gives each page's own.
func (s *State) ReadJournalAfter(ctx context.Context, queue string, after uint64, visit func(uint64, *bridge.JournalPage) error) error {
	if s.untouched() {
		return nil
	}
	_, stream, err := s.journal.open(ctx)
	if err != nil || stream.CachedInfo().State.LastSeq <= after {
		return err
	}
	filter := "*"
	if queue != "" {
		filter = store.KeyPart(queue)
	}
	return readStream(ctx, stream, s.main.Subject("journal", filter), after, func(position uint64, data []byte) error {
		page, err := decodePage(data)
		if err != nil {
			return fmt.Errorf("journal page %d: %w", position, err)
		}
		return visit(position, page)
	})
}
