// Package integration drives the built binary against real brokers.
//
// The binary is built once, without the race detector unless QBRIDGE_TEST_RACE is set. QBRIDGE_TEST_BINARY names one
// to use instead.
package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var binaryDir string

func TestMain(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "qbridge-binary-"); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(binaryDir) }()
	m.Run()
}

// dependOnSources looks at every file, which tells go test that its cached results depend on them.
func dependOnSources() {
	_ = filepath.WalkDir("..", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == ".git" {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
}

var buildBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("QBRIDGE_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	dependOnSources()
	path := filepath.Join(binaryDir, "qbridge")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// These are the settings of packaging/dist.
	args, cgo := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", path}, "CGO_ENABLED=0"
	if os.Getenv("QBRIDGE_TEST_RACE") != "" {
		args, cgo = append(args, "-race"), "CGO_ENABLED=1"
	}
	build := exec.Command("go", append(args, "../cmd/qbridge")...)
	build.Env = append(os.Environ(), cgo)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// binaryPath returns the qbridge under test.
func binaryPath(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	if err != nil {
		t.Fatalf("build qbridge: %v", err)
	}
	return path
}

// site is a directory with a qbridge.yaml, in which commands run. Its methods fail the test on any error.
type site struct {
	t    testing.TB
	dir  string
	http string   // host:port of the bridge's HTTP server
	env  []string // added to the environment of each command

	// command, if set, makes a command of another qbridge than the one that binaryPath returns.
	command func(args ...string) *exec.Cmd
}

// newSite makes a site with the given configuration; see configure.
func newSite(t testing.TB, format string, args ...any) *site {
	t.Helper()
	binaryPath(t)
	s := &site{t: t, dir: t.TempDir(), http: testbroker.FreeAddr(t)}
	s.configure(format, args...)
	return s
}

var (
	versionKey = regexp.MustCompile(`(?m)^version:`)
	httpKey    = regexp.MustCompile(`(?m)^http:`)
)

// configure replaces qbridge.yaml. It adds "version" and "http" at the end where the text lacks them, so lines keep
// their numbers.
func (s *site) configure(format string, args ...any) {
	s.t.Helper()
	text := strings.TrimRight(fmt.Sprintf(format, args...), "\t\n") + "\n"
	if !versionKey.MatchString(text) {
		text += "version: 1\n"
	}
	if !httpKey.MatchString(text) {
		text += "http: " + s.http + "\n"
	}
	s.writeFile("qbridge.yaml", text)
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

// writeFile replaces a file in one step.
func (s *site) writeFile(name, text string) {
	s.t.Helper()
	path := s.path(name)
	noError(s.t, os.MkdirAll(filepath.Dir(path), 0o750))
	noError(s.t, os.WriteFile(path+".new", []byte(text), 0o600))
	noError(s.t, os.Rename(path+".new", path))
}

func (s *site) readFile(name string) string {
	s.t.Helper()
	text, err := os.ReadFile(s.path(name))
	noError(s.t, err)
	return string(text)
}

// run runs a command to its end, whatever its exit code.
func (s *site) run(args ...string) commandResult {
	s.t.Helper()
	return s.runWithInput("", args...)
}

func (s *site) runWithInput(stdin string, args ...string) commandResult {
	s.t.Helper()
	p := &process{site: s, args: args, stdin: stdin}
	p.launch()
	return p.wait()
}

// mustRun runs a command that must succeed.
func (s *site) mustRun(args ...string) commandResult {
	s.t.Helper()
	return s.run(args...).want(0)
}

// commandResult is what a finished command left.
type commandResult struct {
	t              testing.TB
	args           []string
	code           int
	stdout, stderr string
}

// want checks the exit code, and that each fragment was printed on either stream.
func (r commandResult) want(code int, fragments ...string) commandResult {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("qbridge %q exited with %d, want %d\n%s%s", r.args, r.code, code, r.stdout, r.stderr)
	}
	for _, fragment := range fragments {
		if !strings.Contains(r.stdout+r.stderr, fragment) {
			r.t.Fatalf("the output of qbridge %q lacks %q:\n%s%s", r.args, fragment, r.stdout, r.stderr)
		}
	}
	return r
}

// jsonLines decodes the output of a command that was given --json.
func jsonLines[T any](r commandResult) []T {
	r.t.Helper()
	var objects []T
	for line := range bytes.Lines([]byte(r.stdout)) {
		var object T
		if err := json.Unmarshal(line, &object); err != nil {
			r.t.Fatalf("qbridge %q printed %q: %v", r.args, line, err)
		}
		objects = append(objects, object)
	}
	return objects
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
