package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// bridge is the built binary, seen only from outside.
type bridge struct {
	t       *testing.T
	binary  string
	dir     string
	http    string
	process *testbroker.Program
}

func newBridge(t *testing.T) *bridge {
	t.Helper()
	b := &bridge{t: t, dir: t.ArtifactDir(), http: testbroker.FreeAddr(t), binary: os.Getenv("QBRIDGE_TEST_BINARY")}
	if b.binary == "" {
		b.binary = filepath.Join(t.TempDir(), "qbridge")
		build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", b.binary, "../../cmd/qbridge")
		build.Env = append(os.Environ(), "CGO_ENABLED=0") // as for a release
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("build qbridge: %v\n%s", err, out)
		}
	}
	t.Cleanup(func() {
		const shown = 12 << 10
		if log, _ := os.ReadFile(b.logFile()); t.Failed() {
			t.Logf("the bridge's log ends:\n%s", log[max(0, len(log)-shown):])
		}
	})
	return b
}

func (b *bridge) configFile() string { return filepath.Join(b.dir, "qbridge.yaml") }
func (b *bridge) logFile() string    { return filepath.Join(b.dir, "qbridge.log") }

// provision writes the configuration, and creates the queues that are missing.
func (b *bridge) provision(configuration string) {
	b.t.Helper()
	text := fmt.Appendf(nil, "version: 1\nhttp: %s\nstate: {dir: %q}\n%s", b.http, b.t.TempDir(), configuration)
	if err := os.WriteFile(b.configFile(), text, 0o600); err != nil {
		b.t.Fatal(err)
	}
	if out, err := exec.Command(b.binary, "provision", "-c", b.configFile()).CombinedOutput(); err != nil {
		b.t.Fatalf("qbridge provision: %v\n%s", err, out)
	}
}

func (b *bridge) start() {
	b.t.Helper()
	b.process = testbroker.StartProgram(b.t, b.logFile(), b.binary, "run", "-c", b.configFile())
	b.process.Await(func() error {
		_, err := b.get("/healthz")
		return err
	})
}

var httpClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{}}

// get fails the test if the bridge has ended by itself.
func (b *bridge) get(path string) ([]byte, error) {
	b.t.Helper()
	if !b.process.Running() {
		b.t.Fatal("the bridge has crashed")
	}
	response, err := httpClient.Get("http://" + b.http + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return body, err
}

func (b *bridge) mustGet(path string) (body []byte) {
	b.t.Helper()
	testbroker.Eventually(b.t, func() (err error) {
		body, err = b.get(path)
		return err
	})
	return body
}

type pipeStatus struct {
	Queue, State, Reason string
	InFlight             int `json:"in_flight"`
}

func (b *bridge) pipes() []pipeStatus {
	b.t.Helper()
	var status struct{ Pipes []pipeStatus }
	if err := json.Unmarshal(b.mustGet("/api/v1/status"), &status); err != nil {
		b.t.Fatal(err)
	}
	return status.Pipes
}

// usage is what the bridge's process holds.
type usage struct{ goroutines, descriptors, liveHeap, resident int }

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of live heap, %.0f MiB resident",
		u.goroutines, u.descriptors, float64(u.liveHeap)/(1<<20), float64(u.resident)/(1<<20))
}

func (b *bridge) usage() usage {
	b.t.Helper()
	metrics := string(b.mustGet("/metrics"))
	gauge := func(name string) int {
		_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			b.t.Fatalf("/metrics has no %s", name)
		}
		return int(value)
	}
	return usage{gauge("go_goroutines"), gauge("process_open_fds"), gauge("go_gc_heap_live_bytes"), gauge("process_resident_memory_bytes")}
}
