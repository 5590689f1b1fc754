// Package testwine runs Windows programs in tests, under Debian's Wine. Such tests are named TestWindows..., and run only
// with the flag -wine, which "make test-windows" gives after it has installed Wine and the compiler.
package testwine

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// Debian's own wrappers would start a server that ends with its last client.
const (
	loader = "/usr/lib/wine/wine64"
	server = "/usr/lib/wine/wineserver64"
)

var wanted = flag.Bool("wine", false, "also test the Windows programs, under Wine")

// Need skips the test unless -wine was given.
func Need(t testing.TB) {
	t.Helper()
	if !*wanted {
		t.Skip("make test-windows runs this")
	}
	for _, program := range []string{loader, server, compiler} {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("%v: make test-windows installs it", err)
		}
	}
}

// A Computer is a Windows of one test's own: a drive C:, a registry and a service manager. Drive Z: is this machine's
// root, and the network is this machine's.
type Computer struct {
	t       testing.TB
	prefix  string
	logFile string
}

// Start boots a computer, which is stopped with all its programs when the test ends. It calls Need.
func Start(t testing.TB) *Computer {
	t.Helper()
	Need(t)
	original := pristinePrefix(t)
	dir, err := os.MkdirTemp(filepath.Dir(original), "wine-run-") // on the same file system, for the links
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	c := &Computer{t: t, prefix: filepath.Join(dir, "prefix")}
	mustRun(t, exec.Command("cp", "--archive", "--link", original, c.prefix))
	// Wine would write the registry through a link.
	registry, _ := filepath.Glob(filepath.Join(original, "*.reg"))
	mustRun(t, exec.Command("cp", slices.Concat([]string{"--remove-destination"}, registry, []string{c.prefix})...))
	c.InstallDLL("bcryptprimitives.dll", Source(t, "internal/testing/testwine/testdata/bcryptprimitives.c"), "-Wl,--image-base=0x180000000")
	t.Cleanup(c.boot())
	return c
}

// pristinePrefix returns a prefix in the user's cache, which no test runs in.
func pristinePrefix(t testing.TB) string {
	t.Helper()
	version := strings.Fields(mustRun(t, exec.Command(loader, "--version")))[0]
	return testbroker.Cached(t, version+"-prefix-1", func(dir string) error {
		c := &Computer{t: t, prefix: dir}
		stop := c.boot() // the first boot fills the prefix
		stop()
		return nil
	})
}

// boot starts the prefix's server and Wine's own services. Their output goes to a file, or else they would keep the
// first program's pipes open.
func (c *Computer) boot() (stop func()) {
	c.t.Helper()
	c.logFile = filepath.Join(c.t.TempDir(), "wine.log")
	running := testbroker.StartProgram(c.t, c.logFile, "env", "WINEPREFIX="+c.prefix, server, "--foreground", "--persistent")
	running.Await(func() error { return c.command(server, "--kill=0").Run() }) // signal 0 only asks
	log, err := os.OpenFile(c.logFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	first := c.Command("cmd", "/c", "exit")
	first.Stdout, first.Stderr = log, log
	first.Env = append(first.Env, "WINEDEBUG=-all,+eventlog")
	if err := first.Run(); err != nil {
		c.t.Fatalf("boot Wine: %v\n%s", err, c.EventLog())
	}
	return func() { _ = c.command(server, "--kill").Run() } // this prefix's server alone, and its programs
}

// Command returns a command that runs a Windows program, or one of Wine's own such as sc. Append to its Env for more
// variables. Killing its process ends the program as TerminateProcess would.
func (c *Computer) Command(program string, args ...string) *exec.Cmd {
	return c.command(loader, append([]string{program}, args...)...)
}

func (c *Computer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// Without .NET and the browser, Wine downloads nothing. The locale decides how it reads arguments.
	cmd.Env = append(os.Environ(), "WINEPREFIX="+c.prefix, "WINESERVER="+server, "WINEDEBUG=-all",
		"WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=d", "DISPLAY=", "LC_ALL=C.UTF-8", "QBRIDGE_STATE_DIR=")
	cmd.WaitDelay = time.Second // a child of the program may hold its pipes
	return cmd
}

// Run fails the test unless the program succeeds, and returns all that it printed.
func (c *Computer) Run(program string, args ...string) string {
	c.t.Helper()
	return mustRun(c.t, c.Command(program, args...))
}

// EventLog returns what services have reported. Wine keeps no log, but prints each event as a line: "err:eventlog:",
// "warn:eventlog:" or "trace:eventlog:", and the start of its text as a C string.
func (c *Computer) EventLog() string {
	text, _ := os.ReadFile(c.logFile) // boot has made it
	return string(text)
}

// DriveC returns where a file of drive C: is on this machine.
func (c *Computer) DriveC(names ...string) string {
	return filepath.Join(append([]string{c.prefix, "drive_c"}, names...)...)
}

// Path returns the name that Windows programs have for an absolute path of this machine.
func Path(path string) string { return "Z:" + strings.ReplaceAll(path, "/", `\`) }

func mustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
