package state

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/bridge"
)

// A server cuts the connection of a reader for which it holds over 64 MB.
func TestLargePagesAreFetchedFewAtATime(t *testing.T) {
	t.Parallel()
	const pages, size = 120, 600 << 10
	s := open(t, Options{Dir: t.TempDir()})
	page := &bridge.JournalPage{Queue: "q", Entries: make([]bridge.JournalEntry, size/200)}
	for i := range page.Entries {
		page.Entries[i] = bridge.JournalEntry{ID: strings.Repeat("x", 160), Fate: bridge.Delivered}
	}
	for range pages {
		must(t, s.journal.Append(t.Context(), page))
	}
	_, stream, err := s.journal.open(t.Context())
	must(t, err)
	read, most := 0, 0
	must(t, readMessages(t.Context(), stream, s.main.Subject("journal", "*"), 0, func(uint64, jetstream.Msg) error {
		consumers := stream.ListConsumers(t.Context())
		for c := range consumers.Info() {
			most = max(most, int(c.Delivered.Consumer)-read)
		}
		read++
		return consumers.Err()
	}))
	if read != pages || most*size > 48<<20 {
		t.Errorf("%d of %d pages were read, and up to %d were on their way", read, pages, most)
	}
}

func TestAReadOutlastsASlowOrBrokenConnection(t *testing.T) {
	t.Parallel()
	const pages = 150
	s := open(t, Options{Dir: t.TempDir()})
	for range pages {
		must(t, s.journal.Append(t.Context(), &samplePage))
	}
	_, stream, err := s.journal.open(t.Context())
	must(t, err)
	var positions []uint64
	collect := func(position uint64, _ []byte) error {
		positions = append(positions, position)
		return s.journal.Append(t.Context(), &samplePage) // which this read is not to see
	}
	must(t, readStream(t.Context(), lossyStream{stream, 40}, s.main.Subject("journal", "*"), 0, collect))
	if len(positions) != pages || !slices.IsSorted(positions) || positions[pages-1]-positions[0] != pages-1 {
		t.Errorf("it read %v", positions)
	}
	if err := readStream(t.Context(), lossyStream{stream, 0}, s.main.Subject("journal", "*"), 0, collect); !errors.Is(err, errBrokenRead) {
		t.Errorf("a read that gets nothing ends with %v", err)
	}
}

// lossyStream passes on only the first messages of each fetch, as the client does when its time is up.
type lossyStream struct {
	jetstream.Stream
	passes int
}

type lossyConsumer struct {
	jetstream.Consumer
	passes int
}

type lossyBatch chan jetstream.Msg

func (b lossyBatch) Messages() <-chan jetstream.Msg { return b }
func (lossyBatch) Error() error                     { return nil }

func (s lossyStream) CreateConsumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	consumer, err := s.Stream.CreateConsumer(ctx, config)
	return lossyConsumer{consumer, s.passes}, err
}

func (c lossyConsumer) Fetch(n int, options ...jetstream.FetchOpt) (jetstream.MessageBatch, error) {
	whole, err := c.Consumer.Fetch(n, options...)
	if err != nil {
		return nil, err
	}
	passed := make(lossyBatch, n)
	defer close(passed)
	for m := range whole.Messages() {
		if len(passed) < c.passes {
			passed <- m
		}
	}
	return passed, nil
}
