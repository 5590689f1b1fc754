package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func fileText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestInitWritesAFileThatPassesCheck(t *testing.T) {
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	execute(t, "init", "-c", path).want(t, exitSuccess, path)
	execute(t, "check", "-c", path).want(t, exitSuccess)

	_, body, _ := strings.Cut(fileText(t, path), "\n")
	uncommented := strings.NewReplacer("    # addresses", "    addresses", "    # mapping", "    mapping", "\n# ", "\n").Replace(body)
	execute(t, "explain", "orders", "--from", "legacy", "-c", writeConfig(t, uncommented)).want(t, exitSuccess, "orders.new", "headers.tenant")
}

func TestInitOverwritesOnlyWhenForced(t *testing.T) {
	path := writeConfig(t, "mine")
	execute(t, "init", "-c", path).want(t, exitUsage, "exists already")
	if got := fileText(t, path); got != "mine" {
		t.Errorf("the file now holds %q", got)
	}
	execute(t, "init", "--force", "-c", path).want(t, exitSuccess)
	execute(t, "check", "-c", path).want(t, exitSuccess)
}

func TestSchemaIsJSONThatKnowsTheConnectors(t *testing.T) {
	indented, compact := execute(t, "schema"), execute(t, "schema", "--json")
	indented.want(t, exitSuccess, "management_url", "foreign_in")
	if !json.Valid([]byte(indented.stdout)) || !json.Valid([]byte(compact.stdout)) || strings.Count(compact.stdout, "\n") != 1 {
		t.Errorf("want JSON, and one line of it with --json:\n%.200s", compact.stdout)
	}
}
