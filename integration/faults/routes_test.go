package faults

import (
	"fmt"
	"strings"
)

// The systems.
const (
	rabbit  = "rabbit"  // three RabbitMQ nodes, of which the first holds the classic queues
	cluster = "cluster" // three NATS servers
	single  = "single"  // one NATS server
	kafka   = "kafka"   // three Kafka nodes
)

// The bridges.
const (
	solo = "solo" // one instance, with its state on its own disk
	pair = "pair" // two instances, with their state on the NATS cluster
)

type guarantee string

const (
	atLeastOnce guarantee = "at-least-once"
	exactlyOnce guarantee = "exactly-once"
	atMostOnce  guarantee = "at-most-once"
)

// homeKind is how the test creates a home. The zero value leaves a stream to provision.
type homeKind int

const (
	history homeKind = iota + 1 // a stream that keeps what was consumed, and has no batch flags
	bounded                     // refuses more than capacity messages
)

const capacity = 200

// route is one queue of a catalog. Its stand-in and its home both have its name.
type route struct {
	name, bridge, from, to string
	guarantee              guarantee
	share                  int  // of the messages, in percent
	quorum                 bool // on RabbitMQ, with the default delivery limit
	home                   homeKind
	partitions             int  // of its topic, if several. A key is then the last digit of the number, and order holds for each key
	unordered              bool // docs/guarantees.md says that order cannot hold here
}

// The routes that some fault is aimed at.
const (
	quorumToCluster = "quorum-to-cluster"
	clusterToQuorum = "cluster-to-quorum"
	boundedStream   = "quorum-to-bounded"
	boundedQueue    = "single-to-bounded"
	moving          = "quorum-moving"
	purgedStream    = "classic-to-purged"
	purgedQueue     = "single-to-purged"
	sharedQuorum    = "shared-quorum-to-single"
)

// Each route that forbids duplicates ends in a stream or a topic, where a consumer can tell exactly which deliveries are copies.
var routes = []route{
	{name: "classic-to-cluster", bridge: solo, from: rabbit, to: cluster, guarantee: atLeastOnce, share: 10},
	{name: "classic-to-single", bridge: solo, from: rabbit, to: single, guarantee: exactlyOnce, share: 20, home: history},
	{name: quorumToCluster, bridge: solo, from: rabbit, to: cluster, guarantee: exactlyOnce, share: 8, quorum: true},
	{name: clusterToQuorum, bridge: solo, from: cluster, to: rabbit, guarantee: atLeastOnce, share: 8, quorum: true},
	{name: "single-to-classic", bridge: solo, from: single, to: rabbit, guarantee: atLeastOnce, share: 18},
	{name: "single-to-cluster", bridge: solo, from: single, to: cluster, guarantee: exactlyOnce, share: 8, home: history},
	{name: "cluster-to-single", bridge: solo, from: cluster, to: single, guarantee: exactlyOnce, share: 8},
	{name: "quorum-at-most-once", bridge: solo, from: rabbit, to: single, guarantee: atMostOnce, share: 3, quorum: true},
	{name: "cluster-at-most-once", bridge: solo, from: cluster, to: single, guarantee: atMostOnce, share: 3},
	{name: boundedStream, bridge: solo, from: rabbit, to: single, guarantee: exactlyOnce, share: 1, quorum: true, home: bounded},
	{name: boundedQueue, bridge: solo, from: single, to: rabbit, guarantee: atLeastOnce, share: 1, home: bounded, unordered: true},
	{name: moving, bridge: solo, from: rabbit, to: cluster, guarantee: atLeastOnce, share: 3, quorum: true, unordered: true},
	{name: purgedStream, bridge: solo, from: rabbit, to: single, guarantee: atLeastOnce, share: 1},
	{name: purgedQueue, bridge: solo, from: single, to: rabbit, guarantee: atLeastOnce, share: 1},
	{name: sharedQuorum, bridge: pair, from: rabbit, to: single, guarantee: exactlyOnce, share: 3, quorum: true},
	{name: "shared-single-to-cluster", bridge: pair, from: single, to: cluster, guarantee: exactlyOnce, share: 4},
}

// concerns reports whether a fault with this target, a system, a bridge or a route, can hurt the route's messages.
func (r route) concerns(target string) bool {
	return target == r.name || target == r.bridge || target == r.from || target == r.to
}

// catalog returns the queues section for the chosen routes. Each revision differs from the last in a setting that
// restarts every pipe and affects no message, and labels the queues with its number.
func (r *rig) catalog(revision int, chosen func(route) bool) string {
	var text strings.Builder
	text.WriteString("queues:\n")
	for _, route := range r.routes {
		if chosen(route) {
			fmt.Fprintf(&text, "  %s: {home: %s, foreign_in: [%s], %sjournal: true, reply_ttl: %dh, label: revision-%d}\n",
				route.name, route.to, route.from, route.settings(), 24+revision%2, revision)
		}
	}
	return text.String()
}

// settings leaves out a guarantee that is the default.
func (r route) settings() (yaml string) {
	if r.guarantee == atMostOnce || r.guarantee == exactlyOnce && (r.from == rabbit || r.to == kafka) {
		yaml = fmt.Sprintf("delivery: %s, ", r.guarantee)
	}
	if r.concerns(kafka) {
		yaml += fmt.Sprintf("addresses: {kafka: {group: %s, partitions: %d}}, ", r.name, max(r.partitions, 1))
	}
	if r.to == kafka && r.partitions > 1 {
		yaml += "mapping: keyed, "
	}
	return yaml
}

// keyOf tells apart the runs of numbers within which order must hold.
func (r route) keyOf(n int) int {
	if r.partitions > 1 {
		return n % 10
	}
	return 0
}
