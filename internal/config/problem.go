package config

import (
	"fmt"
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
