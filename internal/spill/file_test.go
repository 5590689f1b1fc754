package spill

import (
	"os"
	"testing"
)

func TestAKilledProcessLeavesNoBodyOnDisk(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	var store Store
	body, err := store.Put([]byte("a payment"))
	if err != nil {
		t.Fatal(err)
	}
	_ = body.segment.file.Close() // which is all that the system does for such a process
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%v is left: %v", left, err)
	}
}
