package rabbitmq

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/routing"
)

func TestEveryMatcherAgreesWithATopicExchange(t *testing.T) {
	t.Parallel()
	patterns := []string{"#", "", "*", "#.*", "*.#", "#.#", "*.*", ".", "#.", ".#", "*.", "a", "a.*", "a.#"}
	keys := []string{"", ".", "..", "a", "a.", ".a", "a.b"}
	v := newVHost(t)
	ch := v.Channel()
	for _, pattern := range patterns {
		v.Declare("to "+pattern, nil)
		must(t, ch.QueueBind("to "+pattern, pattern, "amq.topic", false, nil))
	}
	for _, key := range keys {
		v.PublishTo("amq.topic", key, amqp.Publishing{})
	}
	arrived := map[string][]string{}
	for _, pattern := range patterns {
		for range v.Inspect("to " + pattern).Messages {
			d, _, err := ch.Get("to "+pattern, true)
			must(t, err)
			arrived[pattern] = append(arrived[pattern], d.RoutingKey)
		}
	}

	for _, pattern := range patterns {
		events := resolved(t, &topic{Keys: []string{pattern}})
		for _, key := range keys {
			want := slices.Contains(arrived[pattern], key)
			for matcher, got := range map[string]bool{
				"a binding":         binding{Key: pattern}.routes(amqp.ExchangeTopic, key),
				"a topic's address": checkRoute(key, events, events.patterns...) == nil,
				"a rule's check":    routing.Covers([]string{pattern}, key),
			} {
				if got != want {
					t.Errorf("whether %q matches %q: the broker says %v, and %s %v", pattern, key, want, matcher, got)
				}
			}
			for _, other := range patterns {
				both := new(flattening).meet(keySet{key: pattern}, keySet{key: other})
				got := slices.ContainsFunc(both, func(k keySet) bool { return routing.Covers([]string{k.key}, key) })
				if got != (want && slices.Contains(arrived[other], key)) {
					t.Errorf("%q and %q give %v, which is wrong for %q", pattern, other, both, key)
				}
			}
		}
	}
}
