package faults

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// rig is the brokers, the bridges, the proxies between them, and the applications.
type rig struct {
	t       *testing.T
	rabbit  *testbroker.RabbitCluster
	cluster *testbroker.NATSCluster
	single  *testbroker.NATS
	kafka   *testbroker.KafkaCluster // if a route needs it
	routes  []route
	proxies map[string][]*testbroker.Proxy // by system, in the order of its nodes
	bridges map[string][]*instance
	solo    *instance
	flows   []*flow

	revision     int  // of solo's catalog
	rabbitKilled bool // one of its nodes, ever

	// The nodes that a fault was last aimed at.
	streamLeader *testbroker.NATS
	readingNode  *testbroker.RabbitNode
	kafkaNode    *testbroker.KafkaNode
}

func newRig(t *testing.T, routes []route) *rig {
	r := &rig{t: t, routes: routes, proxies: map[string][]*testbroker.Proxy{}, bridges: map[string][]*instance{}}
	r.rabbit = testbroker.StartRabbitCluster(t, testbroker.RabbitOptions{})
	r.cluster, r.single = testbroker.StartNATSCluster(t), testbroker.StartNATSProcess(t)
	if slices.ContainsFunc(routes, func(r route) bool { return r.concerns(kafka) }) {
		r.kafka = testbroker.StartKafkaCluster(t, testbroker.KafkaOptions{Proxied: true})
	}
	for _, route := range routes {
		r.createQueues(route)
	}

	binary, systems := buildBinary(t), r.systems()
	for _, name := range []string{solo, pair + "-1", pair + "-2"} {
		bridge, state := solo, ""
		if name != solo {
			bridge, state = pair, ", system: "+cluster
		}
		in := newInstance(t, binary, name, fmt.Sprintf(
			"name: %s\nconfirm_timeout: %v\ndrain_timeout: %[2]v\nstate: {dir: %q, journal_max_bytes: 1GiB%s}\n%s",
			bridge, confirmTimeout, filepath.Join(t.ArtifactDir(), name+"-state"), state, systems))
		in.managementURL = r.rabbit.Nodes[0].ManagementURL
		in.write("queues.yaml", r.catalog(0, func(r route) bool { return r.bridge == bridge && r.name != moving }))
		r.bridges[bridge] = append(r.bridges[bridge], in)
	}
	r.solo = r.bridges[solo][0]
	r.solo.write("moving.yaml", r.catalog(0, func(r route) bool { return r.name == moving }))
	for _, instances := range r.bridges {
		testbroker.Eventually(t, func() error { return instances[0].run("provision") })
		for _, in := range instances {
			in.start()
		}
	}
	for _, route := range routes {
		r.flows = append(r.flows, r.startFlow(route))
	}
	return r
}

// systems puts a proxy before each node, and returns the configuration's section for them.
func (r *rig) systems() string {
	urls := map[string][]string{}
	add := func(system, addr, url string) {
		proxy := testbroker.NewProxy(r.t, addr)
		r.proxies[system], urls[system] = append(r.proxies[system], proxy), append(urls[system], proxy.URL(url))
	}
	for i := range 3 {
		add(rabbit, r.rabbit.Nodes[i].Addr, r.rabbit.URLs[i])
		add(cluster, r.cluster.Nodes[i].Addr, r.cluster.URLs[i])
	}
	add(single, r.single.Addr, r.single.URL)
	slices.Reverse(urls[rabbit]) // so that the bridge begins on a node that may die for good
	list := func(system string) string { return `["` + strings.Join(urls[system], `", "`) + `"]` }
	yaml := fmt.Sprintf(`systems:
  rabbit: {kind: rabbitmq, url: %s, management_url: "${MANAGEMENT_URL:-}"}
  cluster: {kind: nats, url: %s}
  single: {kind: nats, url: %s}
`, list(rabbit), list(cluster), list(single))
	if r.kafka == nil {
		return yaml
	}
	for _, node := range r.kafka.Nodes {
		r.proxies[kafka], urls[kafka] = append(r.proxies[kafka], node.Proxy), append(urls[kafka], node.Proxy.Addr)
	}
	return yaml + fmt.Sprintf(`  kafka: {kind: kafka, brokers: %s}
mappings:
  keyed: [{set: kafka.key, expr: 'id[len(id)-1:]'}]
`, list(kafka))
}

// createQueues creates what an application would have made: every queue on RabbitMQ, and some streams.
func (r *rig) createQueues(route route) {
	if route.concerns(rabbit) {
		arguments := amqp.Table{"x-queue-type": "classic"}
		if route.quorum {
			arguments["x-queue-type"] = "quorum"
		}
		if route.to == rabbit && route.home == bounded {
			arguments["x-max-length"], arguments["x-overflow"] = capacity, "reject-publish"
		}
		r.rabbit.Nodes[0].Declare(route.name, arguments)
	}
	if route.to == rabbit || route.home == 0 {
		return
	}
	connect, config := r.single.Connect, jetstream.StreamConfig{Name: route.name, Subjects: []string{route.name}}
	if route.to == cluster {
		connect, config.Replicas = r.cluster.Connect, len(r.cluster.Nodes)
	}
	if route.home == bounded {
		config.Retention, config.Discard, config.MaxMsgs = jetstream.WorkQueuePolicy, jetstream.DiscardNew, capacity
	}
	conn, js := connect()
	defer conn.Close()
	if _, err := js.CreateStream(r.t.Context(), config); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) client(system string, route route) client {
	switch {
	case system == cluster:
		return &natsClient{url: strings.Join(r.cluster.URLs, ","), name: route.name}
	case system == kafka:
		return &kafkaClient{brokers: r.kafka.Brokers, name: route.name, partitions: max(route.partitions, 1)}
	case system == single:
		return &natsClient{url: r.single.URL, name: route.name}
	case route.quorum:
		return &rabbitClient{urls: r.rabbit.URLs, queue: route.name}
	default:
		return &rabbitClient{urls: r.rabbit.URLs[:1], queue: route.name}
	}
}

func (r *rig) flow(name string) *flow {
	return r.flows[slices.IndexFunc(r.flows, func(f *flow) bool { return f.name == name })]
}

// exposedTo returns the flows that a fault with this target can hurt.
func (r *rig) exposedTo(target string) []*flow {
	return slices.DeleteFunc(slices.Clone(r.flows), func(f *flow) bool { return !f.concerns(target) })
}
