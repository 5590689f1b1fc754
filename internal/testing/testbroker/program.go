package testbroker

import "os"

// Program is a child process that ends with the test, or with this process however that dies.
type Program struct {
	t       TB
	process *process
}

// StartProgram runs argv, and appends its output to logFile.
func StartProgram(t TB, logFile string, argv ...string) *Program {
	t.Helper()
	p := &Program{t: t, process: startProcess(t, logFile, os.Environ(), argv...)}
	t.Cleanup(p.Kill)
	return p
}

// Await is Eventually that gives up at once when the program ends.
func (p *Program) Await(ready func() error) {
	p.t.Helper()
	p.process.await(p.t, ready)
}

// Running reports whether the program has yet to end.
func (p *Program) Running() bool { return p.process.running() }

// Kill ends the program with SIGKILL.
func (p *Program) Kill() { p.process.kill() }

// Stop sends SIGTERM, and returns the exit code.
func (p *Program) Stop() int {
	p.process.stop()
	return p.process.cmd.ProcessState.ExitCode()
}
