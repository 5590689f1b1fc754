package mqi

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestWindowsLooksOnPATHButNotInTheWorkingDirectory(t *testing.T) {
	client := t.TempDir()
	t.Setenv("MQ_INSTALLATION_PATH", "")
	t.Setenv("PATH", "."+string(os.PathListSeparator)+client)
	if places := usualPlaces("windows"); len(places) != 3 || places[1] != filepath.Join(client, "mqm.dll") {
		t.Error(places)
	}
	if places := usualPlaces("linux"); slices.Contains(places, filepath.Join(client, "libmqm_r.so")) {
		t.Error(places)
	}
}
