package state

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, options Options) *State {
	t.Helper()
	s := New(options)
	t.Cleanup(s.Close)
	return s
}

func sharing(t *testing.T, instance, addr string) *State {
	t.Helper()
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	must(t, os.WriteFile(path, fmt.Appendf(nil, "version: 1\nsystems: {cloud: {kind: nats, url: 'nats://%s'}}\n", addr), 0o600))
	file, err := config.Load(path, []connectors.Kind{nats.Kind()})
	must(t, err)
	settings, _ := file.Systems["cloud"].Settings.(nats.JetStreamSettings)
	return open(t, Options{Dir: t.TempDir(), Instance: instance, Shared: settings, SharedName: "cloud"})
}

var samplePage = bridge.JournalPage{
	Queue: "billing/invoices", From: "legacy", To: "cloud", Run: 7, Taken: []uint64{1, 1 << 63},
	Entries: []bridge.JournalEntry{{
		Fingerprint: 1, ID: "\x00\xff", CorrelationID: "c", BodyHash: [32]byte{1, 31: 2}, Fate: bridge.Parked, Reason: "too large",
		TakenAt: time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC), DoneAt: time.Date(2026, 1, 2, 3, 4, 6, 0, time.UTC),
	}},
}

func readJournal(t *testing.T, s *State, queue string) (pages []bridge.JournalPage, trimmed bool) {
	t.Helper()
	trimmed, err := s.ReadJournal(t.Context(), queue, func(page *bridge.JournalPage) error {
		pages = append(pages, *page)
		return nil
	})
	must(t, err)
	return pages, trimmed
}

func TestReadingCreatesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	s := open(t, Options{Dir: dir})
	paused, err := s.Paused(t.Context())
	must(t, err)
	pages, _ := readJournal(t, s, "")
	if _, err := os.Stat(dir); len(paused)+len(pages) > 0 || err == nil {
		t.Errorf("paused %v, pages %v, directory: %v", paused, pages, err)
	}
}

func TestEverythingSurvivesARestart(t *testing.T) {
	ctx, options := t.Context(), Options{Dir: t.TempDir(), Bridge: "my.bridge"}
	const awkwardKey = "stream/\x00 *.>="
	s := open(t, options)
	services := s.Services()
	position, err := services.Returns.Append(ctx, []byte("record"), time.Hour)
	must(t, err)
	must(t, services.Journal.Append(ctx, &samplePage))
	must(t, services.Journal.Append(ctx, &bridge.JournalPage{Queue: "other"}))
	for _, key := range []string{awkwardKey, "stream/gone", "other"} {
		must(t, services.Store("windows").Put(ctx, key, []byte("value")))
	}
	must(t, services.Store("windows").Delete(ctx, "stream/gone"))
	must(t, services.Store("second").Put(ctx, "stream/second", nil))
	_, err = s.SetPaused(ctx, []string{"b", "a", "c"}, true)
	must(t, err)
	_, err = s.SetPaused(ctx, []string{"c"}, false)
	must(t, err)
	system, spool, err := services.Spool(ctx, "windows", "orders")
	must(t, err)
	sink, err := system.OpenSink(ctx, connectors.SinkOptions{Pipe: "00000000", Window: 1})
	must(t, err)
	must(t, connectors.SendOne(ctx, sink, connectors.Outgoing{To: spool, Message: &message.Message{}}))
	must(t, sink.Close(ctx))
	s.Close()

	s = open(t, options)
	services = s.Services()
	for at, want := range map[uint64]string{position: "record", position + 1: "", 0: ""} {
		if got, err := services.Returns.Read(ctx, at); err != nil || string(got) != want {
			t.Errorf("position %d holds %q, %v", at, got, err)
		}
	}
	if pages, trimmed := readJournal(t, s, samplePage.Queue); trimmed || !reflect.DeepEqual(pages, []bridge.JournalPage{samplePage}) {
		t.Errorf("the journal holds %+v", pages)
	}
	if keys, err := services.Store("windows").Keys(ctx, "stream/"); err != nil || !slices.Equal(keys, []string{awkwardKey}) {
		t.Errorf("keys are %q, %v", keys, err)
	}
	if value, err := services.Store("windows").Get(ctx, awkwardKey); err != nil || string(value) != "value" {
		t.Errorf("the value is %q, %v", value, err)
	}
	if paused, err := s.Paused(ctx); err != nil || !slices.Equal(paused, []string{"a", "b"}) {
		t.Errorf("paused are %q, %v", paused, err)
	}
	system, spool, err = services.Spool(ctx, "windows", "orders")
	must(t, err)
	if info, err := connectors.Inspect(ctx, system, spool); err != nil || info.Ready != 1 {
		t.Errorf("the spool holds %+v, %v", info, err)
	}
}

func TestReturnAddressesLastAsLongAsTheLongestAsks(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir()})
	for _, keep := range []time.Duration{time.Millisecond, 48 * time.Hour, time.Hour} {
		_, err := s.returns.Append(t.Context(), []byte("record"), keep)
		must(t, err)
	}
	info, err := s.returns.opened.Load().stream.Info(t.Context())
	if err != nil || info.Config.MaxAge != 48*time.Hour {
		t.Errorf("the stream is %+v, %v", info, err)
	}
}

