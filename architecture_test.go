package qbridge_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const module = "github.com/qbridge/qbridge"

// layers is the picture in docs/architecture.md, from the bottom up. A folder stands for all below it that are not listed.
var layers = [][]string{
	{"message"},
	{"internal/text", "internal/routing", "internal/wait", "internal/cgroup"},
	{"internal/wire"},
	{"connectors", "mapping"},
	{"foreignq", "internal/spill"},
	{"bridge", "connectors/amqp1", "connectors/ibmmq", "connectors/kafka", "connectors/msmq", "connectors/nats", "connectors/rabbitmq"},
	{"internal/config", "internal/state", "internal/kinds"},
	{"internal/ops"},
	{"internal/admin"},
	{"internal/daemon"},
	{"internal/cli", "."},
	{"cmd", "examples"},
	{"connectors/connectortest", "internal/testing"},
	{"configs", "integration", "tools"},
}

// layerOf returns the longest folder in layers that holds the package, and its height.
func layerOf(t *testing.T, importPath string) (folder string, height int) {
	t.Helper()
	path := strings.TrimPrefix(strings.TrimPrefix(importPath, module), "/")
	for i, layer := range layers {
		for _, f := range layer {
			if (strings.HasPrefix(path+"/", f+"/") || path == "" && f == ".") && len(f) > len(folder) {
				folder, height = f, i
			}
		}
	}
	if folder == "" {
		t.Errorf("%s is in no layer", importPath)
	}
	return folder, height
}

func TestImportsPointDownward(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from, fromHeight := layerOf(t, paths[0])
		for _, path := range slices.DeleteFunc(paths[1:], func(path string) bool { return !strings.HasPrefix(path, module) }) {
			checked++
			if to, toHeight := layerOf(t, path); to != from && toHeight >= fromHeight {
				t.Errorf("%s imports %s, which is not below it", paths[0], path)
			}
		}
	}
	if checked == 0 {
		t.Error("no import was checked")
	}
}

// testdata/released-embed is examples/embed as a release showed it. It never changes.
func TestTheReleasedExampleStillRuns(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds a program")
	}
	dir := t.TempDir()
	program := filepath.Join(dir, "embed.exe")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", program, "./testdata/released-embed")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if err := os.CopyFS(dir, os.DirFS("testdata/released-embed")); err != nil {
		t.Fatal(err)
	}
	run := exec.CommandContext(t.Context(), program)
	run.Dir, run.Env = dir, append(os.Environ(), "SHOP_ADDR="+testbroker.FreeAddr(t), "QBRIDGE_STATE_DIR=")
	out, err := run.Output()
	if want := "orders: acme wants an anvil\norders: acme wants the bill\n"; err != nil || string(out) != want {
		t.Errorf("it printed %q and ended with %v, want %q", out, err, want)
	}
}
