//go:build unix

package testbroker

import (
	"os/exec"
	"syscall"
)

func isolate(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return nil
}

// Freeze stops the program with SIGSTOP, until thaw is called.
func (p *Program) Freeze() (thaw func()) {
	p.t.Helper()
	must(p.t, p.process.cmd.Process.Signal(syscall.SIGSTOP), "freeze a program")
	return func() { _ = p.process.cmd.Process.Signal(syscall.SIGCONT) } // it may have been killed meanwhile
}
