package state

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"
)

func TestAStandInKeepsItsFormat(t *testing.T) {
	t.Parallel()
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	s := open(t, Options{Dir: t.TempDir(), JournalMaxAge: time.Hour})
	must(t, s.UpdateStandIn(t.Context(), "shop/orders", "legacy", func(seen *StandIn) {
		*seen = StandIn{Since: since, Missing: since.Add(time.Hour), Vanished: 60, VanishedAt: since.Add(time.Hour)}
		for _, b := range []Backlog{{5, 400}, {7, 1000}, {8, 30}, {9, 30}} {
			seen.AddBacklog(b)
		}
	}))
	golden, err := os.ReadFile("testdata/standin-1.json")
	must(t, err)
	stored, _, err := s.main.Opened().Read(t.Context(), "standin.shop=2Forders.legacy")
	must(t, err)
	if !bytes.Equal(stored, bytes.TrimSpace(golden)) {
		t.Errorf("it is stored as %s", stored)
	}
	got, err := s.StandIn(t.Context(), "shop/orders", "legacy")
	if err != nil || !got.Since.Equal(since) || len(got.Backlogs) != 2 || !got.Missing.IsZero() || got.Vanished != 0 {
		t.Errorf("after the journal's age limit it is read as %+v, %v", got, err)
	}
	if _, err := s.decodeStandIn([]byte(`{"version": 2}`)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gives %v", err)
	}
}

func TestAMarkerKeepsItsFormat(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: t.TempDir(), JournalMaxAge: time.Hour})
	must(t, s.UpdateStandIn(t.Context(), "orders", "legacy", func(seen *StandIn) {
		at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
		*seen = StandIn{Marked: "orders", MarkerLost: at, Counted: at, Unacknowledged: 7, Margin: 3}
	}))
	golden, err := os.ReadFile("testdata/standin-1-marked.json")
	must(t, err)
	stored, _, err := s.main.Opened().Read(t.Context(), "standin.orders.legacy")
	must(t, err)
	if !bytes.Equal(stored, bytes.TrimSpace(golden)) {
		t.Errorf("it is stored as %s", stored)
	}
	if got, err := s.decodeStandIn(golden); err != nil || got.Marked != "orders" || !got.MarkerLost.IsZero() {
		t.Errorf("after the journal's age limit it is read as %+v, %v", got, err)
	}
}
