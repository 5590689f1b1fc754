package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// progressBar redraws one line on a terminal, and elsewhere prints a line now and then.
type progressBar struct {
	*app
	began   time.Time
	before  int64 // were settled by then
	shownAt time.Time
	shown   migrate.Progress
	drawn   bool
}

func (b *progressBar) show(p migrate.Progress) error {
	const plainInterval = time.Second
	if b.began.IsZero() {
		b.began, b.before = time.Now(), p.Settled
	}
	if b.onTerminal() && !b.json {
		b.drawn = true
		_, err := fmt.Fprintf(b.Stdout, "\r%s %s\x1b[K", drawBar(p), safe(describeProgress(p, b.before, time.Since(b.began))))
		return err
	}
	if !p.Done && !b.shownAt.IsZero() && (p == b.shown || time.Since(b.shownAt) < plainInterval) {
		return nil
	}
	b.shown, b.shownAt = p, time.Now()
	if b.json {
		return b.printJSON(p)
	}
	if p.Done || p.Settled+p.Left > 0 || p.WaitReason != "" {
		b.printf("%s", describeProgress(p, b.before, time.Since(b.began)))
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

// describeProgress takes how many were settled before the elapsed time began.
func describeProgress(p migrate.Progress, before int64, elapsed time.Duration) string {
	text := fmt.Sprintf("%d of %d", p.Settled, p.Settled+p.Left)
	arrived, discarded := count(p.Settled-p.Undone-p.Discarded, "message"), ""
	if p.Discarded > 0 {
		discarded = fmt.Sprintf(", and rules discarded %d", p.Discarded)
	}
	switch {
	case p.Done && p.Err() != nil:
		return fmt.Sprintf("ended: %s arrived%s", arrived, discarded)
	case p.Done:
		return fmt.Sprintf("done: %s arrived in %v%s", arrived, elapsed.Round(100*time.Millisecond), discarded)
	case p.WaitReason != "":
		return text + ", waiting: " + p.WaitReason
	case p.Settled <= before:
		return text
	default:
		rate := float64(p.Settled-before) / elapsed.Seconds()
		left := time.Duration(float64(p.Left) / rate * float64(time.Second))
		return fmt.Sprintf("%s, %.0f/s, %v left", text, rate, left.Round(time.Second))
	}
}
