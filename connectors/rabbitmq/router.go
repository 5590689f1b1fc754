package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

func (s *system) ProvisionExchange(ctx context.Context, exchange connectors.Exchange, options connectors.ProvisionOptions) (connectors.Change, error) {
	missing, err := isMissing(s.lookUpExchange(ctx, exchange.Address.String()))
	if err != nil {
		return connectors.Change{}, err
	}
	var (
		actual map[string][]string // nil where bindings cannot be read, so that all are made again
		made   []string
	)
	if missing {
		declare := s.routingStep(exchange)
		made = append(made, declare.description)
		if !options.DryRun {
			err = declare.create(ctx)
		}
	} else {
		t, _ := s.topologyWith(ctx, exchange)
		if t != nil {
			actual = t.flatten(exchange.Address.String()).keys
		}
		err = s.checkType(ctx, t, exchange)
	}
	if err != nil {
		return connectors.Change{}, err
	}
	var failures []error
	for _, b := range exchange.Bindings {
		for _, key := range missingKeys(exchange, b, actual) {
			bind := s.bindStep(b.Address.String(), exchange.Address.String(), key)
			if !options.DryRun {
				s.topology.forget("")
				err = bind.create(ctx)
			}
			if err != nil && refusal(err) == 0 {
				return connectors.Change{}, err
			}
			if err != nil {
				failures = append(failures, fmt.Errorf("queue %s: %w", b.Queue, err))
				break
			}
			if missing || actual != nil {
				made = append(made, strings.TrimSuffix(bind.description, " for "))
			}
		}
	}
	return connectors.Change{Description: strings.Join(made, ", "), Created: missing}, errors.Join(failures...)
}

func (s *system) routingStep(exchange connectors.Exchange) step {
	a, _ := exchange.Address.(*exchangeAddress)
	return s.exchangeStep(&topic{Exchange: a.Exchange, Type: string(exchange.Type), Durable: a.Durable})
}

// topologyWith returns a topology that has the exchange, which must exist.
func (s *system) topologyWith(ctx context.Context, exchange connectors.Exchange) (*topology, error) {
	if s.settings.ManagementURL == "" {
		return nil, errors.New("set management_url")
	}
	t, err := s.recentTopology(ctx)
	if err == nil && t.exchangeTypes[exchange.Address.String()] == "" {
		s.topology.forget("")
		return s.recentTopology(ctx)
	}
	return t, err
}

// checkType fails if the exchange, which must exist, is known to be of another type. With no topology,
// only the refusal of a declaration tells.
func (s *system) checkType(ctx context.Context, t *topology, exchange connectors.Exchange) error {
	var actual string
	if t != nil {
		actual = t.exchangeTypes[exchange.Address.String()]
	} else if err := s.routingStep(exchange).create(ctx); err != nil && strings.Contains(err.Error(), "inequivalent arg 'type'") {
		_, actual, _ = strings.Cut(err.Error(), "but current is ")
		actual = strings.Trim(actual, `'"`)
	}
	if actual == "" || actual == string(exchange.Type) {
		return nil
	}
	return connectors.Mark(errors.ErrUnsupported, "it is a %s exchange there, and the file says %s: correct the file, or delete the exchange", actual, exchange.Type)
}

// missingKeys returns the keys that a binding lacks. Actual has each queue's present keys, even by way of other exchanges.
func missingKeys(exchange connectors.Exchange, b connectors.Binding, actual map[string][]string) []string {
	present, bound := actual[b.Address.String()]
	if exchange.Type == connectors.ExchangeFanout && !bound {
		return []string{""}
	}
	return keysBeyond(exchange.Type, b.Keys, present)
}

// keysBeyond returns the binding keys that match something which none of the others does.
func keysBeyond(kind connectors.ExchangeType, keys, others []string) []string {
	unmatched := func(words []string) bool {
		return !slices.ContainsFunc(others, func(other string) bool { return routing.MatchesBinding(routing.Words(other), words) })
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		return slices.Contains(others, key) || kind == connectors.ExchangeTopic && !slices.ContainsFunc(samplesOf(key, others), unmatched)
	})
}

// samplesOf returns routing keys that stand for all that a pattern matches, so far as the others can tell them apart.
func samplesOf(pattern string, others []string) [][]string {
	const anyWord, mostSamples = "\x00", 10_000
	longest := 0
	for _, other := range others {
		longest = max(longest, len(routing.Words(other)))
	}
	samples := [][]string{nil}
	for _, word := range routing.Words(pattern) {
		fewest, most := 1, 1
		if word == "#" {
			fewest, most = 0, longest+1
		}
		if isWildcard(word) {
			word = anyWord
		}
		var longer [][]string
		for _, start := range samples[:min(len(samples), mostSamples)] {
			for n := fewest; n <= most; n++ {
				longer = append(longer, slices.Concat(start, slices.Repeat([]string{word}, n)))
			}
		}
		samples = longer
	}
	return samples
}
