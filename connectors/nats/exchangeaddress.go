package nats

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// anyKey ends the subject of an exchange whose events have routing keys.
const anyKey = ".>"

// exchangeAddress is the subjects on which an exchange's events are published: a prefix, and then the routing key.
type exchangeAddress struct {
	Subject  string              `yaml:"subject" doc:"A prefix and .>, or for a fanout exchange also one subject. The default is NAME.>, or NAME for a fanout exchange."`
	Stream   string              `yaml:"stream" doc:"The name of the stream that takes in the events."`
	Replicas int                 `yaml:"replicas" doc:"How many servers hold that stream. The default is 3 in a cluster."`
	MaxBytes connectors.ByteSize `yaml:"max_bytes" doc:"What it may hold for full queues before it refuses events."`

	kind     connectors.ExchangeType
	settings *settings
}

func (s *settings) NewExchangeAddress(t connectors.ExchangeType) connectors.Address {
	return &exchangeAddress{kind: t, settings: s}
}

func exchangeAddressOf(a connectors.Address) *exchangeAddress {
	ours, ok := a.(*exchangeAddress)
	if !ok {
		panic("nats: the address is not that of an exchange on NATS")
	}
	return ours
}

func (e *exchangeAddress) Resolve(name string) []connectors.Problem {
	e.Subject = cmp.Or(e.Subject, name)
	if e.kind != connectors.ExchangeFanout && !routing.HasWildcard(e.Subject) {
		e.Subject += anyKey
	}
	found := connectors.Problems(e.intake().Resolve(""))
	if len(found) == 0 && routing.HasWildcard(e.prefix()) {
		found.Add("subject", `subject %q must be fixed words and then ".>", which stands for the routing key`, e.Subject)
	}
	return found
}

// intake is the address of the stream that takes in the events.
func (e *exchangeAddress) intake() *address {
	return &address{Subject: e.Subject, Stream: e.Stream, Replicas: e.Replicas, MaxBytes: e.MaxBytes, settings: e.settings}
}

func (e *exchangeAddress) prefix() string { return strings.TrimSuffix(e.Subject, anyKey) }
func (e *exchangeAddress) String() string { return e.Subject }
func (e *exchangeAddress) Key() string    { return e.Subject }

func (e *exchangeAddress) Traits() connectors.Traits {
	return connectors.Traits{RoutesPerMessage: routing.HasWildcard(e.Subject), Patterns: []string{e.Subject}}
}

func (*settings) Carries(topic, exchange connectors.Address) bool {
	return routing.Overlap(addressOf(topic).Subject, exchangeAddressOf(exchange).Subject)
}

func (*settings) CheckBinding(exchange, queue connectors.Address, keys []string) error {
	if a, ok := queue.(*address); ok && (a.Core || routing.HasWildcard(a.Subject)) {
		return errors.New("only a stream for one subject can be bound: give the queue an address with no wildcard and no core")
	}
	_, err := exchangeAddressOf(exchange).filters(keys)
	return err
}

// filters returns subjects that match just what the keys do, sorted. None includes another, which the server refuses.
func (e *exchangeAddress) filters(keys []string) ([]string, error) {
	if e.kind == connectors.ExchangeFanout {
		return []string{e.Subject}, nil
	}
	var all []string
	for _, key := range keys {
		patterns, err := e.patternsFor(key)
		if err != nil {
			return nil, err
		}
		for _, pattern := range patterns {
			all = append(all, e.prefix()+"."+pattern)
		}
	}
	return withoutIncluded(all), nil
}

// patternsFor turns one binding key into patterns for the rest of a subject. No subject has an empty
// word, so noToken stands for the empty key.
func (e *exchangeAddress) patternsFor(key string) ([]string, error) {
	const rename = "have its producers use another key"
	topic, words := e.kind == connectors.ExchangeTopic, strings.Split(key, ".")
	switch {
	case key == "":
		return []string{noToken}, nil
	case key == noToken:
		return nil, fmt.Errorf("the key %q stands for the empty key in a subject: %s", key, rename)
	case slices.Contains(words, ">") || !topic && slices.Contains(words, "*"):
		return nil, fmt.Errorf("the key %q has a plain word that is a wildcard in a subject: %s", key, rename)
	case checkSubject(e.prefix()+"."+key) != nil:
		return nil, fmt.Errorf("the key %q cannot be part of a subject, which has no spaces, control characters or empty words: %s", key, rename)
	}
	first := slices.Index(words, "#")
	if !topic || first < 0 {
		return []string{key}, nil
	}
	if slices.ContainsFunc(words[first:], func(word string) bool { return word != "#" && word != "*" }) {
		return nil, fmt.Errorf(`the key %q has "#" before a word, and a subject has such a wildcard only at its end: list a key for each length in use, such as %q`,
			key, strings.ReplaceAll(key, "#", "*"))
	}
	// "#" also matches no word, which ">" does not.
	shortest := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "#" }), ".")
	if shortest == "" {
		return []string{">"}, nil
	}
	return []string{shortest, shortest + anyKey}, nil
}
