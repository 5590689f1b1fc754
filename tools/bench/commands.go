package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// The scenarios in this file time commands on large catalogs and dead-letter queues.

// outcome is what a command printed, and what it cost.
type outcome struct {
	stdout, stderr []byte
	seconds, peak  float64
	code           int
}

// provedQueue is what verify prints of a queue that is well.
var provedQueue = regexp.MustCompile(`(?m)^\S+: ok\n(  .*\n)*`)

const anyCode = -1

// command fails unless qbridge exits with the code.
func (r *rig) command(code int, file string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(r.qbridge, append(args, "-c", file)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GOGC=", "GOMEMLIMIT=", "QBRIDGE_STATE_DIR="), &stdout, &stderr
	started := time.Now()
	r.must(cmd.Start())
	// The kernel's own figure for a child would include the benchmark's memory from before the exec.
	var o outcome
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	for running := true; running; {
		if peak := procField(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), "VmHWM"); peak != "" {
			o.peak = max(o.peak, float64(r.number(strings.TrimSuffix(peak, " kB")))/1024)
		}
		select {
		case <-exited:
			running = false
		case <-time.After(10 * time.Millisecond):
		}
	}
	o.stdout, o.stderr, o.seconds = stdout.Bytes(), stderr.Bytes(), time.Since(started).Seconds()
	o.code = cmd.ProcessState.ExitCode()
	switch failure := fmt.Sprintf("qbridge %s: %v\n%.2000s\n%.2000s", args[0], cmd.ProcessState, provedQueue.ReplaceAll(o.stdout, nil), o.stderr); {
	case code != anyCode && o.code != code:
		r.Fatalf("%s", failure)
	case code == anyCode && o.code != 0:
		log.Print(failure)
	}
	r.note("qbridge %.60s: %.2f s, %.0f MiB", strings.Join(args, " "), o.seconds, o.peak)
	return o
}

// startConfigured runs a bridge on a catalog that has been changed.
func (r *rig) startConfigured(change func(string) string, settings string, lanes ...lane) *bridgeProcess {
	b := &bridgeProcess{httpAddr: testbroker.FreeAddr(r)}
	b.file = r.writeFile(change(r.catalog(b.httpAddr, settings, lanes...)))
	b.process = r.start([]string{"QBRIDGE_STATE_DIR="}, r.qbridge, "run", "-c", b.file)
	return b
}

func (b *bridgeProcess) edit(old, replacement string) {
	text, err := os.ReadFile(b.file)
	b.rig.must(err)
	b.rig.must(os.WriteFile(b.file, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
}

func checkLargeFiles(r *rig) {
	const head = "version: 1\nsystems:\n  a: {kind: rabbitmq, url: 'amqp://127.0.0.1'}\n  b: {kind: nats, url: 'nats://127.0.0.1'}\nqueues:\n"
	withRules := func(each int, rule string) string {
		var queues, mappings strings.Builder
		for i := range 10 * r.queues {
			fmt.Fprintf(&queues, "  q%d: {home: b, foreign_in: [a], mapping: m%[1]d}\n", i)
			fmt.Fprintf(&mappings, "  m%d:\n", i)
			for n := range each {
				fmt.Fprintf(&mappings, "    - "+rule+"\n", n, i)
			}
		}
		return head + queues.String() + "mappings:\n" + mappings.String()
	}
	var tooMany strings.Builder
	for i := range max(300*r.queues, 10_001) {
		fmt.Fprintf(&tooMany, "  q%d: {home: b, foreign_in: [a]}\n", i)
	}
	r.report.table("`qbridge check` on large files", "File", "MB", "Seconds", "Peak MiB")
	for _, c := range []struct {
		what, text string
		code       int
	}{
		{"37 rules for each queue", withRules(37, "{set: headers.h%d, value: v%d}"), 0},
		{"22 expressions for each queue", withRules(22, `{set: priority, value: 9, when: 'headers.t%d == "g%d"'}`), 0},
		{"Too many queues", head + tooMany.String(), 2},
	} {
		o := r.command(c.code, r.writeFile(c.text), "check")
		r.report.row(c.what, figure(float64(len(c.text))/1e6), figure(o.seconds), figure(o.peak))
		r.report.atMost("`check`, "+strings.ToLower(c.what)+": peak MiB", o.peak, 400)
	}
}

func deadLetters(r *rig) {
	const refusal = "  refuse: [{reject: refused}]\n"
	letters := backlog{4 * r.messages, usualSize}
	r.report.table(figure(float64(letters.count))+" dead letters", "On", "Parked a second", "Replayed a second", "`dead show` of the first, s", "Of the last, s")
	for _, on := range r.bothWays() {
		l := r.newLane(on)
		r.fill(l, letters)
		b := r.startConfigured(func(text string) string { return text + refusal }, "mapping: refuse", l)
		b.awaitPipes()
		started, before := time.Now(), b.parked()
		r.await("every message to be parked", func() bool { return b.parked() == letters.count })
		parking := float64(letters.count-before) / time.Since(started).Seconds()
		b.stop()

		listed := slices.Collect(bytes.Lines(r.command(0, b.file, "dead", "list", "--json").stdout))
		if len(listed) != letters.count {
			r.Fatalf("%d of %d dead letters are listed", len(listed), letters.count)
		}
		show := func(line []byte) float64 {
			var letter struct{ ID string }
			r.must(json.Unmarshal(line, &letter))
			return r.command(0, b.file, "dead", "show", letter.ID).seconds
		}
		first, last := show(listed[0]), show(listed[len(listed)-1])

		b.edit("mapping: refuse", "")
		replaying := float64(letters.count) / r.command(0, b.file, "dead", "replay", "--all").seconds
		if left := r.command(0, b.file, "dead", "list", "--json").stdout; len(left) > 0 || l.to.depth(l.destination) != letters.count {
			r.Fatalf("after the replay, %d messages have arrived, and these are parked: %.500s", l.to.depth(l.destination), left)
		}
		r.auditAll([]lane{l}, letters)
		r.report.row(on.from.title(), figure(parking), figure(replaying), figure(first), figure(last))
		r.report.atLeast("Dead letters on "+on.from.title()+": rate of replay against parking", replaying/parking, 0.5)
	}
}

type pipeStatus struct {
	Queue, State string
	Parked       int
}

func (b *bridgeProcess) pipes() []pipeStatus {
	response, err := http.Get("http://" + b.httpAddr + "/api/v1/status")
	b.rig.must(err)
	defer response.Body.Close()
	var status struct{ Pipes []pipeStatus }
	b.rig.must(json.NewDecoder(response.Body).Decode(&status))
	return status.Pipes
}

func (b *bridgeProcess) parked() (n int) {
	for _, p := range b.pipes() {
		n += p.Parked
	}
	return n
}
