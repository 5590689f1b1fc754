package integration

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// process is a command in the background, usually the bridge. It is killed when the test ends, and its log is shown
// if the test has failed.
type process struct {
	site  *site
	args  []string
	stdin string

	cmd            *exec.Cmd
	exited         chan struct{}
	stdout, stderr sharedText // over all restarts
}

// start runs the bridge, and waits until it is ready. Its pipes may still be starting: see awaitRunning.
func (s *site) start(flags ...string) *process {
	s.t.Helper()
	p := s.background(append([]string{"run"}, flags...)...)
	p.awaitReady()
	return p
}

// background starts any command without waiting for it.
func (s *site) background(args ...string) *process {
	s.t.Helper()
	p := &process{site: s, args: args}
	p.launch()
	s.t.Cleanup(func() {
		p.kill()
		log := p.log()
		if strings.Contains(log, "WARNING: DATA RACE") || strings.Contains(log, "\npanic: ") {
			s.t.Errorf("qbridge %q raced or panicked", args)
		}
		if s.t.Failed() {
			const shown = 16 << 10
			s.t.Logf("the log of qbridge %q ends:\n%s", args, log[max(0, len(log)-shown):])
		}
	})
	return p
}

func (p *process) launch() {
	t := p.site.t
	t.Helper()
	var cmd *exec.Cmd
	if p.site.command != nil {
		cmd = p.site.command(p.args...)
	} else {
		cmd = exec.Command(binaryPath(t), p.args...)
	}
	cmd.Dir = p.site.dir
	cmd.Env = slices.Concat(cmd.Environ(), []string{"QBRIDGE_STATE_DIR="}, p.site.env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(p.stdin), &p.stdout, &p.stderr
	cmd.SysProcAttr = dieWithParent()
	noError(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(exited)
	}()
	p.cmd, p.exited = cmd, exited
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) log() string { return p.stderr.String() }

func (p *process) signal(signal os.Signal) {
	p.site.t.Helper()
	noError(p.site.t, p.cmd.Process.Signal(signal))
}

// wait returns once the process has ended.
func (p *process) wait() commandResult {
	t := p.site.t
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testbroker.Patience):
		p.signal(syscall.SIGQUIT) // prints every goroutine's stack
		<-p.exited
		t.Fatalf("qbridge %q (process %d) did not end:\n%s", p.args, p.pid(), p.log())
	}
	return commandResult{t, p.args, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.log()}
}

// stop sends SIGTERM, and demands exit code 0.
func (p *process) stop() {
	p.site.t.Helper()
	p.signal(syscall.SIGTERM)
	p.wait().want(0)
}

// kill is kill -9.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// restart stops the bridge unless it has ended, starts it again, and waits until it is ready.
func (p *process) restart() {
	p.site.t.Helper()
	if p.running() {
		p.stop()
	}
	p.launch()
	p.awaitReady()
}

// await is testbroker.Eventually that gives up at once when the process ends.
func (p *process) await(check func() error) {
	t := p.site.t
	t.Helper()
	testbroker.Eventually(t, func() error {
		wasRunning := p.running()
		err := check()
		if err != nil && !wasRunning {
			t.Fatalf("qbridge %q ended with %v: %v", p.args, p.cmd.ProcessState, err)
		}
		return err
	})
}

func (p *process) awaitReady() {
	p.site.t.Helper()
	p.await(func() error { return p.site.get("/readyz", nil) })
}

// awaitLog waits until the log holds the fragment n times.
func (p *process) awaitLog(fragment string, n int) {
	p.site.t.Helper()
	p.await(func() error {
		if seen := strings.Count(p.log(), fragment); seen < n {
			return fmt.Errorf("the log says %q %d times, want %d", fragment, seen, n)
		}
		return nil
	})
}

// awaitOutput waits until standard output holds the fragment.
func (p *process) awaitOutput(fragment string) {
	p.site.t.Helper()
	p.await(func() error {
		if output := p.stdout.String(); !strings.Contains(output, fragment) {
			return fmt.Errorf("the output lacks %q:\n%s", fragment, output)
		}
		return nil
	})
}

type sharedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *sharedText) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *sharedText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
