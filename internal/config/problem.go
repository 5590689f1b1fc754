package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/internal/text/spelling"
)

// Position is a place in a file. Lines and columns count from 1.
type Position struct {
	File         string
	Line, Column int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Problem is one mistake in a configuration.
type Problem struct {
	Position
	Message string
}

func (p Problem) String() string { return p.Position.String() + ": " + p.Message }

// Problems is the error for a bad configuration: its mistakes, in the files' order.
type Problems []Problem //nolint:errname // it reads as what it is

// Error returns one problem a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Hint returns what to say after an unknown word: `; did you mean "x"?`, or else
// the valid words if they are few, or else nothing.
func Hint(word string, valid []string) string { return spelling.Hint(word, valid) }

// report gathers the problems of all files, and what they have used of the limits.
type report struct {
	files    []string
	problems Problems
	seen     map[Problem]bool // a mistake under an anchor is found once for each alias

	references []Reference

	// readOnly: no file will be edited, so what has been read need not be kept.
	readOnly bool

	bytes, copied, entries int
}

func (r *report) add(p Problem) {
	if r.full() || r.seen[p] {
		return
	}
	if r.seen == nil {
		r.seen = map[Problem]bool{}
	}
	r.seen[p], r.problems = true, append(r.problems, p)
}

func (r *report) full() bool { return len(r.problems) >= maxProblems }

func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	problems := slices.Clone(r.problems)
	slices.SortStableFunc(problems, func(a, b Problem) int {
		if a.File != b.File {
			return slices.Index(r.files, a.File) - slices.Index(r.files, b.File)
		}
		return cmp.Or(a.Line-b.Line, a.Column-b.Column)
	})
	if r.full() {
		problems = append(problems, Problem{problems[len(problems)-1].Position, fmt.Sprintf("stopped after %d problems", maxProblems)})
	}
	return problems
}
