package rabbitmq

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
)

// queueFacts is a queue as the management API or a definitions file describes it.
type queueFacts struct {
	inVhost
	Name            string          `json:"name"`
	Type            string          `json:"type"`
	Durable         bool            `json:"durable"`
	AutoDelete      bool            `json:"auto_delete"`
	Exclusive       bool            `json:"exclusive"`
	Arguments       jsonObject      `json:"arguments"`
	Policy          jsonObject      `json:"effective_policy_definition"`
	Consumers       int             `json:"consumers"`
	ConsumerDetails []consumerFacts `json:"consumer_details"`
	queueStats

	policies []appliedPolicy // those that make up Policy, where they can be listed

	fromAPI    bool
	probed     bool   // learnt from refused declarations
	untyped    bool   // one of those showed that it was declared with no type
	undeclared bool   // its arguments could not be read
	unseen     string // what may hold settings that these facts lack
	release    int    // RabbitMQ's major version, or 0
}

// jsonObject also reads [], which is how some releases write an empty object.
type jsonObject map[string]any

func (o *jsonObject) UnmarshalJSON(data []byte) error {
	var empty []struct{}
	if data[0] == '[' && json.Unmarshal(data, &empty) == nil && len(empty) == 0 {
		return nil
	}
	if json.Unmarshal(data, (*map[string]any)(o)) != nil {
		return errors.New("arguments, definitions and metadata must be JSON objects")
	}
	return nil
}

// String gives the JSON that rabbitmqctl set_policy takes.
func (o jsonObject) String() string { return valueOfArgument(map[string]any(o)).Text() }

type consumerFacts struct {
	Tag     string     `json:"consumer_tag"`
	Channel jsonObject `json:"channel_details"`
}

func (c consumerFacts) String() string {
	if host, ok := c.Channel["peer_host"].(string); ok {
		return fmt.Sprintf("%s (user %v, from %s)", c.Tag, c.Channel["user"], host)
	}
	return c.Tag
}

// describe prefers the name that the application gave its connection to the consumer's tag.
func (c consumerFacts) describe(t *topology) string {
	connection, _ := c.Channel["connection_name"].(string)
	c.Tag = cmp.Or(t.connectionNames[connection], c.Tag)
	return c.String()
}

func (q *queueFacts) kind() string {
	argument, _ := q.Arguments[argumentType].(string)
	return cmp.Or(q.Type, argument, classic)
}

// assumeType gives the virtual host's default type to a queue that names none, and can have it.
func (q *queueFacts) assumeType(kind string) {
	if q.Type == "" && q.Arguments[argumentType] == nil && q.Durable && !q.AutoDelete && !q.Exclusive {
		q.Type = kind
	}
}

// applyPolicies adds the policy and the operator policy that govern the queue to what
// the broker has said is in effect, which is seconds old.
func (q *queueFacts) applyPolicies(t *topology) {
	_, _ = fmt.Sscanf(t.Version, "%d", &q.release) // a definitions file may not tell
	regular, regularUndecided := t.Policies.governing(q.Name, q.kind())
	operator, operatorUndecided := t.operatorPolicies.governing(q.Name, q.kind())
	undecided := cmp.Or(regularUndecided, operatorUndecided)
	if undecided == "" || len(q.Policy) == 0 {
		q.Policy, q.unseen = overlay(overlay(regular.Definition, operator.Definition), q.Policy), undecided
		q.policies = slices.DeleteFunc([]appliedPolicy{
			{"policy", regular.Name, regular.Definition}, {"operator policy", operator.Name, operator.Definition},
		}, func(p appliedPolicy) bool { return len(p.definition) == 0 })
	}
}

// setting returns what is in force, by the policy's name for it. Of two limits the lower
// holds. Otherwise the argument does, except for a quorum queue's overflow.
func (q *queueFacts) setting(name string) (string, bool) {
	argument, hasArgument := q.Arguments.text("x-" + name)
	policy, hasPolicy := q.Policy.text(name)
	if !hasArgument || hasPolicy && name == "overflow" && q.kind() == quorum {
		return policy, hasPolicy
	}
	byArgument, argumentErr := strconv.ParseUint(argument, 10, 64)
	byPolicy, policyErr := strconv.ParseUint(policy, 10, 64)
	if policyErr == nil && (argumentErr == nil && byPolicy < byArgument || argument == "-1") {
		return policy, true
	}
	return argument, true
}

func (o jsonObject) text(key string) (string, bool) {
	switch value := o[key].(type) {
	case nil:
		return "", false
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	default:
		return fmt.Sprint(value), true
	}
}

// limit returns a numeric setting, unless it is absent or negative.
func (q *queueFacts) limit(name string) (int64, bool) {
	value, _ := q.setting(name)
	n, err := strconv.ParseInt(value, 10, 64)
	return max(n, 0), err == nil && n >= 0
}

