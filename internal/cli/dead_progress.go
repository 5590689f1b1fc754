package cli

import (
	"fmt"
	"time"

	"github.com/qbridge/qbridge/internal/ops/deadletters"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// deadProgress shows on a terminal how many of all dead letters a command has been through. A short job shows nothing.
type deadProgress struct {
	*app
	began, shownAt time.Time
	progress       migrate.Progress
}

// newDeadProgress counts before the scan, which hides the letters that it holds.
func (a *app) newDeadProgress(job *deadJob) *deadProgress {
	p := &deadProgress{app: a}
	if a.onTerminal() && !a.json {
		p.progress.Left, p.began = deadletters.Count(job.ctx, job.bridge), time.Now()
		job.chosen.OnLetter = p.step
	}
	return p
}

func (p *deadProgress) step() {
	const delay, interval = 500 * time.Millisecond, 100 * time.Millisecond
	p.progress.Settled, p.progress.Left = p.progress.Settled+1, p.progress.Left-1
	elapsed := time.Since(p.began)
	if elapsed <= delay || time.Since(p.shownAt) <= interval {
		return
	}
	p.shownAt = time.Now()
	if p.progress.Left < 0 { // a broker told no count, or more have been parked since
		fmt.Fprintf(p.Stdout, "\r%d so far\x1b[K", p.progress.Settled)
		return
	}
	fmt.Fprintf(p.Stdout, "\r%s %s\x1b[K", drawBar(p.progress), describeProgress(p.progress, 0, elapsed))
}

// clear makes way for other output.
func (p *deadProgress) clear() {
	if !p.shownAt.IsZero() {
		p.shownAt = time.Time{}
		fmt.Fprint(p.Stdout, "\r\x1b[K")
	}
}
