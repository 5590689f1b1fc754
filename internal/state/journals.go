package state

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state/store"
)

// JournalSpan returns the positions of the oldest and the newest page, of whichever queue.
func (s *State) JournalSpan(ctx context.Context) (first, last uint64, err error) {
	if !s.Exists() {
		return 0, 0, nil
	}
	_, stream, err := s.journal.open(ctx)
	if err != nil {
		return 0, 0, err
	}
	held := stream.CachedInfo().State
	return held.FirstSeq, held.LastSeq, nil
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
	if !s.Exists() {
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

// fewJournals are read one by one. The store goes through nearly all its files for each, so more are read in one pass.
const fewJournals = 8

// ReadJournals visits the pages that some queues have now, each queue's oldest first, and tells ctx of its progress.
// It leaves a queue at a page that cannot be decoded, and returns why in damaged.
func (s *State) ReadJournals(
	ctx context.Context, queues []string, visit func(queue string, position uint64, page *bridge.JournalPage),
) (damaged map[string]error, _ error) {
	if !s.Exists() {
		return nil, nil
	}
	_, stream, err := s.journal.open(ctx)
	if err != nil || stream.CachedInfo().State.LastSeq == 0 {
		return nil, err
	}
	bySubject := make(map[string]string, len(queues))
	for _, queue := range queues {
		bySubject[s.main.Subject("journal", store.KeyPart(queue))] = queue
	}
	filters := []string{s.main.Subject("journal", "*")}
	if len(queues) <= fewJournals {
		filters = slices.Collect(maps.Keys(bySubject))
	}
	damaged = map[string]error{}
	read := func(position uint64, m jetstream.Msg) error {
		connectors.NoteProgress(ctx)
		queue, wanted := bySubject[m.Subject()]
		if !wanted || damaged[queue] != nil {
			return nil
		}
		if page, err := decodePage(m.Data()); err != nil {
			damaged[queue] = fmt.Errorf("journal page %d: %w", position, err)
		} else {
			visit(queue, position, page)
		}
		return nil
	}
	for _, filter := range filters {
		if err := readMessages(ctx, stream, filter, 0, read); err != nil {
			return damaged, err
		}
	}
	return damaged, nil
}
