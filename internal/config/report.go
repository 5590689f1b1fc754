package config

import (
	"cmp"
	"fmt"
	"slices"
)

// report gathers the problems of all files, and what they have used of the limits.
type report struct {
	files    []string
	problems Problems
	seen     map[Problem]bool // a mistake under an anchor is found once for each alias

	references []Reference

	bytes, copied int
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
