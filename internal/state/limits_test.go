package state

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// account configures a server whose clients have the given JetStream limits.
func account(limits string) string {
	return fmt.Sprintf("accounts { A { jetstream { %s }, users: [{user: a, password: a}] } }\nno_auth_user: a", limits)
}

func streamInfo(t *testing.T, js jetstream.JetStream, name string) *jetstream.StreamInfo {
	t.Helper()
	stream, err := js.Stream(t.Context(), name)
	must(t, err)
	return stream.CachedInfo()
}

func appendPages(t *testing.T, s *State, pages, bytesEach int) {
	t.Helper()
	for run := range pages {
		page := samplePage
		page.Run, page.Taken = uint64(run), make([]uint64, bytesEach/8)
		must(t, s.journal.Append(t.Context(), &page))
	}
}

func TestTheStateFitsItsStore(t *testing.T) {
	for name, limits := range map[string]string{
		"a small store":         "max_file: 8MB",
		"max_bytes is required": "max_file: 8MB, max_bytes_required: true",
		"streams are limited":   "max_bytes_required: true, disk_max_stream_bytes: 1MB",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbroker.StartNATS(t, account(limits))
			s := sharing(t, "a", server.Addr)
			appendPages(t, s, 100, 100_000)
			_, err := s.returns.Append(t.Context(), []byte("record"), time.Hour)
			must(t, err)
			_, err = s.SetPaused(t.Context(), []string{"orders"}, true)
			must(t, err)
			if pages, trimmed := readJournal(t, s, ""); !trimmed || len(pages) > 21 || pages[len(pages)-1].Run != 99 {
				t.Errorf("%d pages are left; trimmed: %v", len(pages), trimmed)
			}
		})
	}
}

func TestTheEmbeddedStoreKnowsItsVolume(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: t.TempDir(), JournalMaxBytes: 1 << 60})
	appendPages(t, s, 1, 100)
	capacity, err := s.local.System.Capacity(t.Context())
	must(t, err)
	if limit := streamInfo(t, s.local.Opened().JS, "qbridge_journal").Config.MaxBytes; limit <= 0 || limit > capacity {
		t.Errorf("the journal may hold %d bytes of %d", limit, capacity)
	}
}

func TestAPageLargerThanTheJournalStopsNothing(t *testing.T) {
	t.Parallel()
	appendPages(t, open(t, Options{Dir: t.TempDir(), JournalMaxBytes: 1024}), 2, 5000)
}

func TestTheJournalMakesRoomInAFullStore(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATS(t, account("max_file: 4MB"))
	s := sharing(t, "a", server.Addr)
	appendPages(t, s, 5, 100_000)
	_, js := server.Connect()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OTHER"})
	must(t, err)
	for err == nil {
		_, err = js.Publish(t.Context(), "OTHER", make([]byte, 50_000))
	}
	appendPages(t, s, 20, 100_000)
	if _, trimmed := readJournal(t, s, ""); !trimmed {
		t.Error("pages went unreported")
	}
}

func TestReturnAddressesGrowToHalfTheStoreAndAreNeverPushedOut(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATS(t, account("max_file: 8MB"))
	s := sharing(t, "a", server.Addr)
	var err error
	stored := -1
	for ; err == nil; stored++ {
		_, err = s.returns.Append(t.Context(), make([]byte, 100_000), time.Hour)
	}
	if stored < 35 || stored > 42 || !strings.Contains(err.Error(), "reply_ttl") {
		t.Errorf("after %d records: %v", stored, err)
	}
	if first, err := s.returns.Read(t.Context(), 1); err != nil || first == nil {
		t.Errorf("the first record is gone: %v", err)
	}
}

func TestTheLongestReplyTTLWinsARace(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATS(t)
	_, js := server.Connect()
	var instances []*State
	for i := range 4 {
		instances = append(instances, sharing(t, fmt.Sprint(i), server.Addr))
	}
	for round := range 10 {
		var pipes sync.WaitGroup
		errs := make([]error, 2*len(instances))
		keep := func(pipe int) time.Duration { return time.Duration(round*len(errs)+pipe+1) * time.Hour }
		for pipe := range errs {
			pipes.Go(func() { _, errs[pipe] = instances[pipe/2].returns.Append(t.Context(), nil, keep(pipe)) })
		}
		pipes.Wait()
		must(t, errors.Join(errs...))
		if age := streamInfo(t, js, "qbridge_returns").Config.MaxAge; age != keep(len(errs)-1) {
			t.Fatalf("records last %s, want %s", age, keep(len(errs)-1))
		}
	}
}
