package state

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"
)

func TestProgressKeepsItsFormatAndIsFollowed(t *testing.T) {
	t.Parallel()
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	s := open(t, Options{Dir: t.TempDir()})
	var reader ProgressReader
	if all, err := reader.Read(t.Context(), s); err != nil || len(all) > 0 || s.Exists() {
		t.Fatalf("with no store, reading gives %v and %v, and leaves one: %t", all, err, s.Exists())
	}
	for _, change := range []func(*Progress){
		func(p *Progress) { p.Move = &Move{"legacy", "cloud", at, new(int64(5000))} },
		func(p *Progress) {
			p.Verdict = &Verdict{"failed", at.Add(time.Hour), "cloud", []string{"3 waiting on legacy"}}
		},
	} {
		var want Progress
		change(&want)
		must(t, s.UpdateProgress(t.Context(), "shop/orders", change))
		all, err := reader.Read(t.Context(), s)
		if got := all["shop/orders"]; err != nil || got.Move == nil || (got.Verdict == nil) != (want.Verdict == nil) {
			t.Fatalf("it is read as %+v, %v", all, err)
		}
	}
	golden, err := os.ReadFile("testdata/progress-1.json")
	must(t, err)
	stored, _, err := s.main.Opened().Read(t.Context(), "progress.shop=2Forders")
	must(t, err)
	if !bytes.Equal(stored, bytes.TrimSpace(golden)) {
		t.Errorf("it is stored as %s", stored)
	}
	if _, err := decodeProgress([]byte(`{"version": 2}`)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gives %v", err)
	}
	if damaged, err := decodeProgress(golden[:len(golden)-9]); err != nil || damaged.Verdict != nil {
		t.Errorf("a damaged record gives %+v, %v", damaged, err)
	}
}
