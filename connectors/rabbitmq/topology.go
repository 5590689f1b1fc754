package rabbitmq

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/routing"
)

// topology is a virtual host, in the form that the management API and a definitions file share.
type topology struct {
	Version   string       `json:"rabbitmq_version"`
	Queues    []queueFacts `json:"queues"`
	Exchanges []exchange   `json:"exchanges"`
	Bindings  []binding    `json:"bindings"`
	Policies  policies     `json:"policies"`

	operatorPolicies policies

	// From the management API only.
	RatesMode       string `json:"rates_mode"`
	DisableStats    bool   `json:"disable_stats"`
	sweep           sweepListing
	fetchedIn       time.Duration
	restarted       time.Time         // when the youngest node started; zero if not known
	connectionNames map[string]string // what clients call their connections, by the broker's name for each

	queues        map[string]*queueFacts
	exchangeTypes map[string]string
	alternates    map[string]string    // by the exchange whose unroutable messages each takes
	boundTo       map[string][]binding // by queue
	boundFrom     map[string][]binding // by exchange, to queues and to exchanges

	bridgeExchanges map[string][]string // by the queue that is bound to them; the maps above leave these out

	// These are filled in at their first use, since pipes fetch the topology often and need neither.
	followOnce, typeOnce sync.Once
	dead                 *deadLetterRoutes
	defaultQueueType     string
}

// inVhost is the virtual host of something in a definitions file. One virtual host's export leaves it out.
type inVhost struct {
	Vhost string `json:"vhost"`
}

func (p inVhost) vhost() string { return p.Vhost }

type exchange struct {
	inVhost
	Name      string     `json:"name"`
	Type      string     `json:"type"`
	Arguments jsonObject `json:"arguments"`

	Durable    *bool `json:"durable"`
	AutoDelete bool  `json:"auto_delete"`
	Internal   bool  `json:"internal"`
}

type binding struct {
	inVhost
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	Key             string `json:"routing_key"`
}

func (b binding) toExchange() bool { return b.DestinationType == "exchange" }

func (b binding) routes(kind, key string) bool {
	switch kind {
	case "direct":
		return b.Key == key
	case "topic":
		return routing.MatchesBinding(routing.Words(b.Key), routing.Words(key))
	default:
		return true
	}
}

func (t *topology) index() {
	t.Policies.compile()
	t.operatorPolicies.compile()

	t.exchangeTypes, t.alternates = maps.Clone(builtInTypes), map[string]string{}
	for _, e := range t.Exchanges {
		t.exchangeTypes[e.Name] = e.Type
		governing, _ := t.Policies.governing(e.Name, anExchange)
		byArgument, _ := e.Arguments.text("alternate-exchange")
		byPolicy, _ := governing.Definition.text("alternate-exchange")
		if alternate := cmp.Or(byArgument, byPolicy); alternate != "" && alternate != e.Name && e.Name != "" {
			t.alternates[e.Name] = alternate
		}
	}

	t.boundTo, t.boundFrom, t.bridgeExchanges = map[string][]binding{}, map[string][]binding{}, map[string][]string{}
	for _, b := range t.Bindings {
		switch {
		case b.Source == "":
		case isBridgeExchange(b.Source):
			t.bridgeExchanges[b.Destination] = append(t.bridgeExchanges[b.Destination], b.Source)
		case b.toExchange():
			t.boundFrom[b.Source] = append(t.boundFrom[b.Source], b)
		default:
			t.boundFrom[b.Source], t.boundTo[b.Destination] = append(t.boundFrom[b.Source], b), append(t.boundTo[b.Destination], b)
		}
	}

	// The API's pages are no snapshot, and may overlap.
	slices.SortStableFunc(t.Queues, func(a, b queueFacts) int { return strings.Compare(a.Name, b.Name) })
	t.Queues = slices.CompactFunc(t.Queues, func(a, b queueFacts) bool { return a.Name == b.Name })
	t.queues = map[string]*queueFacts{}
	for i := range t.Queues {
		t.Queues[i].applyPolicies(t)
		t.queues[t.Queues[i].Name] = &t.Queues[i]
	}
}

// reach is where messages can go from an exchange.
type reach struct {
	queues    []string // sorted
	exchanges map[string]bool
}

// reach follows bindings, those between exchanges included, and alternate exchanges. Nil keys stand for any key.
func (t *topology) reach(exchange string, keys []string) reach {
	r := reach{exchanges: map[string]bool{}}
	if exchange == "" {
		r.queues = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return t.queues[key] == nil })
	}
	for pending := []string{exchange}; len(pending) > 0; pending = pending[1:] {
		at := pending[0]
		if r.exchanges[at] {
			continue
		}
		r.exchanges[at] = true
		routed, kind := false, t.exchangeTypes[at]
		for _, b := range t.boundFrom[at] {
			if keys != nil && !slices.ContainsFunc(keys, func(key string) bool { return b.routes(kind, key) }) {
				continue
			}
			routed = true
			if b.toExchange() {
				pending = append(pending, b.Destination)
			} else if t.queues[b.Destination] != nil {
				r.queues = append(r.queues, b.Destination)
			}
		}
		if alternate, ok := t.alternates[at]; ok && !routed {
			pending = append(pending, alternate)
		}
	}
	slices.Sort(r.queues)
	r.queues = slices.Compact(r.queues)
	return r
}
