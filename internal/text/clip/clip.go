// Package clip fits text into a field of limited size.
package clip

import "unicode/utf8"

// Text shortens s to at most limit bytes, without splitting a character.
func Text(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for end := limit; end >= 0 && end > limit-utf8.UTFMax; end-- {
		if utf8.RuneStart(s[end]) {
			return s[:end]
		}
	}
	return s[:limit]
}
