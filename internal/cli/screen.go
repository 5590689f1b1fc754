package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/qbridge/qbridge/internal/cli/escapes"
)

// screen is a terminal's size in characters, or zero if it does not tell.
type screen struct{ width, height int }

// screen reports false if standard output is no terminal.
func (a *app) screen() (s screen, ok bool) {
	file, ok := a.Stdout.(*os.File)
	if !ok || !a.onTerminal() {
		return screen{}, false
	}
	escapes.Allow(file)
	s.width, s.height, _ = term.GetSize(int(file.Fd())) // zero on failure
	return s, true
}

// fit shortens a table, and the remarks after its first empty line, so that a redraw scrolls nothing away. The table
// gives way first, down to half of the screen.
func (s screen) fit(text string) string {
	lines := slices.Collect(strings.Lines(text))
	room := s.height - 1 // the cursor has the last row
	if s.width <= 0 || room <= 0 || s.rows(lines...) <= room {
		return text
	}
	end := slices.Index(lines, "\n")
	if end < 0 {
		end = len(lines)
	}
	table := s.head(lines[:end], max(room-s.rows(lines[end:]...), room/2))
	return strings.Join(slices.Concat(table, s.head(lines[end:], room-s.rows(table...))), "")
}

// head returns the lines that fit in so many rows, the last of which counts those that do not.
func (s screen) head(lines []string, rows int) []string {
	if s.rows(lines...) <= rows {
		return lines
	}
	kept := 0
	for rows--; s.rows(lines[kept]) <= rows; kept++ {
		rows -= s.rows(lines[kept])
	}
	return append(lines[:kept:kept], fmt.Sprintf("... %s\n", count(len(lines)-kept, "more line")))
}

// rows counts a line that wraps as several.
func (s screen) rows(lines ...string) (n int) {
	for _, line := range lines {
		n += 1 + max(utf8.RuneCountInString(strings.TrimSuffix(line, "\n"))-1, 0)/s.width
	}
	return n
}
