package integration

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testwine"
)

// wineSite is a site whose commands are those of the Windows program.
type wineSite struct {
	*site
	computer *testwine.Computer
	program  string
}

func newWineSite(t *testing.T, format string, args ...any) *wineSite {
	t.Helper()
	s := &wineSite{&site{t: t, dir: filepath.Join(t.TempDir(), "my bridge"), http: testbroker.FreeAddr(t)}, testwine.Start(t), testwine.Build(t, "cmd/qbridge")}
	s.configure(format, args...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.computer.EventLog())
		}
	})
	return s
}

func (s *wineSite) exec(program string, args ...string) commandResult {
	var stdout, stderr bytes.Buffer
	cmd := s.computer.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &stdout, &stderr
	_ = cmd.Run() // the outcome is in cmd.ProcessState
	return commandResult{s.t, args, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (s *wineSite) qbridge(args ...string) commandResult { return s.exec(s.program, args...) }

// awaitService waits until what the service manager says of the service holds each fragment.
func (s *wineSite) awaitService(fragments ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		said := strings.Join(strings.Fields(s.exec("sc", "query", "qbridge").stdout), " ")
		for _, fragment := range fragments {
			if !strings.Contains(said, fragment) {
				return fmt.Errorf("the service manager says %q, want %q", said, fragment)
			}
		}
		return nil
	})
}

func (s *wineSite) awaitEvent(level, fragment string, n int) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		seen := 0
		for line := range strings.Lines(s.computer.EventLog()) {
			if strings.Contains(line, level+":eventlog:") && strings.Contains(line, fragment) {
				seen++
			}
		}
		if seen < n {
			return fmt.Errorf("the event log says %q %d times as %s, want %d", fragment, seen, level, n)
		}
		return nil
	})
}

func TestWindowsService(t *testing.T) {
	testwine.Need(t)
	t.Parallel()
	posted, answer := make(chan struct{}, 1), make(chan struct{})
	home := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case posted <- struct{}{}:
			<-answer
		default:
			t.Error("a message was posted again")
		}
	}))
	t.Cleanup(home.Close)
	letAnswer := sync.OnceFunc(func() { close(answer) })
	t.Cleanup(letAnswer)
	v := testbroker.NewVHost(t)
	s := newWineSite(t, `
drain_timeout: 3m
confirm_timeout: 3m
systems:
  windows: {kind: msmq, url: %q}
  rabbit: {kind: rabbitmq, url: %q}
queues:
  ledger: {home: windows, foreign_in: [rabbit]}`, home.URL, v.URL)
	good := s.readFile("qbridge.yaml")

	s.qbridge("service", "uninstall").want(1, "no service named qbridge")
	s.qbridge("service", "uninstall", "--name", "Spooler").want(1, "not installed by qbridge")
	s.qbridge("service", "install", "-c", "missing.yaml").want(2, "does not exist")
	s.qbridge("run", "--service").want(1, "only the service manager")
	s.qbridge("service", "install").want(0, `NT SERVICE\qbridge`)
	s.qbridge("service", "install").want(1, "already")

	s.writeFile("qbridge.yaml", good+"qeues: {}\n")
	s.exec("net", "start", "qbridge")
	s.awaitEvent("err", "bridge not started", 1)
	s.awaitService("STOPPED", "SERVICE_EXIT_CODE : 2")

	s.writeFile("qbridge.yaml", good)
	s.exec("net", "start", "qbridge").want(0)
	s.awaitService("RUNNING")
	s.awaitEvent("trace", "bridge started", 1)
	s.awaitRunning()
	s.qbridge("reload").want(0, "reloaded")
	s.awaitEvent("trace", "configuration reloaded", 1)

	// The service stays until what it has in flight is confirmed.
	sendRabbitNumbers(v, "ledger", 1, 1)
	testbroker.Eventually(t, func() error {
		if len(posted) == 0 {
			return errors.New("nothing has been posted")
		}
		return nil
	})
	s.exec("sc", "stop", "qbridge")
	s.awaitService("STOP_PENDING")
	time.Sleep(2 * time.Second) // longer than a pipe that does not drain would stay
	letAnswer()
	s.awaitService("STOPPED", "WIN32_EXIT_CODE : 0")
	s.awaitEvent("trace", "bridge stopped", 1)
	if left := v.Inspect("ledger").Messages; left != 0 {
		t.Errorf("after the drain, the source has %d messages", left)
	}

	s.exec("net", "start", "qbridge").want(0)
	s.awaitEvent("trace", "bridge started", 2)
	s.qbridge("service", "uninstall", "--json").want(0, `{"service":"qbridge","installed":false}`)
	s.awaitEvent("trace", "bridge stopped", 2)
	s.qbridge("service", "uninstall").want(1, "no service named qbridge")
	if report := s.readFile("qbridge-state/crash.log"); report != "" {
		t.Errorf("the service crashed:\n%s", report)
	}
}

