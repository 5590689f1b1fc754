package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/kinds"
)

type outcome struct {
	code           int
	stdout, stderr string
}

// execute runs a command in this process.
func execute(t *testing.T, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := Main(t.Context(), Process{
		Args: args, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Kinds: kinds.All(),
	})
	return outcome{code, stdout.String(), stderr.String()}
}

// want checks the exit code, and that each fragment was printed on either stream.
func (o outcome) want(t *testing.T, code int, fragments ...string) {
	t.Helper()
	if o.code != code {
		t.Fatalf("exit code %d, want %d\n%s%s", o.code, code, o.stdout, o.stderr)
	}
	for _, fragment := range fragments {
		if !strings.Contains(o.stdout+o.stderr, fragment) {
			t.Errorf("the output lacks %q:\n%s%s", fragment, o.stdout, o.stderr)
		}
	}
}

// writeConfig writes qbridge.yaml in a new directory, and returns its path.
func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBadUsageExitsWithTwo(t *testing.T) {
	for args, want := range map[string]string{
		"versoin":                  "version",
		"version extra":            "qbridge version --help",
		"check extra":              `check takes no argument, but was given ["extra"]`,
		"send":                     "send needs QUEUE [BODY]",
		"send orders two words":    `send takes QUEUE [BODY], but was given ["orders" "two" "words"]`,
		"version --nope":           "unknown flag",
		"version --log-format xml": "text or json",
		"version --log-level loud": "debug, info, warn or error",
	} {
		t.Run(args, func(t *testing.T) { execute(t, strings.Fields(args)...).want(t, exitUsage, want) })
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Short == "" || !cmd.HasSubCommands() && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%q needs a summary and an example of itself", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(new(app).rootCommand())
}

func TestSafeSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	for text, want := range map[string]string{
		`Zürich £ 東京 <b> "x" \ ` + "\ufffd": `Zürich £ 東京 <b> "x" \ ` + "\ufffd",
		"a\r\nb\tc":             `a\r\nb\tc`,
		"\x1b[2J\x7f":           `\x1b[2J\x7f`,
		"\u009b31m\u202e\u2028": `\u009b31m\u202e\u2028`,
		"\xff\x00":              `\xff\x00`,
	} {
		if got := safe(text); got != want {
			t.Errorf("safe(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestJSONIsSafeAndExact(t *testing.T) {
	const text = "東京\n\x1b\x7f\u009b\u202e\U000e0001"
	var out bytes.Buffer
	if err := (&app{Process: Process{Stdout: &out}}).printJSON(text); err != nil {
		t.Fatal(err)
	}
	line := strings.TrimSuffix(out.String(), "\n")
	var back string
	if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != text || safe(line) != line {
		t.Errorf("printed %q, which reads back as %q, %v", line, back, err)
	}
}
