package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/internal/ops/migrate"
)

func TestTheRateOfAMoveLeavesOutWhatArrivedBeforeItsFirstReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		bar := progressBar{app: &app{}}
		bar.Stdout = &out
		for _, settled := range []int64{500, 600} {
			if err := bar.show(migrate.Progress{Settled: settled, Left: 1000 - settled}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * time.Second)
		}
		if want := "500 of 1000\n600 of 1000, 50/s, 8s left\n"; out.String() != want {
			t.Errorf("got %q, want %q", &out, want)
		}
	})
}
