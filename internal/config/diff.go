package config

import (
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// Diff returns the edit as a unified diff, with no password or token in it.
func (e *Edit) Diff() string {
	var out strings.Builder
	for _, c := range e.changes {
		out.WriteString(c.diff())
	}
	return out.String()
}

// diff compares the file one queue at a time, since the library stops looking for the smallest diff after 100 differences.
func (c change) diff() string {
	const contextLines = 2
	before, after := c.before.redactedLines(), c.after.redactedLines()
	var (
		edits                  []udiff.Edit
		oldLine, newLine, done int
	)
	compareUpTo := func(oldEnd, newEnd int) {
		old := strings.Join(before[oldLine:oldEnd], "")
		for _, e := range udiff.Lines(old, strings.Join(after[newLine:newEnd], "")) {
			edits = append(edits, udiff.Edit{Start: done + e.Start, End: done + e.End, New: e.New})
		}
		oldLine, newLine, done = oldEnd, newEnd, done+len(old)
	}
	linesAfter := map[string]int{}
	for key := range yamlnode.Entries(yamlnode.Child(c.after.written, "queues")) {
		linesAfter[key.Value] = key.Line - 1
	}
	for key := range yamlnode.Entries(yamlnode.Child(c.before.written, "queues")) {
		if line := linesAfter[key.Value]; line > newLine && line < len(after) && key.Line <= len(before) {
			compareUpTo(key.Line-1, line)
		}
	}
	compareUpTo(len(before), len(after))
	diff, _ := udiff.ToUnified(c.before.path, c.before.path, strings.Join(before, ""), edits, contextLines) // the edits are in order
	return diff
}

// redactedLines returns the text with the secrets that are written in it hidden.
func (d *document) redactedLines() []string {
	s := edit.NewText(d.text)
	for _, node := range d.secrets {
		if written := variable.ReplaceAllString(node.Value, "$2"); written != "" {
			s.Hide(node)
		}
	}
	return strings.SplitAfter(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(s.String()), "\n")
}
