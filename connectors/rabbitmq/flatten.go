package rabbitmq

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/routing"
)

// flattenSteps bounds the work for one exchange, whose paths can be exponentially many.
const flattenSteps = 1_000_000

// keySet is the routing keys that pass a chain of bindings: one key, or those that match a pattern.
type keySet struct {
	key     string
	literal bool
}

var everyKey = keySet{key: "#"}

func isRoutedByKey(kind string) bool {
	return kind == amqp.ExchangeTopic || kind == amqp.ExchangeDirect || kind == amqp.ExchangeFanout
}

// flattening finds the keys with which an exchange would reach its queues if they were all bound to it directly.
type flattening struct {
	*topology
	kind    string              // the exchange's type
	keys    map[string][]string // by queue
	through map[string]bool     // the other exchanges on the way
	chosen  map[string]string   // by queue: an exchange behind a fanout exchange that gives it only some keys
	inexact []string
	steps   int
}

func (t *topology) flatten(exchange string) *flattening {
	f := &flattening{topology: t, kind: t.exchangeTypes[exchange], keys: map[string][]string{}, through: map[string]bool{}, chosen: map[string]string{}}
	f.follow([]string{exchange}, everyKey)
	if f.steps > flattenSteps {
		f.fail("its bindings to other exchanges have too many combinations to follow: bind the queues to it directly")
	}
	for _, queue := range slices.Sorted(maps.Keys(f.chosen)) {
		if _, getsAll := f.keys[queue]; !getsAll {
			f.fail("it is a fanout exchange, and feeds %q, which chooses by key for the queue %q: have its producers publish to a topic exchange", f.chosen[queue], queue)
		}
	}
	for queue, keys := range f.keys {
		slices.Sort(keys)
		f.keys[queue] = slices.Compact(keys)
	}
	return f
}

func (f *flattening) fail(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(f.inexact, text) {
		f.inexact = append(f.inexact, text)
	}
}

// follow takes the keys that arrive at the last exchange of a path.
func (f *flattening) follow(path []string, arriving keySet) {
	at := path[len(path)-1]
	kind := f.exchangeTypes[at]
	if len(path) > 1 {
		f.through[at] = true
		if alternate, ok := f.alternates[at]; ok {
			f.fail("it feeds %q, whose alternate exchange %q has no form elsewhere: %s", at, alternate, insteadOfAlternate)
		}
	}
	if !isRoutedByKey(kind) {
		if len(f.boundFrom[at]) > 0 {
			f.fail("it feeds %q, %s", at, describeOddType(kind))
		}
		return
	}
	for _, b := range f.boundFrom[at] {
		f.steps++
		passing := keySet{key: b.Key, literal: kind == amqp.ExchangeDirect}
		if kind == amqp.ExchangeFanout {
			passing = everyKey
		}
		for _, keys := range f.meet(arriving, passing) {
			if !b.toExchange() {
				f.bind(b.Destination, keys, at)
			} else if !slices.Contains(path, b.Destination) && f.steps <= flattenSteps { // a message passes each exchange once
				f.follow(append(slices.Clip(path), b.Destination), keys)
			}
		}
	}
}

func (f *flattening) bind(queue string, keys keySet, from string) {
	switch {
	case f.kind == amqp.ExchangeFanout && keys != everyKey:
		f.chosen[queue] = from
	case f.kind == amqp.ExchangeFanout:
		f.keys[queue] = nil
	case f.kind == amqp.ExchangeTopic && keys.literal && slices.ContainsFunc(routing.Words(keys.key), isWildcard):
		f.fail("it reaches the queue %q with the plain key %q, which a topic exchange would take for a pattern: have its producers use another key", queue, keys.key)
	default:
		f.keys[queue] = append(f.keys[queue], keys.key)
	}
}

// meet returns the keys that are in both sets.
func (f *flattening) meet(a, b keySet) (both []keySet) {
	if b.literal || a == everyKey {
		a, b = b, a
	}
	switch {
	case b == everyKey, a == b, a.literal && !b.literal && routing.MatchesBinding(routing.Words(b.key), routing.Words(a.key)):
		return []keySet{a}
	case a.literal:
		return nil
	}
	f.intersect(nil, routing.Words(a.key), routing.Words(b.key), func(words []string) {
		keys := keySet{key: strings.Join(words, ".")}
		if keys.key == "" && len(words) > 0 {
			return // no key is one empty word
		}
		if !slices.Contains(both, keys) {
			both = append(both, keys)
		}
	})
	return both
}

// intersect yields patterns that together match just the keys that both p and q match, each with start in front.
func (f *flattening) intersect(start, p, q []string, yield func([]string)) {
	f.steps++
	if f.steps > flattenSteps {
		return
	}
	if len(q) > 0 && q[0] == "#" {
		p, q = q, p
	}
	switch {
	case len(p) == 0 && len(q) == 0:
		yield(start)
	case len(p) == 1 && p[0] == "#":
		yield(slices.Concat(start, q))
	case len(q) == 1 && q[0] == "#":
		yield(slices.Concat(start, p))
	case len(p) > 0 && p[0] == "#" && len(q) > 0 && q[0] == "#": // they share some words, and then one of them ends
		if len(start) == 0 || start[len(start)-1] != "#" {
			start = append(slices.Clip(start), "#")
		}
		f.intersect(start, p[1:], q, yield)
		f.intersect(start, p, q[1:], yield)
	case len(p) > 0 && p[0] == "#":
		f.intersect(start, p[1:], q, yield)
		if len(q) > 0 {
			f.intersect(append(slices.Clip(start), q[0]), p, q[1:], yield)
		}
	case len(p) == 0 || len(q) == 0:
	case p[0] == "*" || p[0] == q[0]:
		f.intersect(append(slices.Clip(start), q[0]), p[1:], q[1:], yield)
	case q[0] == "*":
		f.intersect(append(slices.Clip(start), p[0]), p[1:], q[1:], yield)
	}
}
