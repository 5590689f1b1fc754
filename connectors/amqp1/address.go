package amqp1

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qbridge/qbridge/connectors"
)

// maxAddressSize keeps an attach within one frame, whatever a reply address holds.
const maxAddressSize = 1024

type address struct {
	Address      string   `yaml:"address" doc:"The link's address, in the broker's own form."`
	Capabilities []string `yaml:"capabilities" doc:"What the link asks its source or target to be, such as queue or topic. The default is the system's."`
	Shared       bool     `yaml:"shared" doc:"Read the stand-in even while others do. Only RabbitMQ tells of other consumers."`

	read, written bool // what the bridge does with it
	deadLetters   bool
	replies       bool // the bridge's own, which may be meant to go with its instance
	callers       bool // a reply address, which a message has named
	traits        connectors.Traits
	defaults      []string // the system's capabilities
}

func (a *address) Resolve(name string) []connectors.Problem {
	var problems connectors.Problems
	a.Address = cmp.Or(a.Address, name)
	if a.Capabilities == nil {
		a.Capabilities = a.defaults
	} else {
		problems = capabilityProblems(a.Capabilities)
	}
	switch {
	case strings.TrimSpace(a.Address) == "":
		problems.Add("address", "the address is empty")
	case len(a.Address) > maxAddressSize:
		problems.Add("address", "the address is longer than 1024 bytes")
	case !utf8.ValidString(a.Address) || strings.ContainsFunc(a.Address, unicode.IsControl):
		problems.Add("address", "the address must be UTF-8 text without control characters")
	}
	return problems
}

func capabilityProblems(capabilities []string) []connectors.Problem {
	if slices.ContainsFunc(capabilities, func(c string) bool { return c == "" || !isASCII(c) }) {
		return []connectors.Problem{{Key: "capabilities", Message: "a capability is a word in ASCII, such as queue or topic"}}
	}
	return nil
}

func (a *address) String() string { return a.Address }

// Key takes the forms that brokers have for a queue's name as that name.
func (a *address) Key() string {
	name := strings.TrimPrefix(a.Address, prefixQueue)
	if a.callers {
		name = reachedBy(a.Address)
	}
	if escaped, ok := strings.CutPrefix(name, rabbitQueues); ok {
		if plain, err := url.PathUnescape(escaped); err == nil {
			name = plain
		}
	}
	if slices.Contains(a.Capabilities, "topic") {
		return "topic://" + name
	}
	return name
}

// reachedBy returns the queue that ActiveMQ may find for a reply address, so that no other spelling
// gets a caller into a queue that the bridge refuses it.
func reachedBy(replyTo string) string {
	name, _ := cutReplyPrefix(replyTo)
	name, _, _ = strings.Cut(name, "?")
	if _, queue, qualified := strings.Cut(name, "::"); qualified {
		name = queue
	}
	return strings.TrimSpace(name)
}

func (a *address) Traits() connectors.Traits { return a.traits }

// temporaryPrefixes begin the names that RabbitMQ and ActiveMQ give to queues that
// last as long as their reader.
var temporaryPrefixes = []string{"amq.dyn-", "amq.gen-", "amq.rabbitmq.reply-to", prefixTemporaryQueue, prefixTemporaryTopic}

func (a *address) looksTemporary() bool {
	return slices.ContainsFunc(temporaryPrefixes, func(prefix string) bool {
		return strings.HasPrefix(a.Address, prefix) || strings.HasPrefix(a.Key(), prefix)
	})
}

// rabbitQueues begins RabbitMQ's address of a queue that exists.
const rabbitQueues = "/queues/"

// on returns the address to attach to. RabbitMQ creates a queue when a link names it
// plainly, so there a plain name is put in the form that creates nothing.
func (a *address) on(c *connection) string {
	if c.product == artemis && a.callers {
		name, _ := cutReplyPrefix(a.Address)
		return name
	}
	if c.product != rabbitMQ || strings.HasPrefix(a.Address, "/") {
		return a.Address
	}
	return rabbitQueue(a.Address)
}

func rabbitQueue(name string) string {
	return rabbitQueues + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
}

// capabilitiesOn asks Artemis for a queue. By default it would create a multicast address,
// which accepts messages and discards them. ADDRESS::QUEUE names a queue of either kind.
func (a *address) capabilitiesOn(c *connection) []string {
	if c.product == artemis && a.callers && (strings.HasPrefix(a.Address, prefixTopic) || strings.HasPrefix(a.Address, prefixTemporaryTopic)) {
		return []string{"topic"}
	}
	if c.product == artemis && len(a.Capabilities) == 0 && !strings.Contains(a.Address, "::") {
		return []string{"queue"}
	}
	return a.Capabilities
}
