package mqrt

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testwine"
)

// The simulated library judges the other constants and the layouts, but returns only some of the codes.
func TestWindowsHeaderHasTheSameCodes(t *testing.T) {
	testwine.Need(t)
	header, err := os.ReadFile("/usr/share/mingw-w64/include/mq.h")
	if err != nil {
		t.Fatal(err)
	}
	for code, name := range codeNames {
		if !regexp.MustCompile(fmt.Sprintf(`#define %s \(\(HRESULT\)0x%X\)`, name, uint32(code))).Match(header) {
			t.Errorf("the header does not have %v", code)
		}
	}
}
