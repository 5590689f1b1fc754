package daemon

import (
	"os"
	"path/filepath"
	"testing"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// watched returns a watch on one file and on a glob beside it, and a function that rereads them.
func watched(t *testing.T) (w *watch, path string, read func(during func())) {
	t.Helper()
	w, path = new(watch), filepath.Join(t.TempDir(), "main")
	write(t, path, "1")
	read = func(during func()) {
		w.around(func() ([]string, []string) {
			during()
			return []string{path}, []string{path + ".*"}
		})
	}
	read(func() {})
	return w, path, read
}

func wantPolls(t *testing.T, w *watch, want ...bool) {
	t.Helper()
	for i, changed := range want {
		if w.changed() != changed {
			t.Fatalf("poll %d reports a change: %t", i+1, !changed)
		}
	}
}

func TestWatchWaitsForAFileToSettle(t *testing.T) {
	w, path, read := watched(t)
	wantPolls(t, w, false, false)
	write(t, path, "12")
	wantPolls(t, w, false)
	write(t, path, "123")
	wantPolls(t, w, false, true)
	read(func() {})
	wantPolls(t, w, false, false)
}

func TestWatchSeesFilesComeAndGo(t *testing.T) {
	w, path, read := watched(t)
	write(t, path+".extra", "1")
	wantPolls(t, w, false, true)
	read(func() {})
	if err := os.Remove(path + ".extra"); err != nil {
		t.Fatal(err)
	}
	wantPolls(t, w, false, true)
}

func TestWatchSeesAChangeMadeDuringARead(t *testing.T) {
	w, path, read := watched(t)
	read(func() { write(t, path, "12") })
	wantPolls(t, w, false, true)
	read(func() { write(t, path+".extra", "1") })
	wantPolls(t, w, false, true)
}