func TestTheJournalIsBounded(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), JournalMaxBytes: 2000})
	for run := range uint64(50) {
		page := samplePage
		page.Run = run
		must(t, s.journal.Append(t.Context(), &page))
	}
	if pages, trimmed := readJournal(t, s, ""); !trimmed || len(pages) > 20 || pages[len(pages)-1].Run != 49 {
		t.Errorf("%d pages are left; trimmed: %v", len(pages), trimmed)
	}
}

func TestALaterLayoutIsRefused(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	kv, err := open(t, options).local.Bucket(t.Context())
	must(t, err)
	_, err = kv.PutString(t.Context(), "version", "2")
	must(t, err)
	if _, err := open(t, options).Paused(t.Context()); err == nil || !strings.Contains(err.Error(), `version "2"`) {
		t.Errorf("got %v", err)
	}
}

func TestAPauseReachesOtherInstances(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartNATSCluster(t)
	a, b := sharing(t, "a", cluster.Nodes[0].Addr), sharing(t, "b", cluster.Nodes[1].Addr)
	testbroker.Eventually(t, func() error {
		_, err := a.SetPaused(t.Context(), []string{"orders"}, true)
		return err
	})
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	var paused []string
	b.WatchPaused(ctx, func(names []string) { paused = names; cancel() })
	if !slices.Equal(paused, []string{"orders"}) {
		t.Errorf("the other instance heard of %q", paused)
	}
	_, js := cluster.Connect()
	stream, err := js.Stream(t.Context(), "KV_qbridge_state")
	if err != nil || stream.CachedInfo().Config.Replicas != 3 {
		t.Errorf("the bucket must be replicated: %v", err)
	}
}

// The files in testdata are what a release has stored. They never change.
func TestJournalPageVersion1(t *testing.T) { checkStoredPage(t, "testdata/page-1.hex", samplePage) }

func TestJournalPageVersion2(t *testing.T) {
	page := samplePage
	page.Entries = slices.Clone(page.Entries)
	page.Entries[0].Fate, page.Entries[0].Reason = bridge.Discarded, "a ping"
	checkStoredPage(t, "testdata/page-2.hex", page)
}

func TestJournalPageVersion3(t *testing.T) {
	page := samplePage
	page.Entries = slices.Concat(page.Entries, page.Entries)
	page.Entries[0].Fate, page.Entries[1].TraceID = bridge.Discarded, [16]byte{0: 0x0a, 15: 0x9c}
	checkStoredPage(t, "testdata/page-3.hex", page)
}

func checkStoredPage(t *testing.T, file string, want bridge.JournalPage) {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	stored, err := hex.DecodeString(strings.TrimSpace(string(text)))
	must(t, err)
	if written := encodePage(&want); !bytes.Equal(written, stored) {
		t.Fatalf("wrote %x", written)
	}
	if page, err := decodePage(stored); err != nil || !reflect.DeepEqual(*page, want) {
		t.Errorf("read %+v, %v", page, err)
	}
	for n := range stored {
		if page, err := decodePage(stored[:n]); err == nil && len(page.Entries) >= len(want.Entries) {
			t.Errorf("the first %d bytes read as %+v", n, page)
		}
	}
}

// testdata/layout-1.txt lists each stream, subject and value that the calls below store.
func TestLayoutVersion1(t *testing.T) {
	ctx := t.Context()
	s := open(t, Options{Dir: t.TempDir()})
	_, err := s.returns.Append(ctx, []byte("record"), time.Hour)
	must(t, err)
	must(t, s.journal.Append(ctx, &bridge.JournalPage{Queue: "a/b"}))
	must(t, s.Services().Store("win dows").Put(ctx, "a.b", []byte("value")))
	_, err = s.SetPaused(ctx, []string{"orders"}, true)
	must(t, err)
	kv := s.local.Opened()
	_, err = kv.PutString(ctx, "owners", `{"ID":{"instance":"web-0","owns":["orders"],"short":true}}`) // package lease tests the writing
	must(t, err)
	_, spool, err := s.spool(ctx, "windows", "orders")
	must(t, err)

	lines := []string{"spool " + spool.String()}
	for info := range kv.JS.ListStreams(ctx).Info() {
		stream, err := kv.JS.Stream(ctx, info.Config.Name)
		must(t, err)
		for position := range info.State.LastSeq {
			stored, err := stream.GetMsg(ctx, position+1)
			must(t, err)
			lines = append(lines, info.Config.Name+" "+stored.Subject+" "+string(stored.Data))
		}
	}
	slices.Sort(lines)
	want, err := os.ReadFile("testdata/layout-1.txt")
	must(t, err)
	if got := strings.Map(printable, strings.Join(lines, "\n")) + "\n"; got != string(want) {
		t.Errorf("stored:\n%s", got)
	}
}

func printable(r rune) rune {
	if r < ' ' && r != '\n' {
		return '.'
	}
	return r
}
