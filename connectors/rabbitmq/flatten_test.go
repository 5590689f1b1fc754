package rabbitmq

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// keysOf returns every key of up to so many of the words.
func keysOf(most int, words ...string) []string {
	keys := []string{""}
	for i := 0; len(routing.Words(keys[i])) < most; i++ {
		for _, word := range words {
			keys = append(keys, strings.TrimPrefix(keys[i]+"."+word, "."))
		}
	}
	return keys
}

func TestTwoPatternsMeetExactly(t *testing.T) {
	t.Parallel()
	patterns, keys := keysOf(3, "a", "b", "*", "#"), keysOf(5, "a", "b")
	for _, p := range patterns {
		for _, q := range patterns {
			both := new(flattening).meet(keySet{key: p}, keySet{key: q})
			for _, key := range keys {
				passes := func(k keySet) bool { return routing.MatchesBinding(routing.Words(k.key), routing.Words(key)) }
				if slices.ContainsFunc(both, passes) != (passes(keySet{key: p}) && passes(keySet{key: q})) {
					t.Fatalf("%q and %q give %v, which is wrong for %q", p, q, both, key)
				}
			}
		}
	}
}

func TestFlattenedBindingsRouteAsRabbitMQDoes(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	ch, random := v.Channel(), rand.New(rand.NewPCG(1, 2))
	kinds := []string{"topic", "direct", "fanout", "topic", "topic", "direct", "topic"}
	patterns, keys := keysOf(2, "a", "b", "*", "#"), keysOf(3, "a", "b")
	name := func(i int) string { return fmt.Sprint(kinds[i], i) }
	keyFor := func(i int) string {
		if kinds[i] == "direct" {
			return keys[random.IntN(7)]
		}
		return patterns[random.IntN(len(patterns))]
	}
	for i, kind := range kinds {
		must(t, ch.ExchangeDeclare(name(i), kind, true, false, false, false, nil))
		v.Declare(name(i), nil)
	}
	for i := range kinds {
		for range 3 {
			must(t, ch.QueueBind(name(i), keyFor(i), name(i), false, nil))
			must(t, ch.ExchangeBind(name(random.IntN(len(kinds))), keyFor(i), name(i), false, nil))
		}
	}
	_, exchanges, err := c.DiscoverRouting(c.ctx, nil)
	must(t, err)
	must(t, ch.Confirm(false))
	exact, indirect := 0, 0
	for _, e := range exchanges {
		if len(e.Inexact) > 0 {
			if e.Type != connectors.ExchangeFanout {
				t.Errorf("%s: %q", e.Name, e.Inexact)
			}
			continue
		}
		exact++
		for _, key := range keys {
			confirmation, err := ch.PublishWithDeferredConfirm(e.Name, key, false, false, amqp.Publishing{})
			must(t, err)
			confirmation.Wait()
			for i := range kinds {
				want := slices.ContainsFunc(e.Bindings, func(b connectors.DiscoveredBinding) bool {
					return b.Queue == name(i) && (e.Type == connectors.ExchangeFanout || slices.ContainsFunc(b.Keys, func(k string) bool {
						return k == key || e.Type == connectors.ExchangeTopic && routing.MatchesBinding(routing.Words(k), routing.Words(key))
					}))
				})
				_, got, err := ch.Get(name(i), true)
				must(t, err)
				if got != want {
					t.Errorf("%s with the key %q reaches %s: %t, and its bindings are %v", e.Name, key, name(i), got, e.Bindings)
				}
				if got && name(i) != e.Name {
					indirect++
				}
			}
		}
	}
	if exact < len(kinds)-1 || indirect < 20 {
		t.Errorf("only %d exchanges and %d routes through another were tried", exact, indirect)
	}
}

func TestFlatteningGivesUpOnTooManyPaths(t *testing.T) {
	t.Parallel()
	mesh := &topology{}
	for i := range 20 {
		mesh.Exchanges = append(mesh.Exchanges, exchange{Name: fmt.Sprint(i), Type: "fanout"})
		for j := range 20 {
			mesh.Bindings = append(mesh.Bindings, binding{Source: fmt.Sprint(i), Destination: fmt.Sprint(j), DestinationType: "exchange"})
		}
	}
	mesh.index()
	if inexact := mesh.flatten("0").inexact; len(inexact) != 1 || !strings.Contains(inexact[0], "too many") {
		t.Errorf("got %q", inexact)
	}
}
