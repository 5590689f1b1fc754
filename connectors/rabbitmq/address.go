package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"

	reservedPrefix = "amq."
	directReplyTo  = "amq.rabbitmq.reply-to"
	argumentType   = "x-queue-type"

	// topicWindow bounds a topic's events in flight. If one subscriber refuses them, the others get each of them twice.
	topicWindow = 256
)

// address is a queue, and perhaps the exchange through which it is reached.
type address struct {
	Queue      string         `yaml:"queue" doc:"The queue; by default the catalog's name for it."`
	QueueType  string         `yaml:"queue_type" enum:"classic,quorum,stream" doc:"The type of queue to create; by default the virtual host's."`
	Arguments  message.Fields `yaml:"arguments" doc:"The arguments of the queue to create, such as x-max-length."`
	Transient  bool           `yaml:"transient" doc:"Create a classic queue that is not durable, as its applications declare it."`
	Exchange   string         `yaml:"exchange" doc:"The exchange to publish through, instead of straight to the queue."`
	RoutingKey string         `yaml:"routing_key" doc:"The key to publish with. With * or # in it, each message brings its own."`
	Start      string         `yaml:"start" enum:"all,new" doc:"Where to begin reading a stream: at its oldest message, or after its newest."`
	Shared     bool           `yaml:"shared" doc:"Read the stand-in even while others consume it."`

	use         connectors.Use
	inCatalog   bool     // it is no reply address
	namesQueue  bool     // Queue was given, and is no default
	pattern     []string // the words of the routing keys that it covers, if they vary
	reply       bool     // a caller chose it
	own         bool     // only the bridge declares it
	replies     bool     // forwarding queues lead to it
	forwards    *forwarding
	deadLetters *deadLetterQueues
	subscribes  *topic
}

func (a *address) Resolve(name string) []connectors.Problem {
	var problems connectors.Problems
	a.inCatalog = true
	a.namesQueue, a.Queue = a.Queue != "", cmp.Or(a.Queue, name)
	if a.namesQueue {
		problems.Check("queue", checkQueueName(a.Queue))
	} else if a.hasQueue() {
		problems.Check("", checkQueueName(a.Queue))
	} else {
		a.Queue = clip.Text(a.Queue, maxShort)
	}
	if a.Exchange != "" {
		problems.Check("exchange", checkExchangeName(a.Exchange))
	} else if a.RoutingKey != "" {
		problems.Add("routing_key", "routing_key needs an exchange")
	}
	problems.Check("routing_key", checkKey(a.RoutingKey))
	if !slices.Contains([]string{"", classic, quorum, stream}, a.QueueType) {
		problems.Add("queue_type", "queue_type must be classic, quorum or stream, not %q", a.QueueType)
	}
	if !slices.Contains([]string{"", startAll, startNew}, a.Start) {
		problems.Add("start", "start must be all or new, not %q", a.Start)
	} else if kind := a.kind(); a.Start != "" && kind != stream {
		problems.Add("start", "start is for a stream, and this is a %s queue", kind)
	}
	if a.Transient && cmp.Or(a.kind(), classic) != classic {
		problems.Add("transient", "only a classic queue can be transient")
	}
	if given := a.Arguments.Text(argumentType); given != "" && given != cmp.Or(a.QueueType, given) {
		problems.Add("arguments", "%s contradicts queue_type", argumentType)
	}
	if _, ok := fitValue(message.Table(a.Arguments...)); !ok {
		problems.Add("arguments", "an argument's name may have %d bytes at most", maxShort)
	}
	if words := routing.Words(cmp.Or(a.RoutingKey, "#")); a.Exchange != "" && slices.ContainsFunc(words, isWildcard) {
		a.pattern = words
	}
	return problems
}

// kind is the type of queue that the address asks for, or "".
func (a *address) kind() string {
	kind := cmp.Or(a.QueueType, a.Arguments.Text(argumentType))
	if kind == "" && a.Start != "" {
		return stream
	}
	return kind
}

// hasQueue is false for a home that is only an exchange, to which applications bind their own queues.
func (a *address) hasQueue() bool {
	return a.Exchange == "" || a.namesQueue || a.use == connectors.UseStandIn
}

func (a *address) throughExchange() bool { return a.Exchange != "" && a.use == connectors.UseHome }

func (a *address) isUnsharedStandIn() bool { return a.use == connectors.UseStandIn && !a.Shared }

// defaultKey is the routing key of a message that brings none.
func (a *address) defaultKey() string { return cmp.Or(a.RoutingKey, a.Queue) }

func (a *address) String() string {
	if a.throughExchange() {
		return fmt.Sprintf("exchange %s, routing key %s", a.Exchange, a.defaultKey())
	}
	return a.Queue
}

func (a *address) Key() string {
	if a.hasQueue() {
		return "queue " + a.Queue
	}
	return fmt.Sprintf("exchange %q %s", a.Exchange, a.defaultKey())
}

