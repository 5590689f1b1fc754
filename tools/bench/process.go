package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// process is a contender that runs.
type process struct {
	rig    *rig
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
}

// start hides any settings for Go's runtime that the benchmark itself was given.
func (r *rig) start(env []string, argv ...string) *process {
	p := &process{rig: r, cmd: exec.Command(argv[0], argv[1:]...), exited: make(chan struct{})}
	p.cmd.Env = append(append(os.Environ(), "GOGC=", "GOMEMLIMIT=", "GOMAXPROCS="), env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	r.must(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	r.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
	})
	return p
}

func (p *process) mustBeAlive() {
	select {
	case <-p.exited:
		p.rig.Fatalf("%s ended (%v):\n%s", p.cmd.Path, p.cmd.ProcessState, &p.output)
	default:
	}
}

func (p *process) stop() {
	p.mustBeAlive()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	<-p.exited
}

func (p *process) cpu() time.Duration {
	p.mustBeAlive()
	return p.rig.cpuOf(p.cmd.Process.Pid)
}

// cpuOf returns a process's user and system time, to the hundredth of a second.
func (r *rig) cpuOf(pid int) time.Duration {
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	r.must(err)
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	return time.Duration(r.number(fields[userTime])+r.number(fields[systemTime])) * tick
}

// peakMiB returns the most resident memory that the process has had, its code included.
func (p *process) peakMiB() float64 {
	p.mustBeAlive()
	peak := procField(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), "VmHWM")
	return float64(p.rig.number(strings.TrimSuffix(peak, " kB"))) / 1024
}

func (p *process) sockets() (n int) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
	p.rig.must(err)
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

func (r *rig) number(text string) int {
	n, err := strconv.Atoi(text)
	r.must(err)
	return n
}

// procField returns "" if the file has no such line.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func describeMachine(rabbitVersion string) string {
	return fmt.Sprintf("%d cores (%s), %s/%s, %s, RabbitMQ %s, nats-server %s", runtime.NumCPU(),
		procField("/proc/cpuinfo", "model name"), runtime.GOOS, runtime.GOARCH, runtime.Version(), rabbitVersion, server.VERSION)
}
