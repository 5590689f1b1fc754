// Package sentence collects the notes and warnings that a user reads.
package sentence

import "fmt"

// List has sentences in the order in which they were added.
type List []string

// Add appends a formatted sentence.
func (s *List) Add(format string, args ...any) { *s = append(*s, fmt.Sprintf(format, args...)) }

// AddIf is Add for a sentence that may not apply.
func (s *List) AddIf(applies bool, format string, args ...any) {
	if applies {
		s.Add(format, args...)
	}
}
