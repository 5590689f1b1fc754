package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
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
type Problems []Problem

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
func Hint(word string, valid []string) string {
	const fewWords = 12
	if nearest := nearest(word, valid); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(valid) == 0 || len(valid) > fewWords {
		return ""
	}
	return "; the choices are " + strings.Join(valid, ", ")
}

// nearest returns the valid word that word is likely a slip for, or "".
func nearest(word string, valid []string) string {
	const longestWord = 256
	if len(word) > longestWord {
		return ""
	}
	word = strings.ToLower(word)
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, candidate := range valid {
		if max(len(candidate)-len(word), len(word)-len(candidate)) >= bestDistance {
			continue
		}
		distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate))
		if distance < bestDistance && distance < len(candidate) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}