func (a *address) Traits() connectors.Traits {
	traits := connectors.Traits{RoutesPerMessage: a.pattern != nil, Identifies: a.Start != "", Bookmarked: a.Start == startNew}
	switch {
	case a.subscribes != nil:
		traits.Patterns = a.subscribes.Keys
	case a.Exchange != "":
		traits.Patterns = []string{cmp.Or(a.RoutingKey, "#")}
	default:
		_, split := splitReplyAddress(a.Queue) // as in amq.direct/key
		traits.Volatile, traits.Temporary = a.isDirectReply(), strings.HasPrefix(a.Queue, reservedPrefix) && !split
	}
	return traits
}

func (a *address) isDirectReply() bool { return strings.HasPrefix(a.Queue, directReplyTo) }

// route is where one message is published.
type route struct {
	exchange, key string
	mandatory     bool // reaching no queue is a failure
	reply         bool // a caller chose it
}

func (a *address) route(key string) (route, error) {
	r := route{exchange: a.Exchange, key: a.defaultKey(), mandatory: true}
	switch {
	case a.isDirectReply():
		r.mandatory = false // before 4.2 such a reply is returned even when it arrives
	case a.pattern == nil:
	case key != "":
		r.key = key
		return r, checkRoute(key, a, a.pattern)
	case a.RoutingKey != "":
		return r, rejected("the message has no routing key, and %s needs one: have a rule set %s", a, fieldRoutingKey)
	}
	if key != "" && key != r.key {
		return r, rejected("the routing key %q is outside the address %s", key, a)
	}
	return r, nil
}

// topic is an exchange to which subscribers bind their own queues.
type topic struct {
	Exchange string   `yaml:"exchange" doc:"The exchange on which the events are published; by default the topic's name."`
	Keys     []string `yaml:"keys" doc:"The binding keys of the events to carry; by default #, which is all."`
	Type     string   `yaml:"type" enum:"topic,direct,fanout" doc:"The exchange's type. With it, the bridge creates the exchange whenever that is missing."`
	Durable  *bool    `yaml:"durable" doc:"Whether an exchange that the bridge creates outlasts a restart; by default it does."`

	patterns [][]string
}

func (t *topic) Resolve(name string) []connectors.Problem {
	var problems connectors.Problems
	t.Exchange = cmp.Or(t.Exchange, name)
	problems.Check("exchange", checkExchangeName(t.Exchange))
	if len(t.Keys) == 0 {
		t.Keys = []string{"#"}
	}
	for _, key := range t.Keys {
		problems.Check("keys", checkKey(key))
		t.patterns = append(t.patterns, routing.Words(key))
	}
	return problems
}

func (t *topic) String() string {
	return fmt.Sprintf("exchange %s, routing key %s", t.Exchange, strings.Join(t.Keys, " or "))
}

func (t *topic) Key() string { return fmt.Sprintf("topic %q %q", t.Exchange, t.Keys) }

func (t *topic) Traits() connectors.Traits {
	return connectors.Traits{RoutesPerMessage: true, Patterns: t.Keys, MaxWindow: topicWindow}
}

func (t *topic) route(key string) (route, error) {
	if key == "" && !slices.ContainsFunc(t.patterns[0], isWildcard) {
		key = t.Keys[0]
	}
	return route{exchange: t.Exchange, key: key}, checkRoute(key, t, t.patterns...)
}

func routeOf(out *connectors.Outgoing) (route, error) {
	switch to := out.To.(type) {
	case *address:
		return to.route(out.Message.Route)
	case *topic:
		return to.route(out.Message.Route)
	default:
		return route{}, fmt.Errorf("%s is not an address on RabbitMQ", to)
	}
}

// queueAt returns the address of a queue to read.
func queueAt(at connectors.Address) (*address, error) {
	if a, ok := at.(*address); ok {
		return a, nil
	}
	return nil, connectors.Mark(errors.ErrUnsupported, "%s is not a queue, so it cannot be read", at)
}

func rejected(format string, args ...any) error {
	return connectors.Mark(connectors.ErrRejected, format, args...)
}

func checkRoute(key string, at connectors.Address, patterns ...[]string) error {
	if err := checkKey(key); err != nil {
		return rejected("%w", err)
	}
	words := routing.Words(key)
	if !slices.ContainsFunc(patterns, func(pattern []string) bool { return routing.MatchesBinding(pattern, words) }) {
		return rejected("the routing key %q is outside the address %s", key, at)
	}
	return nil
}

func isWildcard(word string) bool { return word == "*" || word == "#" }

func checkKey(key string) error {
	if len(key) > maxShort || !utf8.ValidString(key) {
		return fmt.Errorf("a routing key must be UTF-8 of %d bytes at most", maxShort)
	}
	return nil
}

func checkName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s cannot be empty", what)
	case len(name) > maxShort:
		return fmt.Errorf("%s may have %d bytes at most on RabbitMQ, and this has %d", what, maxShort, len(name))
	case !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n"):
		return fmt.Errorf("%s must be UTF-8 on one line, and %q is not", what, name)
	}
	return nil
}

func checkExchangeName(name string) error {
	if name == "amq.default" {
		return errors.New("amq.default stands for the default exchange, to which nothing can be bound: name another exchange, or use a plain queue")
	}
	return checkName("an exchange's name", name)
}

func checkQueueName(name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return fmt.Errorf("RabbitMQ reserves the queue name %q, since it begins %q", name, reservedPrefix)
	}
	return checkName("a queue's name", name)
}
