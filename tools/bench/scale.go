package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// measure is one figure of a catalog's size.
type measure struct {
	what  string
	value float64
	most  float64 // at the larger size, or 0
}

func manyQueues(r *rig) {
	few, many := r.migrate(r.queues), r.migrate(10*r.queues)
	size := figure(float64(10 * r.queues))
	r.report.table("Many queues, moved from RabbitMQ to JetStream", "", figure(float64(r.queues)), size)
	for i, m := range many {
		r.report.row(m.what, figure(few[i].value), figure(m.value))
		r.report.atMost(size+" queues against a tenth: "+m.what, m.value/few[i].value, 12)
		if m.most > 0 {
			r.report.atMost(size+" queues: "+m.what, m.value, m.most)
		}
	}
}

// migration is the life of one catalog, on brokers' queues of its own.
type migration struct {
	*rig
	lanes    []lane
	bridge   *bridgeProcess
	measures []measure
}

type noCleanup struct{ testbroker.TB }

func (noCleanup) Cleanup(func()) {}

// migrate sends a message through each queue to its home on RabbitMQ, and then moves them all.
func (r *rig) migrate(count int) []measure {
	const mostMiB, drainTimeout = 600, 25
	owner := testbroker.TB(r)
	if r.rabbitPID != 0 && r.baseline == "" { // the node ends soon, and would take minutes to delete so many queues
		owner = noCleanup{r}
	}
	rabbit, stream := r.rabbitMQIn(r.newVHost(owner)), r.newJetStream()
	m := &migration{rig: r, lanes: r.newLanes(count, route{stream, rabbit})}
	m.timed("Start, s", 0, func() {
		m.bridge = r.startConfigured(func(text string) string {
			text = strings.Replace(text, "kind: rabbitmq,", "kind: rabbitmq, management_url: "+rabbit.vhost.ManagementURL+",", 1)
			return httpLine.ReplaceAllString(text, "http: {listen: $1, token: "+token+"}")
		}, "journal: true", m.lanes...)
		m.bridge.awaitPipes()
	})
	m.timed("A message through each, s", 0, func() {
		r.floodAll(m.lanes, backlog{1, usualSize})
		r.awaitDepths(m.lanes, 1)
	})
	m.idle("Idle before the move, percent of a core")
	m.bridge.edit("journal: true", "journal: true, window: 100")
	m.timed("Reload of one queue, s", 0, m.bridge.awaitReload)
	m.command("`status`", "status")
	m.command("`move` of all", "move", "*", "--to", "system1")
	for _, l := range m.lanes {
		if n := stream.depth(l.source); n != 1 {
			r.Fatalf("after the move, %s holds %d messages", l.source, n)
		}
	}
	m.command("`verify` of all", "verify", "*")
	m.idle("Idle after the move, percent of a core")
	m.timed("A scrape, s", 0, func() { m.bridge.ask("/metrics") })
	m.add("Peak MiB of the bridge", m.bridge.peakMiB(), mostMiB)
	m.timed("Stop, s", drainTimeout, m.bridge.stop)
	return m.measures
}

func (m *migration) add(what string, value, most float64) {
	m.note("%d queues: %s: %.2f", len(m.lanes), what, value)
	m.measures = append(m.measures, measure{what, value, most})
}

func (m *migration) timed(what string, most float64, work func()) {
	started := time.Now()
	work()
	m.add(what, time.Since(started).Seconds(), most)
}

func (m *migration) idle(what string) {
	const mostPercent = 10
	time.Sleep(12 * m.span) // until no pipe counts as busy
	before, started := m.bridge.cpu(), time.Now()
	time.Sleep(20 * m.span)
	m.add(what, 100*float64(m.bridge.cpu()-before)/float64(time.Since(started)), mostPercent)
}

func (m *migration) command(what string, args ...string) {
	o := m.rig.command(anyCode, m.bridge.file, args...)
	m.add(what+", s", o.seconds, 0)
	m.add(what+", peak MiB", o.peak, 0)
	m.report.atMost(fmt.Sprintf("%s on %d queues: exit code", what, len(m.lanes)), float64(o.code), 0)
}

func (b *bridgeProcess) ask(path string) {
	response, err := http.Get("http://" + b.httpAddr + path)
	b.rig.must(err)
	_, err = io.Copy(io.Discard, response.Body)
	b.rig.must(errors.Join(err, response.Body.Close()))
	if response.StatusCode != http.StatusOK {
		b.rig.Fatalf("%s says %s", path, response.Status)
	}
}

const token = "the-benchmark-asks-for-a-reload"

var httpLine = regexp.MustCompile(`(?m)^http: (.*)$`)

func (b *bridgeProcess) awaitReload() {
	request, err := http.NewRequest(http.MethodPost, "http://"+b.httpAddr+"/api/v1/reload", strings.NewReader("{}"))
	b.rig.must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	b.rig.must(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		b.rig.Fatalf("the reload says %s", response.Status)
	}
}
