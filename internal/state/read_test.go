package state

import (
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
