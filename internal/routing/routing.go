// Package routing matches routing keys and subjects against the patterns of an
// address (see connectors.Traits), and carries them from one address to another.
package routing

import (
	"slices"
	"strings"
)

// noWord fills a ">" whose "#" matched nothing, as with the empty key of an event on a fanout exchange.
const noWord = "_"

// Translate carries a routing key or subject from one address's patterns to
// another's: "order.created" from "order.#" to "events.order.>" is
// "events.order.created". It fills the wildcards of one pattern with what those of
// the other matched, and unless the two have the same wildcards it first tries to swap
// the fixed beginnings. A key that fits neither way is returned as it is, for a rule
// to replace or the destination to reject.
func Translate(key string, from, to []string) string {
	if len(from) == 0 || len(to) == 0 || slices.Equal(from, to) {
		return key
	}
	keyWords := Words(key)
	if start := fixedStart(from); !sameWildcards(from, to) && len(keyWords) >= len(start) && slices.Equal(keyWords[:len(start)], start) {
		if swapped := slices.Concat(fixedStart(to), keyWords[len(start):]); matchesAny(to, swapped) {
			return strings.Join(swapped, ".")
		}
	}
	for i, pattern := range from {
		if matched, ok := match(Words(pattern), keyWords); ok {
			if filled := fill(Words(to[min(i, len(to)-1)]), matched); filled != nil && matchesAny(to, filled) {
				return strings.Join(filled, ".")
			}
		}
	}
	return key
}

// Covers reports whether key matches one of the patterns.
func Covers(patterns []string, key string) bool { return matchesAny(patterns, Words(key)) }

// Example returns a key that matches the pattern.
func Example(pattern string) string {
	key := Words(pattern)
	for i, word := range key {
		if isWildcard(word) {
			key[i] = "sample"
		}
	}
	return strings.Join(key, ".")
}

// Words splits a key or pattern. The empty key has no word, as on RabbitMQ.
func Words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func isWildcard(word string) bool { return word == "*" || word == ">" || word == "#" }

// sameWildcards reports whether two single patterns pair off wildcard for wildcard.
// Swapping their beginnings might work in one direction only, and so give an event two names.
func sameWildcards(from, to []string) bool {
	wildcards := func(pattern string) []string {
		return slices.DeleteFunc(Words(pattern), func(word string) bool { return !isWildcard(word) })
	}
	return len(from) == 1 && len(to) == 1 &&
		slices.EqualFunc(wildcards(from[0]), wildcards(to[0]), func(a, b string) bool { return (a == "*") == (b == "*") })
}

// fixedStart returns the words with which every key of the patterns begins.
func fixedStart(patterns []string) []string {
	start := Words(patterns[0])
	for _, pattern := range patterns {
		other, n := Words(pattern), 0
		for n < min(len(start), len(other)) && start[n] == other[n] && !isWildcard(start[n]) {
			n++
		}
		start = start[:n]
	}
	return start
}

func matchesAny(patterns, key []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		_, ok := match(Words(pattern), key)
		return ok
	})
}

// match returns the words that each wildcard of the pattern stands for.
func match(pattern, key []string) (matched [][]string, ok bool) {
	var m matcher
	return m.match(pattern, key)
}

// matcher remembers where it has failed, or a key could take exponential time against several "#".
type matcher struct {
	failed map[[2]int]bool // by the lengths of the rest of the pattern and of the key
}

func (m *matcher) match(pattern, key []string) (matched [][]string, ok bool) {
	if len(pattern) == 0 {
		return nil, len(key) == 0
	}
	fewest, most := 1, min(1, len(key))
	switch pattern[0] {
	case "#":
		fewest, most = 0, len(key)
	case ">":
		most = len(key)
	case "*":
	default:
		if len(key) == 0 || key[0] != pattern[0] {
			return nil, false
		}
		return m.match(pattern[1:], key[1:])
	}
	at := [2]int{len(pattern), len(key)}
	if m.failed[at] {
		return nil, false
	}
	for n := most; n >= fewest; n-- {
		if rest, ok := m.match(pattern[1:], key[n:]); ok {
			return append([][]string{key[:n]}, rest...), true
		}
	}
	if most > fewest {
		if m.failed == nil {
			m.failed = map[[2]int]bool{}
		}
		m.failed[at] = true
	}
	return nil, false
}

// fill returns nil unless the pattern has one wildcard for each part.
func fill(pattern []string, parts [][]string) (key []string) {
	for _, word := range pattern {
		switch {
		case !isWildcard(word):
			key = append(key, word)
		case len(parts) == 0:
			return nil
		case word == ">" && len(parts[0]) == 0:
			key, parts = append(key, noWord), parts[1:]
		default:
			key, parts = append(key, parts[0]...), parts[1:]
		}
	}
	if len(parts) > 0 {
		return nil
	}
	return key
}
