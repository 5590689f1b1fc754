package state

import (
	"context"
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
	if j.store.Dir != "" && limit < min(j.maxBytes, tooSmallForBlocks) {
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
