package rabbitmq

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// topology is a virtual host, in the form that the management API and a definitions file share.
type topology struct {
	Version   string       `json:"rabbitmq_version"`
	Queues    []queueFacts `json:"queues"`
	Exchanges []exchange   `json:"exchanges"`
	Bindings  []binding    `json:"bindings"`
	Policies  []policy     `json:"policies"`

	// From the management API only.
	RatesMode       string `json:"rates_mode"`
	DisableStats    bool   `json:"disable_stats"`
	fetchedIn       time.Duration
	restarted       time.Time         // when the youngest node started; zero if not known
	connectionNames map[string]string // what clients call their connections, by the broker's name for each

	exchangeTypes map[string]string
	boundTo       map[string][]binding // by queue
	deadLettersOf map[string]string    // a queue, and one whose dead letters it collects
}

// placed is the virtual host of something in a definitions file. One virtual host's export leaves it out.
type placed struct {
	Vhost string `json:"vhost"`
}

func (p placed) vhost() string { return p.Vhost }

type exchange struct {
	placed
	Name string `json:"name"`
	Type string `json:"type"`
}

type binding struct {
	placed
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	Key             string `json:"routing_key"`
}

type policy struct {
	placed
	Pattern    string     `json:"pattern"`
	ApplyTo    string     `json:"apply-to"`
	Priority   int        `json:"priority"`
	Definition jsonObject `json:"definition"`

	pattern *regexp.Regexp // nil if Go cannot read it
}

func (p policy) appliesTo(kind string) bool {
	own := map[string]string{classic: "classic_queues", quorum: "quorum_queues", stream: "streams"}[kind]
	return slices.Contains([]string{"", "all", "queues", own}, p.ApplyTo)
}

func (t *topology) index() {
	slices.SortStableFunc(t.Policies, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
	for i := range t.Policies {
		t.Policies[i].pattern, _ = regexp.Compile(t.Policies[i].Pattern)
	}
	t.boundTo, t.deadLettersOf = map[string][]binding{}, map[string]string{}
	t.exchangeTypes = map[string]string{"amq.direct": "direct", "amq.topic": "topic"}
	boundFrom := map[string][]binding{}
	for _, e := range t.Exchanges {
		t.exchangeTypes[e.Name] = e.Type
	}
	for _, b := range t.Bindings {
		if b.Source != "" && b.DestinationType == "queue" {
			t.boundTo[b.Destination], boundFrom[b.Source] = append(t.boundTo[b.Destination], b), append(boundFrom[b.Source], b)
		}
	}

	for i := range t.Queues {
		t.Queues[i].applyPolicies(t)
	}
	t.followDeadLetters(boundFrom)
}

// followDeadLetters finds the queues that collect dead letters. What a delay queue
// lets go is work again, so its targets are not among them.
func (t *topology) followDeadLetters(boundFrom map[string][]binding) {
	type target struct{ exchange, key string }
	followed := map[target]bool{}
	for i := range t.Queues {
		q := &t.Queues[i]
		exchange, dead := q.setting("dead-letter-exchange")
		key, keyed := q.setting("dead-letter-routing-key")
		if !dead || q.delays() || followed[target{exchange, key}] {
			continue
		}
		followed[target{exchange, key}] = true
		if exchange == "" && keyed {
			t.deadLettersOf[key] = q.Name
		}
		for _, b := range boundFrom[exchange] {
			if !keyed || b.routes(t.exchangeTypes[exchange], key) {
				t.deadLettersOf[b.Destination] = q.Name
			}
		}
	}
}

func (b binding) routes(kind, key string) bool {
	switch kind {
	case "direct":
		return b.Key == key
	case "topic":
		return matches(strings.Split(b.Key, "."), strings.Split(key, "."))
	default:
		return true
	}
}

// notConsumed says why a queue without consumers is meant to have none, or is "".
func (t *topology) notConsumed(q *queueFacts) string {
	if q.delays() {
		ttl, _ := q.setting("message-ttl")
		return fmt.Sprintf("it is a delay queue: it holds each message for %s ms, then dead-letters it", ttl)
	}
	if from, ok := t.deadLettersOf[q.Name]; ok && from != q.Name {
		return fmt.Sprintf("it collects the dead letters of %q", from)
	}
	return ""
}
