package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// Each scenario fails by itself if a message goes astray. The figures of so small a run mean nothing.
func TestEveryScenarioRuns(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("needs RabbitMQ and /proc")
	}
	tiny := options{
		messages: 100, rounds: 1, queues: 10, span: 10 * time.Millisecond,
		qbridge: os.Getenv("QBRIDGE_TEST_BINARY"), bento: os.Getenv("BENTO"), plot: filepath.Join(t.TempDir(), "curve.svg"),
	}
	built := newBench(t, tiny, nil)
	built.newVHost = testbroker.NewVHost
	built.startKafka = func(t testbroker.TB) (*testbroker.Kafka, int) { return testbroker.SharedKafka(t), 0 }
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			b := *built
			b.t, b.dir, b.report = t, t.TempDir(), &report{out: &out}
			b.run(s)
			if s.name != "curve" && len(b.report.targets) == 0 {
				t.Errorf("no target was judged:\n%s", &out)
			}
			if s.name == "curve" {
				var svg struct {
					Lines []struct{} `xml:"g>polyline"`
				}
				text, _ := os.ReadFile(tiny.plot)
				if err := xml.Unmarshal(text, &svg); err != nil || len(svg.Lines) != 6 {
					t.Errorf("the plot has %d lines, want 6: %v", len(svg.Lines), err)
				}
			}
		})
	}
}

func TestAuditNoticesEachFault(t *testing.T) {
	sent := backlog{count: 3, size: 32}
	good := func(n int) parcel {
		p := numbered(sent.body(), n)
		p.hasHeaders = true
		return p
	}
	damaged, cut, bare := good(1), good(1), good(1)
	damaged.body[20]++
	cut.body = cut.body[:4]
	bare.hasHeaders = false
	for _, c := range []struct {
		second  parcel
		ordered bool
		want    string
	}{
		{good(1), true, ""},
		{good(2), false, ""},
		{good(2), true, "in the place of 1"},
		{good(0), false, "twice"},
		{good(3), false, "no message was sent"},
		{damaged, true, "another body"},
		{cut, true, "another body"},
		{bare, true, "lacks a header"},
	} {
		a := newAudit(sent, c.ordered)
		a.add(good(0))
		a.add(c.second)
		arrived, err := a.progress()
		if c.want == "" && (err != nil || arrived != 2) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("got %d arrivals and %v, want %q", arrived, err, c.want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	var out strings.Builder
	r := report{out: &out}
	fast, slow := series{30, 10, 20}, series{9, 11}
	r.atLeast("faster", fast.over(slow), 2)
	r.atMost("slower", fast.over(slow), 1.5)
	r.atMost("absent", fast.over(nil), 1)
	r.eitherAtLeast("first", 2, 1.5, 0.5, 0.9)
	r.eitherAtLeast("second", fast.over(nil), 1.5, 1, 0.9)
	r.eitherAtLeast("neither", 1, 1.5, 0.5, 0.9)
	r.eitherAtLeast("open", fast.over(nil), 1.5, 0.5, 0.9)
	r.row(fast.String())
	r.printTargets()
	for _, want := range []string{
		"| 20 ±50% |", "| faster | ≥ 2 | 2 | met |", "| slower | ≤ 1.5 | 2 | **missed** |", "| absent | ≤ 1 | - | not measured |",
		"| first | ≥ 1.5 or ≥ 0.9 | 2 and 0.50 | met |", "| second | ≥ 1.5 or ≥ 0.9 | - and 1 | met |",
		"| neither | ≥ 1.5 or ≥ 0.9 | 1 and 0.50 | **missed** |", "| open | ≥ 1.5 or ≥ 0.9 | - and 0.50 | not measured |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}
