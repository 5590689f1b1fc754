package state

import (
	"bytes"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestQuietKeepsItsFormat(t *testing.T) {
	t.Parallel()
	golden, err := os.ReadFile("testdata/quiet-1.json")
	must(t, err)
	since := time.UnixMilli(1767323045000)
	key, want := QuietKeyOf(bridge.RoleStandIn, "shop/orders"), Quiet{Since: since, Until: since.Add(time.Hour)}
	local, shared := open(t, Options{Dir: t.TempDir()}), sharing(t, "one", testbroker.StartNATS(t).Addr)
	for _, s := range []*State{local, shared} {
		must(t, s.UpdateQuiet(t.Context(), "legacy", func(sources map[QuietKey]Quiet) { sources[key] = want }))
		if got, err := s.Quiet(t.Context(), "legacy"); err != nil || got[key] != want {
			t.Errorf("it is read as %v, %v", got, err)
		}
	}
	inFile, err := os.ReadFile(local.options.Dir + "/qbridge.quiet.legacy")
	must(t, err)
	inBucket, err := shared.main.Read(t.Context(), "quiet.legacy")
	must(t, err)
	if golden = bytes.TrimSpace(golden); !bytes.Equal(inFile, golden) || !bytes.Equal(inBucket, golden) {
		t.Errorf("it is stored as %s and %s", inFile, inBucket)
	}
	if local.Exists() {
		t.Error("the embedded store was opened")
	}
	if _, err := decodeQuiet([]byte(`{"version": 2, "sources": []}`)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gives %v", err)
	}
	if got, err := decodeQuiet(golden[:len(golden)-2]); err != nil || len(got) > 0 {
		t.Errorf("a torn record gives %v, %v", got, err)
	}
}

func TestAnswersKeepTheirFormatAndOutlastAStop(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := New(Options{Dir: dir})
	position, err := first.returns.Append(t.Context(), []byte("\x01a record"), time.Hour)
	must(t, err)
	first.returns.NoteAnswer(position<<16 | 2)
	first.Close()

	s := open(t, Options{Dir: dir})
	golden, err := os.ReadFile("testdata/answers-1.hex")
	must(t, err)
	if stored, err := s.returns.Read(t.Context(), position+1); err != nil || hex.EncodeToString(stored) != strings.TrimSpace(string(golden)) {
		t.Errorf("it is stored as %x, %v", stored, err)
	}
	var seen []uint64
	must(t, s.returns.Scan(t.Context(),
		func(position uint64, _ []byte) error { seen = append(seen, position); return nil }, func(place uint64) { seen = append(seen, place) }))
	if !slices.Equal(seen, []uint64{1, 1<<16 | 2}) {
		t.Errorf("the scan gave %v", seen)
	}
}
