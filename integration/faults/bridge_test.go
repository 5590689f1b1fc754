package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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

const adminToken = "a-token-for-the-fault-test"

func buildBinary(t *testing.T) string {
	t.Helper()
	if binary := os.Getenv("QBRIDGE_TEST_BINARY"); binary != "" {
		return binary
	}
	binary := filepath.Join(t.TempDir(), "qbridge")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", binary, "../../cmd/qbridge")
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // as for a release
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build qbridge: %v\n%s", err, out)
	}
	return binary
}

// instance is the built binary with one configuration, seen only from outside.
type instance struct {
	t       *testing.T
	binary  string
	dir     string // holds the configuration and the log
	http    string
	process *testbroker.Program
	down    bool // the test has killed or frozen it

	// managementURL is for the commands only. A running bridge must keep its promises without it.
	managementURL string
}

// newInstance writes a configuration that includes queues.yaml and moving.yaml, and whatever else settings says.
func newInstance(t *testing.T, binary, name, settings string) *instance {
	t.Helper()
	in := &instance{t: t, binary: binary, dir: filepath.Join(t.ArtifactDir(), name), http: testbroker.FreeAddr(t)}
	if err := os.Mkdir(in.dir, 0o750); err != nil {
		t.Fatal(err)
	}
	in.write("qbridge.yaml", fmt.Sprintf("version: 1\ninstance: %s\nhttp: {listen: %q, token: %s}\ninclude: [queues.yaml, moving*.yaml]\n%s",
		name, in.http, adminToken, settings))
	t.Cleanup(func() {
		const shown = 6 << 10
		if log, _ := os.ReadFile(in.path("qbridge.log")); t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-shown):])
		}
	})
	return in
}

func (in *instance) path(file string) string { return filepath.Join(in.dir, file) }

// write replaces a file atomically, since the bridge watches it.
func (in *instance) write(file, text string) {
	in.t.Helper()
	if err := errors.Join(os.WriteFile(in.path(".new"), []byte(text), 0o600), os.Rename(in.path(".new"), in.path(file))); err != nil {
		in.t.Fatal(err)
	}
}

// command runs a command with --json, and decodes each line that it prints, whatever its exit code.
func command[Line any](in *instance, args ...string) (lines []Line, err error) {
	ctx, cancel := context.WithTimeout(in.t.Context(), testbroker.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, in.binary, append(args, "--json", "-c", in.path("qbridge.yaml"))...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "MANAGEMENT_URL="+in.managementURL), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("qbridge %s: %w: %s%s", strings.Join(args, " "), err, &stderr, out[max(0, len(out)-600):])
	}
	for text := range bytes.Lines(out) {
		var line Line
		err = errors.Join(err, json.Unmarshal(text, &line))
		lines = append(lines, line)
	}
	return lines, err
}

func (in *instance) run(args ...string) error {
	_, err := command[struct{}](in, args...)
	return err
}

func (in *instance) launch() {
	in.t.Helper()
	in.process, in.down = testbroker.StartProgram(in.t, in.path("qbridge.log"), in.binary, "run", "-c", in.path("qbridge.yaml")), false
}

func (in *instance) start() {
	in.t.Helper()
	in.launch()
	in.mustGet("/readyz")
}

func (in *instance) kill() {
	in.t.Helper()
	in.mustLive()
	in.process.Kill()
	in.down = true
}

func (in *instance) mustLive() {
	in.t.Helper()
	if !in.process.Running() {
		in.t.Fatalf("%s has crashed", filepath.Base(in.dir))
	}
}

var httpClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{}}

// call is a GET, or a POST if there is a body.
func (in *instance) call(path, body string) ([]byte, error) {
	in.t.Helper()
	in.mustLive()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(in.t.Context(), method, "http://"+in.http+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, answer)
	}
	return answer, err
}

func (in *instance) mustGet(path string) (body []byte) {
	in.t.Helper()
	testbroker.Eventually(in.t, func() (err error) {
		body, err = in.call(path, "")
		return err
	})
	return body
}

type pipeStatus struct {
	Queue, State, Reason string
	Since                time.Time
	Taken, Delivered     int
	InFlight             int `json:"in_flight"`
}

func (p pipeStatus) busy() bool { return p.State == "running" && p.InFlight > 0 }

// pipes returns each queue's pipe, by the queue's name. Those of a queue's partitions count as one, which runs if all do.
func (in *instance) pipes() map[string]pipeStatus {
	in.t.Helper()
	var status struct{ Pipes []pipeStatus }
	if err := json.Unmarshal(in.mustGet("/api/v1/status"), &status); err != nil {
		in.t.Fatal(err)
	}
	pipes := map[string]pipeStatus{}
	for _, p := range status.Pipes {
		if other, ok := pipes[p.Queue]; ok {
			if other.State != "running" {
				p.State, p.Reason = other.State, other.Reason
			}
			p.Taken, p.Delivered, p.InFlight = p.Taken+other.Taken, p.Delivered+other.Delivered, p.InFlight+other.InFlight
		}
		pipes[p.Queue] = p
	}
	return pipes
}

// usage is what the bridge's process holds.
type usage struct{ goroutines, descriptors, liveHeap, resident int }

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of live heap, %.0f MiB resident",
		u.goroutines, u.descriptors, float64(u.liveHeap)/(1<<20), float64(u.resident)/(1<<20))
}

func (in *instance) usage() usage {
	in.t.Helper()
	metrics := string(in.mustGet("/metrics"))
	gauge := func(name string) int {
		_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			in.t.Fatalf("/metrics has no %s", name)
		}
		return int(value)
	}
	return usage{gauge("go_goroutines"), gauge("process_open_fds"), gauge("go_gc_heap_live_bytes"), gauge("process_resident_memory_bytes")}
}

// row is for a measurement after an audit, in which the bridge has served its whole journal to verify.
func (u usage) row(afterFault int, beforeAudit usage) string {
	return fmt.Sprintf("| %d | %d | %d | %.1f MiB | %.0f MiB | %.0f MiB |\n",
		afterFault, u.goroutines, u.descriptors, float64(u.liveHeap)/(1<<20), float64(beforeAudit.resident)/(1<<20), float64(u.resident)/(1<<20))
}
