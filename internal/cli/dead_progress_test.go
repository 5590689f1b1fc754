package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheProgressOfDeadLetters(t *testing.T) {
	const (
		ms    = time.Millisecond
		erase = "\r\x1b[K"
	)
	line := func(text string) string { return "\r" + text + "\x1b[K" }
	bar := func(filled int, text string) string {
		return line(strings.Repeat("█", filled) + strings.Repeat("░", 24-filled) + " " + text)
	}
	for name, c := range map[string]struct {
		counted int64
		pauses  []time.Duration // before each letter
		want    string
	}{
		"a short job shows nothing": {2, []time.Duration{200 * ms, 200 * ms}, ""},
		"a long one is redrawn at intervals": {
			12, []time.Duration{0, 1000 * ms, 50 * ms, 950 * ms},
			bar(4, "2 of 12, 2/s, 5s left") + bar(8, "4 of 12, 2/s, 4s left") + erase,
		},
		"the last letter fills the bar": {1, []time.Duration{time.Second}, bar(24, "1 of 1, 1/s, 0s left") + erase},
		"an unknown total has no bar":   {0, []time.Duration{0, time.Second}, line("2 so far") + erase},
		"nor has one that was too low":  {1, []time.Duration{0, time.Second}, line("2 so far") + erase},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out strings.Builder
				p := deadProgress{app: &app{Process: Process{Stdout: &out}}, began: time.Now()}
				p.progress.Left = c.counted
				for _, pause := range c.pauses {
					time.Sleep(pause)
					p.step()
				}
				p.clear()
				p.clear()
				if out.String() != c.want {
					t.Errorf("got %q, want %q", &out, c.want)
				}
			})
		})
	}
}

func TestDeadLettersShowNoProgressOffATerminal(t *testing.T) {
	var job deadJob
	(&app{Process: Process{Stdout: new(strings.Builder)}}).newDeadProgress(&job)
	if job.chosen.OnLetter != nil {
		t.Error("a bar would be drawn into a pipe or a file")
	}
}
