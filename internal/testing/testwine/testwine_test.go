package testwine

import (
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
	if _, err := os.Stat(filepath.Join(os.Getenv("SystemRoot"), "system32", "bcryptprimitives.dll")); err != nil {
		t.Fatal(err)
	}
	t.Log(os.Getenv("GREETING"), "from", runtime.GOOS)
}
