// Package spelling suggests the valid word that a wrong one was meant to be.
package spelling

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Hint returns what to say after an unknown word: `; did you mean "x"?`, or else
// the valid words if they are few, or else nothing.
func Hint(word string, valid []string) string {
	const fewWords = 12
	if nearest := Nearest(word, valid); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(valid) == 0 || len(valid) > fewWords {
		return ""
	}
	return "; the choices are " + strings.Join(valid, ", ")
}

// Nearest returns the valid word that word is likely a slip for, or "".
func Nearest(word string, valid []string) string {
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
