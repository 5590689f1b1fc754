package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/ops/migrate"
)

const (
	drainPoll = 200 * time.Millisecond

	// A bridge that was never seen is probably not running. One that was may be restarting.
	patienceWithNoBridge, patienceWithRestart = 5 * time.Second, time.Minute
)

// followDrain shows a backlog leaving its stand-ins. Unless visible, no bridge could answer even if it ran.
func (a *app) followDrain(ctx context.Context, drain *migrate.Drain, visible bool) error {
	const goOn = "The queues have moved; run this command again to follow their backlog"
	bar := progressBar{app: a, began: time.Now()}
	defer bar.end()
	lifeSign, patience := time.Now(), patienceWithNoBridge
	for left := int64(0); ; {
		p := drain.Poll(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("%w\n%s", context.Cause(ctx), goOn)
		}
		if err := bar.show(p); err != nil {
			return err
		}
		if p.Watched {
			patience = patienceWithRestart
		}
		if p.Watched || p.Left < left {
			lifeSign = time.Now()
		}
		switch left = p.Left; {
		case p.Done && p.Undone > 0:
			return fmt.Errorf("the backlog is gone, but %s did not arrive: see 'qbridge dead list' and 'qbridge status'", count(p.Undone, "message"))
		case p.Done:
			return nil
		case visible && time.Since(lifeSign) > patience:
			return fmt.Errorf("no bridge is running to carry the %s that wait: start one\n%s", count(p.Left, "message"), goOn)
		}
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
		}
	}
}

// progressBar redraws one line on a terminal, and elsewhere prints a line now and then.
type progressBar struct {
	*app
	began   time.Time
	shownAt time.Time
	shown   migrate.Progress
	drawn   bool
}

func (b *progressBar) show(p migrate.Progress) error {
	const plainInterval = time.Second
	if b.onTerminal() && !b.json {
		b.drawn = true
		_, err := fmt.Fprintf(b.Stdout, "\r%s %s\x1b[K", drawBar(p), safe(describeProgress(p, time.Since(b.began))))
		return err
	}
	if !p.Done && !b.shownAt.IsZero() && (p == b.shown || time.Since(b.shownAt) < plainInterval) {
		return nil
	}
	b.shown, b.shownAt = p, time.Now()
	if b.json {
		return b.printJSON(p)
	}
	if p.Done || p.Settled+p.Left > 0 || p.Obstacle != "" {
		b.printf("%s", describeProgress(p, time.Since(b.began)))
	}
	return nil
}

func (b *progressBar) end() {
	if b.drawn {
		fmt.Fprintln(b.Stdout)
	}
}

func drawBar(p migrate.Progress) string {
	const width = 24
	filled := width
	if !p.Done {
		filled = int(width * p.Settled / max(p.Settled+p.Left, 1))
	}
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

func describeProgress(p migrate.Progress, elapsed time.Duration) string {
	rate := float64(p.Settled) / elapsed.Seconds()
	text := fmt.Sprintf("%d of %d", p.Settled, p.Settled+p.Left)
	switch {
	case p.Done:
		return fmt.Sprintf("done: %s arrived in %v", count(p.Settled-p.Undone, "message"), elapsed.Round(100*time.Millisecond))
	case p.Obstacle != "":
		return text + ", waiting: " + p.Obstacle
	case p.Settled == 0:
		return text
	default:
		left := time.Duration(float64(p.Left) / rate * float64(time.Second))
		return fmt.Sprintf("%s, %.0f/s, %v left", text, rate, left.Round(time.Second))
	}
}
