package winservice

import (
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testwine"
)

func TestWindowsRunsThisPackagesTests(t *testing.T) {
	testwine.Start(t).Test("internal/daemon/winservice", ".")
}