func TestWindowsCommandsNeedNoSignals(t *testing.T) {
	testwine.Need(t)
	t.Parallel()
	v, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newWineSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: legacy, foreign_in: [cloud], journal: true}`, v.URL, cloud.URL)
	s.qbridge("init", "-c", "other.yaml").want(0)
	s.qbridge("provision").want(0)
	s.qbridge("check", "--connect").want(0)
	s.qbridge("reload").want(1, "no bridge")
	s.qbridge("service", "install").want(0)
	s.exec("net", "start", "qbridge").want(0)
	s.awaitRunning()

	s.qbridge("pause", "orders").want(0)
	s.qbridge("send", "orders", "--on", "cloud", "Zürich 東京").want(0)
	s.qbridge("browse", "orders", "--on", "cloud").want(0, "Zürich 東京")
	s.qbridge("resume", "orders").want(0)
	s.awaitSettled("orders", 1, 0)
	s.qbridge("status").want(0, "running")
	s.qbridge("move", "orders", "--to", "cloud").want(0)
	s.qbridge("receive", "orders", "--count", "1").want(0, "Zürich 東京")
	s.qbridge("verify", "orders").want(0)
	s.qbridge("dead", "list").want(0)
	s.qbridge("locate", "orders").want(0, "cloud")

	s.writeFile("qbridge.yaml", strings.Replace(s.readFile("qbridge.yaml"), "queues:\n", "queues:\n  invoices: {home: cloud, foreign_in: [legacy]}\n", 1))
	s.awaitState("invoices", "waiting", "")
	s.qbridge("service", "uninstall").want(0)
}

func TestWindowsEditsAConfigurationThatIsBeingRead(t *testing.T) {
	testwine.Start(t).Test("internal/config", "^TestAFileIsReplacedOnce")
}

func TestWindowsKeepsBodiesOnDiskAndLeavesNone(t *testing.T) {
	testwine.Start(t).Test("internal/spill", ".")
}

func TestWindowsPackage(t *testing.T) {
	computer := testwine.Start(t)
	root, dist, f := checkout(t), newFolder(t), newFolder(t)
	const name = "qbridge-1.2.3-windows-amd64"
	dist.run("make", "-C", root, "dist", "VERSION=v1.2.3", "DIST="+dist.dir, "TARGETS=windows-amd64")
	dist.want(dist.run("sha256sum", "--check", "--strict", "SHA256SUMS"), name+".zip: OK")
	f.run("unzip", "-q", dist.path(name+".zip"))
	f.dir = f.path(name)
	f.run("ls", "LICENSE", "README.md", "docs/msmq.md", "configs/msmq.yaml", "completions/qbridge.ps1", "licenses/golang.org/x/sys/LICENSE")
	program := f.path("qbridge.exe")
	f.want(computer.Run(program, "version"), "qbridge v1.2.3 ", "windows/amd64", "msmq", "ibmmq")
	f.want(computer.Run(program, "check", "-c", testwine.Path(f.path("configs/msmq.yaml"))), "shipments")

	temporary := t.TempDir()
	demo := computer.Command("cmd", "/c", "set", "TMP="+testwine.Path(temporary)+"&&", testwine.Path(program), "demo")
	out, err := demo.CombinedOutput()
	left, _ := os.ReadDir(temporary)
	if err != nil || len(left) > 0 || !bytes.Contains(out, []byte("checks passed")) {
		t.Errorf("the demo ended with %v, and left %v:\n%s", err, left, out)
	}
}
