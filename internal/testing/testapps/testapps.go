// Package testapps runs other people's software in tests, at pinned versions. Such tests are named TestApp..., and run
// only with the flag -apps, which "make test-apps" gives.
package testapps

import (
	"flag"
	"testing"
)

var wanted = flag.Bool("apps", false, "also test with software from Maven Central, PyPI and npm")

// Need skips the test unless -apps was given.
func Need(t *testing.T) {
	t.Helper()
	if !*wanted {
		t.Skip("make test-apps runs this")
	}
}
