package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const module = "github.com/qbridge/qbridge"

// bench is what all scenarios share.
type bench struct {
	options
	t      testbroker.TB
	dir    string
	relay  string
	report *report
	serial int

	newVHost  func(testbroker.TB) *testbroker.VHost
	rabbitPID int // 0 if the node is not the benchmark's own
	hasShovel bool

	startKafka func(testbroker.TB) (k *testbroker.Kafka, pid int) // the pid is 0 if the node is not the benchmark's own
}

func newBench(t testbroker.TB, o options, out io.Writer) *bench {
	dir, err := os.MkdirTemp("", "qbridge-bench-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b := &bench{options: o, t: t, dir: dir, report: &report{out: out}}
	b.relay = b.build("tools/bench/relay")
	if b.qbridge == "" {
		b.qbridge = b.build("cmd/qbridge")
	}
	return b
}

func (b *bench) build(pkg string) string {
	binary := filepath.Join(b.dir, filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-trimpath", "-o", binary, module+"/"+pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0") // as for a release, even under the race detector
	if out, err := cmd.CombinedOutput(); err != nil {
		b.t.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	return binary
}

// withBaseline measures the baseline in the place of qbridge.
func (b *bench) withBaseline(measure func()) {
	b.qbridge, b.baseline = b.baseline, b.qbridge
	defer func() { b.qbridge, b.baseline = b.baseline, b.qbridge }()
	measure()
}

// rig is one scenario's own virtual host and NATS server. It ends all that the scenario started.
type rig struct {
	*bench
	testbroker.Scope
	rabbit *rabbitMQ
	nats   *jetStream
	prefix string // of the bridge's name and the queues', where a broker has no virtual hosts
}

func (b *bench) run(s scenario) {
	r := &rig{bench: b}
	b.t.Cleanup(r.Close)
	defer r.Close()
	r.rabbit, r.nats = r.newRabbitMQ(), r.newJetStream()
	s.run(r)
}

func (r *rig) Fatalf(format string, args ...any) { r.t.Fatalf(format, args...) }

func (r *rig) must(err error) {
	if err != nil {
		r.Fatalf("%v", err)
	}
}

func (r *rig) note(format string, args ...any) {
	if r.verbose {
		log.Printf(format, args...)
	}
}

func (r *rig) unique(prefix string) string {
	r.serial++
	return fmt.Sprint(r.prefix, prefix, r.serial)
}

func (r *rig) writeFile(text string) string {
	dir := filepath.Join(r.dir, r.unique("site"))
	r.must(os.Mkdir(dir, 0o750))
	path := filepath.Join(dir, "config.yaml")
	r.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// await asks at a steady pace, so that the asking costs every contender the same.
func (r *rig) await(what string, done func() bool) {
	const pace = 10 * time.Millisecond
	for deadline := time.Now().Add(testbroker.Patience); !done(); time.Sleep(pace) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

// interleave gives each of n contenders one turn in each round. Another one begins each round.
func (r *rig) interleave(n int, turn func(contender int)) {
	for round := range r.rounds {
		for i := range n {
			turn((i + round) % n)
		}
	}
}

// route is a direction between two brokers.
type route struct{ from, to broker }

func (r route) String() string { return r.from.title() + " to " + r.to.title() }

func (r *rig) bothWays() []route { return []route{{r.rabbit, r.nats}, {r.nats, r.rabbit}} }

// lane is a queue on each end of a route.
type lane struct {
	route
	source, destination string
}

func (r *rig) newLane(on route) lane {
	l := lane{on, r.unique("in"), r.unique("out")}
	l.from.create(l.source)
	l.to.create(l.destination)
	return l
}

func (l lane) remove() {
	l.from.remove(l.source)
	l.to.remove(l.destination)
}
