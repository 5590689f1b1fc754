package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) ProvisionExchange(ctx context.Context, exchange connectors.Exchange, options connectors.ProvisionOptions) (connectors.Change, error) {
	missing, err := isMissing(s.lookUpExchange(ctx, exchange.Address.String()))
	if err != nil {
		return connectors.Change{}, err
	}
	var (
		t    *topology // nil where bindings cannot be read, so that all are made again
		made []string
	)
	if missing {
		made = append(made, fmt.Sprintf("%s exchange %s", exchange.Type, exchange.Address))
		if !options.DryRun {
			err = s.declareRouting(ctx, exchange)
		}
	} else {
		t, _ = s.topologyWith(ctx, exchange)
		err = s.checkType(ctx, t, exchange)
	}
	if err != nil {
		return connectors.Change{}, err
	}
	var failures []error
	for _, b := range exchange.Bindings {
		for _, key := range t.missingKeys(exchange, b) {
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
			if missing || t != nil {
				made = append(made, strings.TrimSuffix(bind.description, " for "))
			}
		}
	}
	return connectors.Change{Description: strings.Join(made, ", "), Created: missing}, errors.Join(failures...)
}

func (s *system) declareRouting(ctx context.Context, exchange connectors.Exchange) error {
	a, _ := exchange.Address.(*exchangeAddress)
	return s.request(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(a.Exchange, string(exchange.Type), a.Durable == nil || *a.Durable, false, false, false, nil)
	})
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
	} else if err := s.declareRouting(ctx, exchange); err != nil && strings.Contains(err.Error(), "inequivalent arg 'type'") {
		_, actual, _ = strings.Cut(err.Error(), "but current is ")
		actual = strings.Trim(actual, `'"`)
	}
	if actual == "" || actual == string(exchange.Type) {
		return nil
	}
	return connectors.Mark(errors.ErrUnsupported, "it is a %s exchange there, and the file says %s: correct the file, or delete the exchange", actual, exchange.Type)
}

// missingKeys returns the keys with which some event does not reach the queue, even by way of other exchanges.
// For a nil topology, that is all of them.
func (t *topology) missingKeys(exchange connectors.Exchange, b connectors.Binding) []string {
	keys, name, queue := slices.Clone(b.Keys), exchange.Address.String(), b.Address.String()
	if exchange.Type == connectors.ExchangeFanout {
		keys = []string{""}
	}
	if t == nil {
		return keys
	}
	return slices.DeleteFunc(keys, func(key string) bool {
		if slices.ContainsFunc(t.boundTo[queue], func(direct binding) bool { return direct.Source == name && direct.Key == key }) {
			return true
		}
		return !slices.ContainsFunc(sampleKeys(string(exchange.Type), key), func(sample string) bool {
			return !slices.Contains(t.reach(name, []string{sample}).queues, queue)
		})
	})
}

// sampleKeys returns routing keys that stand for all that a binding matches.
func sampleKeys(kind, key string) (samples []string) {
	const anyWord, mostWords = "\x00", 8
	switch kind {
	case amqp.ExchangeDirect:
		return []string{key}
	case amqp.ExchangeFanout:
		key = "#"
	}
	for n := range mostWords {
		var words []string
		for word := range strings.SplitSeq(key, ".") {
			switch word {
			case "*":
				words = append(words, anyWord)
			case "#":
				words = append(words, slices.Repeat([]string{anyWord}, n)...)
			default:
				words = append(words, word)
			}
		}
		samples = append(samples, strings.Join(words, "."))
	}
	return slices.Compact(samples)
}