func (q *queueFacts) deliveryLimit() deliveryLimit {
	switch limit, limited := q.limit("delivery-limit"); {
	case q.kind() == quorum && limited:
		return deliveryLimit(limit)
	case q.kind() == quorum && !q.has("delivery-limit"):
		return defaultLimitOf(q.release)
	default:
		return noDeliveryLimit
	}
}

func (q *queueFacts) refusesWhenFull() bool {
	overflow, _ := q.setting("overflow")
	return overflow == "reject-publish" || overflow == "reject-publish-dlx" && q.kind() != quorum
}

func (q *queueFacts) limits() *connectors.Limits {
	messages, hasMessages := q.limit("max-length")
	bytes, hasBytes := q.limit("max-length-bytes")
	ttl, hasTTL := q.limit("message-ttl")
	expires, _ := q.limit("expires")
	return &connectors.Limits{
		MaxMessages: messages, MaxBytes: bytes, RefusesWhenFull: q.refusesWhenFull(), MaxDeliveries: int64(max(q.deliveryLimit(), 0)),
		MaxAge: time.Duration(ttl) * time.Millisecond, MaxUnused: time.Duration(expires) * time.Millisecond,
		AutoDelete:   q.AutoDelete,
		KeepsNothing: hasTTL && ttl == 0 || !q.refusesWhenFull() && (hasMessages && messages == 0 || hasBytes && bytes == 0),
		Priorities:   q.has("max-priority") || q.kind() == quorum, // which from 4.0 always has them
		KeepsHistory: q.kind() == stream,
		Unseen:       q.unseen,
	}
}

func (q *queueFacts) has(name string) bool {
	_, ok := q.setting(name)
	return ok
}

// warnings name the settings under which the broker itself discards messages. Fewer
// can do that to a stand-in that only the bridge reads.
func (q *queueFacts) warnings(onlyBridgeReads bool) (warnings sentence.List) {
	warnings.AddIf(q.AutoDelete && !onlyBridgeReads, "it is auto-delete, so it vanishes with its messages when its last consumer leaves")
	warnings.AddIf(!q.Durable, "it is not durable, so a restart of the broker loses its messages")
	if expires, ok := q.setting("expires"); ok && onlyBridgeReads {
		warnings.Add("it expires with its messages if the bridge is stopped for %s ms", expires)
	} else if ok {
		warnings.Add("it expires with its messages after %s ms without a consumer", expires)
	}
	if q.has("dead-letter-exchange") || q.kind() == stream {
		return warnings
	}
	if (q.has("max-length") || q.has("max-length-bytes")) && !q.refusesWhenFull() {
		warnings.Add("when full it discards its oldest messages (overflow drop-head): set overflow to reject-publish")
	}
	if ttl, ok := q.setting("message-ttl"); ok {
		warnings.Add("it discards messages after %s ms (message-ttl), and has no dead-letter exchange", ttl)
	}
	if limit := q.deliveryLimit(); limit >= 0 && (!onlyBridgeReads || limit < minProtectedLimit) {
		warnings.Add("it has a delivery limit of %d and no dead-letter exchange, so a message that goes back more often is discarded", limit)
	}
	return warnings
}

// notes name what another system will not do for the queue.
func (q *queueFacts) notes(bindings []binding) (notes sentence.List) {
	for _, n := range [...]struct{ setting, format string }{
		{"max-priority", "priorities up to %s order its messages"},
		{"message-ttl", "messages have a time limit of %s ms (message-ttl)"},
		{"expires", "it expires after %s ms without use"},
		{"max-length", "it has a length limit of %s messages (max-length)"},
		{"max-length-bytes", "it has a size limit of %s bytes (max-length-bytes)"},
		{"delivery-limit", "it has a delivery limit of %s"},
		{"single-active-consumer", "it has single-active-consumer set to %s"},
		{"dead-letter-exchange", "it dead-letters to exchange %q"},
		{"dead-letter-routing-key", "its dead letters get the routing key %q"},
		{"federation-upstream", "it is federated with upstream %q"},
		{"federation-upstream-set", "it is federated with upstream set %q"},
	} {
		if value, ok := q.setting(n.setting); ok {
			notes.Add(n.format, value)
		}
	}
	notes.AddIf(q.unseen != "", "it may have other settings, since %s cannot be read", q.unseen)
	const mostBindings = 5
	for _, b := range bindings[:min(len(bindings), mostBindings)] {
		notes.Add("its binding to exchange %q with the key %q stays on RabbitMQ", b.Source, b.Key)
	}
	notes.AddIf(len(bindings) > mostBindings, "it has %d more bindings", len(bindings)-mostBindings)
	return notes
}
