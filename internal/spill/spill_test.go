package spill

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// room is a budget of so many free bytes.
type room struct{ free int64 }

func (r *room) TryReserve(bytes int64) bool {
	if bytes > r.free {
		return false
	}
	r.free -= bytes
	return true
}
func (*room) Reserve(context.Context, int64) error { return context.Canceled }
func (r *room) Release(bytes int64)                { r.free += bytes }
func (*room) Standing() int64                      { return 0 }

func TestArrivalsWithNoRoomWaitOnDiskAndKeepTheirTurn(t *testing.T) {
	budget := &room{free: 2500}
	p := Prefetch{Budget: budget}
	sizes := []int{1000, 2000, 1000}
	places, bodies := make([]Place, len(sizes)), make([][]byte, len(sizes))
	for i, size := range sizes {
		places[i], bodies[i] = p.Admit(int64(size)), bytes.Repeat([]byte{byte(i)}, size)
		p.Keep(&places[i], &bodies[i])
	}
	if bodies[0] == nil || p.Bytes() != 3000 || budget.free != 1500 {
		t.Fatalf("%d bytes are on disk and %d are free; the third must not take the room that the second needs", p.Bytes(), budget.free)
	}
	p.Spill(&places[0], &bodies[0])
	if bodies[0] != nil || budget.free != 2500 {
		t.Fatalf("after Spill, %d bytes are in memory and %d are free", len(bodies[0]), budget.free)
	}
	for i, size := range sizes {
		claimed := p.Claim(&places[i])
		reserved, err := p.Load(&places[i], &bodies[i])
		if !claimed || err != nil || reserved != int64(size) || !bytes.Equal(bodies[i], bytes.Repeat([]byte{byte(i)}, size)) {
			t.Fatalf("message %d came back with %d bytes and %d reserved: %v", i, len(bodies[i]), reserved, err)
		}
		budget.Release(reserved)
	}
	if next := p.Admit(1); !next.HasRoom() || len(p.all) > 0 {
		t.Errorf("afterwards %d files are open, and an arrival is at %+v", len(p.all), next)
	}
}

func TestWithNoTemporaryDirectory(t *testing.T) {
	state := filepath.Join(t.TempDir(), "state")
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, filepath.Join(state, "missing"))
	}
	var log strings.Builder
	p := Prefetch{Budget: &room{}, Log: slog.New(slog.NewTextHandler(&log, nil))}
	defer p.Close()
	keep := func() []byte {
		place, body := p.Admit(Smallest), make([]byte, Smallest)
		p.Keep(&place, &body)
		return body
	}
	if len(keep())+len(keep()) != 2*Smallest || strings.Count(log.String(), "TMPDIR") != 1 {
		t.Errorf("bodies must stay in memory, with one warning: %s", &log)
	}
	SetFallback(state)
	defer fallback.Store(nil)
	if keep() != nil {
		t.Error("the fallback directory was not used")
	}
	p.Close()
	if left, err := os.ReadDir(state); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

// A source may get room for a body that is on disk, and be told to give that up before it has loaded the body.
func TestABodyOnDiskSurvivesASecondSpill(t *testing.T) {
	budget := &room{}
	p := Prefetch{Budget: budget}
	defer p.Close()
	want := bytes.Repeat([]byte("x"), Smallest)
	place, body := p.Admit(Smallest), want
	p.Keep(&place, &body)
	budget.free = Smallest
	p.Claim(&place)
	p.Spill(&place, &body)
	if _, err := p.Load(&place, &body); err != nil || !bytes.Equal(body, want) || budget.free != Smallest {
		t.Errorf("it came back with %d bytes, and %d are free: %v", len(body), budget.free, err)
	}
}

// A file system that fails to write a page back may return zeros for it later.
func TestABodyThatTheDiskHasChangedIsNotLoaded(t *testing.T) {
	var s Store
	defer s.Close()
	body, err := s.Put([]byte("an order"))
	if err == nil {
		_, err = body.segment.file.WriteAt(make([]byte, 2), 3)
	}
	if err != nil {
		t.Fatal(err)
	}
	if data, err := body.Load(nil); err == nil {
		t.Errorf("it loaded %q", data)
	}
}
