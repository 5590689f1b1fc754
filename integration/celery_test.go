package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// celeryPython returns an interpreter that has Celery.
func celeryPython(t *testing.T) string {
	dir := testbroker.Cached(t, "celery-5.7.0", func(dir string) error {
		for _, argv := range [][]string{
			{"python3", "-m", "venv", dir},
			{filepath.Join(dir, "bin", "python"), "-m", "pip", "install", "--quiet", "celery==5.7.0", "kombu==5.7.0", "amqp==5.4.2"},
		} {
			if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", argv, err, out)
			}
		}
		return nil
	})
	return filepath.Join(dir, "bin", "python")
}

// startApplication waits until the program has printed the fragment.
func startApplication(t *testing.T, ready string, argv ...string) {
	t.Helper()
	log := filepath.Join(t.TempDir(), "application.log")
	testbroker.StartProgram(t, log, argv...).Await(func() error {
		if text, _ := os.ReadFile(log); !strings.Contains(string(text), ready) {
			return errors.New("the application is not ready:\n" + string(text))
		}
		return nil
	})
}

// wantOutput runs a program to its end.
func wantOutput(t *testing.T, want string, argv ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	if out, err := cmd.Output(); err != nil || string(out) != want {
		t.Fatalf("the application printed:\n%swant:\n%s%v\n%s", out, want, err, &stderr)
	}
}

func TestAppCelery(t *testing.T) {
	testapps.Need(t)
	t.Parallel()
	const app = "testdata/celery_app.py"
	python := celeryPython(t)
	s, legacy, fresh := newRabbitPair(t, true, " {}")
	startApplication(t, "worker@test ready", python, app, legacy.URL, "worker")
	found := s.mustRun("discover", "legacy", "--foreign-in", "fresh").stdout
	t.Log(found)
	s.writeFile("found.yaml", found)
	bridge := s.start()
	s.awaitRunning()

	wantOutput(t, `plain 3
failing ValueError('out of stock')
delayed 5
grouped [0, 2, 4, 6, 8]
retried 2
ping [{'worker@test': {'ok': 'pong'}}]
revoked REVOKED
`, python, app, fresh.URL, "plain", "failing", "delayed", "grouped", "retried", "ping", "revoked")

	bridge.stop()
	s.writeFile("found.yaml", strings.Replace(found, "  celery:\n", "  celery:\n    replies: mirror\n", 1))
	bridge.restart()
	s.awaitRunning()
	wantOutput(t, "chained 112\nretried 2\n", python, app, fresh.URL, "chained", "retried")
	noError(t, s.haveDeadLetters(0))
	s.mustRun("check", "--connect")
}
