package testbroker

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// The shell leaves a watcher behind and becomes the program. The watcher's pipe closes when this process ends, even
// by SIGKILL, and it then kills the whole process group.
const tetherScript = `exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-`

// process is a child that cannot outlive this process.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startProcess(t TB, logFile string, env []string, argv ...string) *process {
	t.Helper()
	out, err := os.OpenFile(logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err, "open a log")
	defer func() { _ = out.Close() }()

	cmd := exec.Command("sh", append([]string{"-c", tetherScript, "testbroker"}, argv...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, out, out
	startTethered(t, cmd)
	p := &process{cmd: cmd, log: logFile, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // also closes the tether
		close(p.exited)
	}()
	return p
}

// startTethered starts cmd in a process group of its own, reading from a pipe that only this process can write to.
func startTethered(t TB, cmd *exec.Cmd) io.Closer {
	t.Helper()
	must(t, isolate(cmd), "start a broker")
	tether, err := cmd.StdinPipe()
	must(t, err, "open a pipe")
	must(t, cmd.Start(), "start a broker")
	return tether
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// await waits until ready returns nil. It fails with the end of the log, and at once if the process dies.
func (p *process) await(t TB, ready func() error) {
	t.Helper()
	Eventually(t, func() error {
		if !p.running() {
			t.Fatalf("the broker ended while starting (%v):\n%s", p.cmd.ProcessState, p.logTail())
		}
		if err := ready(); err != nil {
			return fmt.Errorf("%w\n%s", err, p.logTail())
		}
		return nil
	})
}

func (p *process) logTail() []byte {
	out, _ := os.ReadFile(p.log)
	return out[max(0, len(out)-4000):]
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.kill()
	}
}

// tempDir returns a directory that is removed when the test ends or this process dies.
func tempDir(t TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "qbridge-test-")
	must(t, err, "make a directory")
	// The second attempt is for a broker that was still writing during the first.
	janitor := exec.Command("sh", "-c", `read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }`, "testbroker", dir)
	tether := startTethered(t, janitor)
	t.Cleanup(func() {
		_ = tether.Close()
		_ = janitor.Wait()
	})
	return dir
}
