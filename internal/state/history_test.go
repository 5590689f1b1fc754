package state

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

func TestAHistoryKeepsItsFormat(t *testing.T) {
	t.Parallel()
	began := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := []Period{{
		Began: began, Position: 7, Home: "cloud", Verified: true, Moving: true, Backlog: map[string]int64{"legacy": 1000}, Received: map[string]int64{"cloud": 1},
		Counters: map[string]*connectors.Counters{
			"cloud":  {Created: began.Add(-5 * time.Second), Received: 9, Held: 4, Acknowledged: connectors.Unknown, Deliveries: map[string]int64{"app 1767323040": 5}},
			"legacy": {Restarted: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Received: 1200, Held: 1000, Acknowledged: 200, Rejected: 3, Margin: 2},
		},
	}}
	wantHistoryStoredAs(t, "testdata/history-1.json", want)
	if _, err := decodeHistory([]byte(`{"version": 2}`)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gives %v", err)
	}
}

func TestTheHistoryOfALogKeepsItsFormat(t *testing.T) {
	t.Parallel()
	log := &connectors.Log{ID: "AQIDBAUGBwgJCgsMDQ4PEA", Group: "workers", Members: 2, Partitions: []connectors.LogPartition{
		{First: 10, Next: 25, End: 40, Skipped: 3}, {Next: connectors.Unknown, End: 5},
	}}
	wantHistoryStoredAs(t, "testdata/history-1-log.json", []Period{{
		Began: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Position: 7, Home: "log", HandOver: true,
		Counters: map[string]*connectors.Counters{"log": {Received: connectors.Unknown, Held: 20, Acknowledged: connectors.Unknown, Log: log}},
	}})
}

func TestWhatCountsLeaveOutKeepsItsFormat(t *testing.T) {
	t.Parallel()
	began := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	wantHistoryStoredAs(t, "testdata/history-1-purges.json", []Period{{Began: began, Counters: map[string]*connectors.Counters{
		"cloud":  {PurgesSince: began.Add(-time.Hour), Purged: began.Add(-time.Minute), Discards: true, Full: true},
		"legacy": {Unsettled: 3},
	}}})
}

func wantHistoryStoredAs(t *testing.T, file string, want []Period) {
	t.Helper()
	s := open(t, Options{Dir: t.TempDir()})
	must(t, s.UpdateHistory(t.Context(), "shop/orders", func([]Period) []Period { return want }))
	golden, err := os.ReadFile(file)
	must(t, err)
	stored, _, err := s.main.Opened().Read(t.Context(), "history.shop=2Forders")
	must(t, err)
	if !bytes.Equal(stored, bytes.TrimSpace(golden)) {
		t.Errorf("it is stored as %s", stored)
	}
	if got, err := s.History(t.Context(), "shop/orders"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is read as %+v, %v", got, err)
	}
}
