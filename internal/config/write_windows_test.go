package config

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAFileIsReplacedOnceItsReaderHasClosedIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	if err := errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.WriteFile(path+".new", []byte("new"), 0o600)); err != nil {
		t.Fatal(err)
	}
	reader, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if os.Rename(path+".new", path) == nil {
		t.Skip("this Windows replaces open files")
	}
	time.AfterFunc(20*time.Millisecond, func() { _ = reader.Close() })
	err = replaceFile(path+".new", path)
	if text, _ := os.ReadFile(path); err != nil || string(text) != "new" {
		t.Errorf("got %q, %v", text, err)
	}
}
