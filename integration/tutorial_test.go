package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(yaml|console)\n(.*?)```")

	// varying is what differs between two runs: times, and the durations that were measured.
	varying = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)|since=\d+|(>=)?\b(\d+m)?[\d.]+(µs|ms|s)\b`)
	spaces  = regexp.MustCompile(` +`)
)

func TestTheTutorialRunsToItsEnd(t *testing.T) {
	t.Parallel()
	vhost, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	page, err := os.ReadFile("../docs/tutorial.md")
	noError(t, err)
	blocks := codeBlock.FindAllStringSubmatch(string(page), -1)
	s := newSite(t, "%s", strings.NewReplacer(
		"amqp://guest:guest@localhost:5672/", vhost.URL, "http://localhost:15672", vhost.ManagementURL, "nats://localhost:4222", server.URL,
	).Replace(blocks[0][2]))

	for _, block := range blocks[1:] {
		if language, text := block[1], block[2]; language == "yaml" {
			if file := s.readFile("qbridge.yaml"); !strings.Contains(file, text) {
				t.Fatalf("the tutorial shows\n%s\nand the file is\n%s", text, file)
			}
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			switch try := func() error { return s.prints(command, shown) }; {
			case command == "qbridge run":
				s.start()
			case command == "qbridge status", strings.Contains(command, "--quiet-for"): // a reader types more slowly
				testbroker.Eventually(t, try)
			default:
				noError(t, try())
			}
		}
	}
	if file := s.readFile("qbridge.yaml"); !strings.Contains(file, "retired: [legacy]") {
		t.Errorf("the tutorial ends with the file:\n%s", file)
	}
}

// prints runs a line of shell, and compares its output with what a page shows, where "..." stands for any lines.
// It must exit 1 if that ends with an error, and otherwise 0.
func (s *site) prints(command, shown string) error {
	cmd := exec.CommandContext(s.t.Context(), "sh", "-c", `qbridge() { "$0" "$@"; }; `+command, binaryPath(s.t))
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "QBRIDGE_STATE_DIR=")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return err
	}
	steady := func(text string) string {
		return spaces.ReplaceAllString(varying.ReplaceAllString(strings.TrimSpace(text), "~"), " ") + "\n"
	}
	pattern, code := "", 0
	for line := range strings.Lines(steady(shown)) {
		if line == "...\n" {
			pattern += `(.*\n)*`
		} else {
			pattern += regexp.QuoteMeta(line)
		}
		if strings.HasPrefix(line, "qbridge: ") {
			code = 1
		}
	}
	if got := cmd.ProcessState.ExitCode(); got != code || !regexp.MustCompile("^"+pattern+"$").MatchString(steady(string(output))) {
		return fmt.Errorf("%s exited with %d and printed:\n%s\nThe page shows:\n%s", command, got, output, shown)
	}
	return nil
}
