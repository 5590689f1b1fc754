package daemon

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// watch notices changes to a configuration's files. It polls, because that works alike for editors, network mounts
// and the swapped symbolic link through which Kubernetes updates a ConfigMap.
type watch struct {
	files, globs []string
	loaded       snapshot // the files as they were when last read
	previous     snapshot // as they were at the last poll
}

// snapshot has an entry for each file that exists.
type snapshot map[string]fs.FileInfo

func (w *watch) look() snapshot {
	paths := slices.Clone(w.files)
	for _, glob := range w.globs {
		matches, _ := filepath.Glob(glob) // the loader has checked the pattern
		paths = append(paths, matches...)
	}
	now := snapshot{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			now[path] = info
		}
	}
	return now
}

func (s snapshot) equal(other snapshot) bool {
	return maps.EqualFunc(s, other, func(a, b fs.FileInfo) bool {
		return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
	})
}

// changed reports whether the files differ from those last read, and have stayed as they are since the last call.
// A file that is half written may be valid, and would stop the pipes that it lacks.
func (w *watch) changed() bool {
	now := w.look()
	settled := now.equal(w.previous)
	w.previous = now
	return settled && !now.equal(w.loaded)
}

// around calls read, which returns what to watch from now on. A change made while it runs counts as still to be read.
func (w *watch) around(read func() (files, globs []string)) {
	old := *w
	began, before := time.Now(), old.look()
	w.files, w.globs = read()
	w.loaded = w.look()
	if !before.equal(old.look()) {
		w.loaded = nil
	}
	maps.DeleteFunc(w.loaded, func(path string, info fs.FileInfo) bool {
		return before[path] == nil && info.ModTime().After(began)
	})
}
