package testwine

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestWindowsRunsATestBinary(t *testing.T) {
	out := Start(t).Test("internal/testing/testwine", "^TestGuest$", "GREETING=héllo")
	if !strings.Contains(out, "héllo from windows") {
		t.Error(out)
	}
}

func TestGuest(t *testing.T) {
	if runtime.GOOS != "windows" {
		t.Skip("TestWindowsRunsATestBinary runs this")
	}
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "file"), nil, 0o600), os.RemoveAll(dir)); err != nil {
		t.Fatal(err)
	}
	t.Log(os.Getenv("GREETING"), "from", runtime.GOOS)
}
