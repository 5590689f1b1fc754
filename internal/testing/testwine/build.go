package testwine

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const compiler = "x86_64-w64-mingw32-gcc"

// Source returns the absolute path of a file or folder that is given from the repository's root.
func Source(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(filepath.Dir(strings.TrimSpace(mustRun(t, exec.Command("go", "env", "GOMOD")))), name)
}

// InstallDLL compiles a library into the computer's system32. The arguments are C files and the compiler's flags.
func (c *Computer) InstallDLL(name string, args ...string) {
	c.t.Helper()
	library := c.DriveC("windows", "system32", name)
	_ = os.Remove(library) // it may be a link into the pristine prefix
	mustRun(c.t, exec.Command(compiler, slices.Concat([]string{"-shared", "-O1", "-Wall", "-Werror", "-o", library}, args)...))
}

// Build compiles a command for Windows, and returns its path. The folder is given from the repository's root.
func Build(t testing.TB, folder string) string {
	t.Helper()
	return build(t, folder, ".exe", "build")
}

// BuildTest is Build for a package's tests.
func BuildTest(t testing.TB, folder string) string {
	t.Helper()
	return build(t, folder, ".test.exe", "test", "-c", "-vet=off")
}

var building sync.Mutex

// build keeps the program in the user's cache, so that Go links it again only after a change.
func build(t testing.TB, folder, suffix string, verb ...string) string {
	t.Helper()
	Need(t)
	building.Lock()
	defer building.Unlock()
	source := Source(t, folder)
	dir := testbroker.Cached(t, fmt.Sprintf("windows-programs-%.4x", sha256.Sum256([]byte(source))), func(string) error { return nil })
	program := filepath.Join(dir, filepath.Base(source)+suffix)
	cmd := exec.Command("go", append(verb, "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", program, ".")...)
	cmd.Dir, cmd.Env = source, append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
	mustRun(t, cmd)
	return program
}

// Test runs those of a package's tests that match the pattern, in the package's folder and with more environment
// variables. It fails unless some ran and all passed, and returns what they printed.
func (c *Computer) Test(folder, pattern string, env ...string) string {
	c.t.Helper()
	cmd := c.Command(BuildTest(c.t, folder), "-test.v", "-test.timeout=20m", "-test.run="+pattern)
	cmd.Dir, cmd.Env = Source(c.t, folder), append(cmd.Env, env...)
	out := mustRun(c.t, cmd)
	if !strings.Contains(out, "--- PASS") {
		c.t.Fatalf("no test of %s ran:\n%s", folder, out)
	}
	return out
}
