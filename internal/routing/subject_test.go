package routing

import (
	"slices"
	"testing"
)

// sequences returns every dotted sequence of up to n of the words.
func sequences(n int, words ...string) []string {
	if n == 1 {
		return words
	}
	all := slices.Clone(words)
	for _, rest := range sequences(n-1, words...) {
		for _, word := range words {
			if word != ">" {
				all = append(all, word+"."+rest)
			}
		}
	}
	return all
}

func TestComparisonsAgreeWithMatchingEveryKey(t *testing.T) {
	patterns, keys := sequences(3, "a", "b", "*", ">"), sequences(4, "a", "b", "c")
	matched := map[string][]string{}
	for _, pattern := range patterns {
		matched[pattern] = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !Covers([]string{pattern}, key) })
		if got, want := HasWildcard(pattern), len(matched[pattern]) > 1; got != want {
			t.Errorf("HasWildcard(%q) = %t", pattern, got)
		}
	}
	for _, a := range patterns {
		for _, b := range patterns {
			shared := slices.DeleteFunc(slices.Clone(matched[b]), func(key string) bool { return !slices.Contains(matched[a], key) })
			if got := Includes(a, b); got != (len(shared) == len(matched[b])) {
				t.Errorf("Includes(%q, %q) = %t", a, b, got)
			}
			if got := Overlap(a, b); got != (len(shared) > 0) {
				t.Errorf("Overlap(%q, %q) = %t", a, b, got)
			}
			var index Index
			index.Add(a)
			index.Add(b)
			if got := index.Overlapping(b); (got == a) != (a != b && len(shared) > 0) {
				t.Errorf("beside %q, Overlapping(%q) = %q", a, b, got)
			}
		}
	}
}
