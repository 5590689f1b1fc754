package config

import (
	"fmt"
	"strings"
)

// Diff returns the edit as a unified diff, with no password or token in it.
func (e *Edit) Diff() string {
	var out strings.Builder
	for _, c := range e.changes {
		fmt.Fprintf(&out, "--- %s\n+++ %[1]s\n", c.before.path)
		writeHunks(&out, compareLines(splitLines(c.before.redacted()), splitLines(c.after.redacted())))
	}
	return out.String()
}

// redacted returns the text with the secrets that are written in it hidden.
func (d *document) redacted() string {
	s := newSource(d.text)
	for _, node := range d.secrets {
		if written := variable.ReplaceAllString(node.Value, "$2"); written != "" {
			start, end := s.content(node), s.end(node)
			s.replace(start, end, "***"+strings.Repeat("\n", s.line(end)-s.line(start)))
		}
	}
	return s.String()
}

func splitLines(text string) []string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	if lines[len(lines)-1] == "" {
		return lines[:len(lines)-1]
	}
	return lines
}

// diffLine is a line with its mark: ' ', '-' or '+'.
type diffLine struct {
	mark byte
	text string
}

// compareLines takes the nearest point at which the texts agree again after each
// difference. That suits edits which are many but small, in linear time.
func compareLines(before, after []string) []diffLine {
	var lines []diffLine
	for len(before) > 0 || len(after) > 0 {
		removed, added := nextAgreement(before, after)
		for _, text := range before[:removed] {
			lines = append(lines, diffLine{'-', text})
		}
		for _, text := range after[:added] {
			lines = append(lines, diffLine{'+', text})
		}
		if before, after = before[removed:], after[added:]; len(before) > 0 {
			lines, before, after = append(lines, diffLine{' ', before[0]}), before[1:], after[1:]
		}
	}
	return lines
}

func nextAgreement(before, after []string) (removed, added int) {
	inBefore, inAfter := map[string]int{}, map[string]int{}
	for i := range max(len(before), len(after)) {
		if i < len(before) {
			if j, ok := inAfter[before[i]]; ok {
				return i, j
			}
			if _, ok := inBefore[before[i]]; !ok {
				inBefore[before[i]] = i
			}
		}
		if i < len(after) {
			if j, ok := inBefore[after[i]]; ok {
				return j, i
			}
			if _, ok := inAfter[after[i]]; !ok {
				inAfter[after[i]] = i
			}
		}
	}
	return len(before), len(after)
}

func writeHunks(out *strings.Builder, lines []diffLine) {
	const context = 2
	shown := make([]bool, len(lines)+1)
	for i, line := range lines {
		for j := max(i-context, 0); line.mark != ' ' && j <= min(i+context, len(lines)-1); j++ {
			shown[j] = true
		}
	}
	var (
		hunk               strings.Builder
		oldLine, newLine   int // how many lines have passed
		oldCount, newCount int // how many of those are in the hunk
	)
	for i, line := range lines {
		inOld, inNew := 1, 1
		switch line.mark {
		case '+':
			inOld = 0
		case '-':
			inNew = 0
		}
		oldLine, newLine = oldLine+inOld, newLine+inNew
		if !shown[i] {
			continue
		}
		oldCount, newCount = oldCount+inOld, newCount+inNew
		fmt.Fprintf(&hunk, "%c%s\n", line.mark, line.text)
		if !shown[i+1] {
			fmt.Fprintf(out, "@@ -%s +%s @@\n%s", lineRange(oldLine, oldCount), lineRange(newLine, newCount), hunk.String())
			hunk.Reset()
			oldCount, newCount = 0, 0
		}
	}
}

func lineRange(last, count int) string { return fmt.Sprintf("%d,%d", last-max(count-1, 0), count) }
