package routing

import (
	"maps"
	"slices"
	"strings"
)

// The functions in this file compare subjects, where "*" stands for one word and a final
// ">" for one or more. "#" is an ordinary word in a subject.

// HasWildcard reports whether subject is a pattern.
func HasWildcard(subject string) bool {
	if !strings.ContainsAny(subject, "*>") {
		return false
	}
	for word := range strings.SplitSeq(subject, ".") {
		if word == "*" || word == ">" {
			return true
		}
	}
	return false
}

// Includes reports whether pattern matches every subject that inner does. It does not allocate.
func Includes(pattern, inner string) bool {
	for pattern != inner {
		p, patternRest, _ := strings.Cut(pattern, ".")
		word, innerRest, _ := strings.Cut(inner, ".")
		if p == ">" {
			return word != ""
		}
		if word == "" || word == ">" || p != "*" && p != word {
			return false
		}
		pattern, inner = patternRest, innerRest
	}
	return true
}

// Overlap reports whether some subject matches both patterns.
func Overlap(a, b string) bool {
	for a != b {
		x, aRest, _ := strings.Cut(a, ".")
		y, bRest, _ := strings.Cut(b, ".")
		switch {
		case x == "" || y == "":
			return false
		case x == ">" || y == ">":
			return true
		case x != y && x != "*" && y != "*":
			return false
		}
		a, b = aRest, bRest
	}
	return true
}

// Index finds overlaps among thousands of patterns without comparing each pair. The zero value is empty.
type Index struct {
	next    map[string]*Index
	pattern string // the one that ends here, if any
}

// Add puts a pattern into the index.
func (x *Index) Add(pattern string) {
	for _, word := range Words(pattern) {
		if x.next == nil {
			x.next = map[string]*Index{}
		}
		if x.next[word] == nil {
			x.next[word] = &Index{}
		}
		x = x.next[word]
	}
	x.pattern = pattern
}

// Overlapping returns another pattern of the index that overlaps pattern, or "".
func (x *Index) Overlapping(pattern string) string { return x.find(pattern, Words(pattern)) }

// find visits only the branches that rest can match, and leaves the decision to Overlap.
func (x *Index) find(pattern string, rest []string) string {
	if x == nil {
		return ""
	}
	if x.pattern != "" && x.pattern != pattern && Overlap(x.pattern, pattern) {
		return x.pattern
	}
	if len(rest) == 0 {
		return ""
	}
	branches := []string{">", rest[0], "*"}
	if HasWildcard(rest[0]) {
		branches = slices.Sorted(maps.Keys(x.next))
	}
	if rest[0] != ">" {
		rest = rest[1:]
	}
	for _, word := range branches {
		if found := x.next[word].find(pattern, rest); found != "" {
			return found
		}
	}
	return ""
}
