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
		if words := Words(pattern); matches(words, keyWords) {
			if filled := fill(Words(to[min(i, len(to)-1)]), capture(words, keyWords)); filled != nil && matchesAny(to, filled) {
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
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(Words(pattern), key) })
}

// matches takes ">" for one word and then any number.
func matches(pattern, key []string) bool {
	if i := slices.Index(pattern, ">"); i >= 0 {
		return matches(slices.Concat(pattern[:i], []string{"*", "#"}, pattern[i+1:]), key)
	}
	return MatchesBinding(pattern, key)
}

// capture returns the words that each wildcard stands for in a key that matches. Earlier ones take as many as they can.
func capture(pattern, key []string) (parts [][]string) {
	for i, word := range pattern {
		n := 1
		if word == "#" || word == ">" {
			n = len(key)
			for !matches(pattern[i+1:], key[n:]) {
				n--
			}
		}
		if isWildcard(word) {
			parts = append(parts, key[:n])
		}
		key = key[n:]
	}
	return parts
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
