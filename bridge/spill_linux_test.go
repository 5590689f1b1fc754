package bridge_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// truncateOpenFiles empties the files that this process has open in a directory, though they have no names.
func (r *rig) truncateOpenFiles(dir string) {
	r.Helper()
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	r.must(err)
	found := false
	for _, descriptor := range descriptors {
		if name, _ := os.Readlink(descriptor); strings.HasPrefix(name, dir+"/") {
			r.must(os.Truncate(descriptor, 0))
			found = true
		}
	}
	if !found {
		r.Fatal("nothing is on disk")
	}
}

func TestNoMessageGoesOnWithoutTheBodyThatItsFileHasLost(t *testing.T) {
	for _, delivery := range []foreignq.Delivery{foreignq.AtLeastOnce, foreignq.AtMostOnce} {
		for _, stops := range []bool{false, true} {
			dir := t.TempDir()
			t.Setenv("TMPDIR", dir)
			withRig(t, func(r *rig) {
				r.config.MaxInFlight, r.orders.Delivery = 64*kib, delivery
				r.b.onSend = func(connectors.Outgoing) error { return connectors.ErrFull }
				r.start()
				sent := sized(1, 100*kib)
				r.a.put("orders", sent...)
				r.pass(time.Minute)
				r.truncateOpenFiles(dir)
				r.b.do(func() { r.b.onSend = nil })
				if stops {
					r.start()
				}
				r.pass(time.Minute)
				r.wantParked()
				if delivery == foreignq.AtLeastOnce {
					r.wantBodies(r.b, "orders", bodies(sent)...)
					return
				}
				r.wantBodies(r.b, "orders")
				if !stops && r.pipe("orders", "a").Dropped != 1 || !strings.Contains(r.log.String(), "lost") {
					t.Errorf("the loss is not counted, or not logged:\n%s", &r.log)
				}
			})
		}
	}
}
