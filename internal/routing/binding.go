package routing

import "slices"

// MatchesBinding follows a topic exchange: "*" is one word, "#" any number, and ">" an ordinary word.
// It does not allocate.
func MatchesBinding(pattern, words []string) bool {
	p, w := 0, 0
	afterHash, hashEnd := -1, 0 // where to try again, with the last "#" taking one more word
	for w < len(words) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			p++
			afterHash, hashEnd = p, w
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == words[w]):
			p, w = p+1, w+1
		case afterHash >= 0:
			hashEnd++
			p, w = afterHash, hashEnd
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(word string) bool { return word != "#" })
}
