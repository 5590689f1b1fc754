package faults

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// The systems.
const (
	rabbit  = "rabbit"  // one RabbitMQ node
	cluster = "cluster" // three NATS servers
	single  = "single"  // one NATS server
)

// route is one queue of the catalog. Its stand-in and its home both have its name.
type route struct {
	name, from, to string
	settings       string
	exactlyOnce    bool
	plainHome      bool // a stream with history and no batch flags, rather than what provision creates
}

// The quorum queue has no delivery limit, as docs/rabbitmq.md advises for a stand-in.
const quorum = "addresses: {rabbit: {queue_type: quorum, arguments: {x-delivery-limit: -1}}}"

var routes = []route{
	{name: "classic-to-cluster", from: rabbit, to: cluster},
	{name: "classic-to-single", from: rabbit, to: single, settings: "delivery: exactly-once", exactlyOnce: true, plainHome: true},
	{name: "quorum-to-cluster", from: rabbit, to: cluster, settings: "delivery: exactly-once, " + quorum, exactlyOnce: true},
	{name: "cluster-to-quorum", from: cluster, to: rabbit, settings: quorum},
	{name: "single-to-classic", from: single, to: rabbit},
	{name: "single-to-cluster", from: single, to: cluster, exactlyOnce: true, plainHome: true},
	{name: "cluster-to-single", from: cluster, to: single, exactlyOnce: true},
}

// rig is the brokers, the bridge, the proxies between them, and a producer for each route.
type rig struct {
	t       *testing.T
	rabbit  *testbroker.RabbitNode
	cluster *testbroker.NATSCluster
	single  *testbroker.NATS
	proxies map[string][]*testbroker.Proxy // by system
	bridge  *bridge

	producers     []*producer // by route
	stopProducers func()
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, proxies: map[string][]*testbroker.Proxy{}}
	r.rabbit = testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{})
	r.cluster, r.single, r.bridge = testbroker.StartNATSCluster(t), testbroker.StartNATSProcess(t), newBridge(t)

	var clusterURLs []string
	for _, node := range r.cluster.Nodes {
		clusterURLs = append(clusterURLs, r.proxy(cluster, node.Addr).URL(node.URL))
	}
	configuration := fmt.Sprintf(`confirm_timeout: %v
systems:
  rabbit: {kind: rabbitmq, url: %q}
  cluster: {kind: nats, url: ["%s"]}
  single: {kind: nats, url: %q}
queues:
`, confirmTimeout,
		r.proxy(rabbit, r.rabbit.Addr).URL(r.rabbit.URL), strings.Join(clusterURLs, `", "`), r.proxy(single, r.single.Addr).URL(r.single.URL))
	for _, route := range routes {
		configuration += fmt.Sprintf("  %s: {home: %s, foreign_in: [%s], %s}\n", route.name, route.to, route.from, route.settings)
		if route.plainHome {
			r.createPlainStream(route.to, route.name)
		}
	}
	r.bridge.provision(configuration)
	r.bridge.start()
	r.startProducers()
	return r
}

func (r *rig) proxy(system, upstream string) *testbroker.Proxy {
	proxy := testbroker.NewProxy(r.t, upstream)
	r.proxies[system] = append(r.proxies[system], proxy)
	return proxy
}

func (r *rig) createPlainStream(system, name string) {
	connect, replicas := r.single.Connect, 1
	if system == cluster {
		connect, replicas = r.cluster.Connect, len(r.cluster.Nodes)
	}
	conn, js := connect()
	defer conn.Close()
	if _, err := js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{name}, Replicas: replicas}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) client(system, queue string) client {
	switch system {
	case rabbit:
		return &rabbitClient{url: r.rabbit.URL, queue: queue}
	case cluster:
		return &natsClient{url: strings.Join(r.cluster.URLs, ","), name: queue}
	default:
		return &natsClient{url: r.single.URL, name: queue}
	}
}

func (r *rig) startProducers() {
	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	for _, route := range routes {
		p := &producer{route: route.name, client: r.client(route.from, route.name)}
		r.producers = append(r.producers, p)
		all.Go(func() { p.run(ctx) })
	}
	r.stopProducers = func() {
		cancel()
		all.Wait()
	}
	r.t.Cleanup(r.stopProducers)
}

// allow lets the producers go on until their brokers have confirmed so many messages in all.
func (r *rig) allow(total int) {
	for i, p := range r.producers {
		p.allowed.Store(int64((total + i) / len(r.producers)))
	}
}

// awaitCalm waits until the producers are done, every pipe runs, and nothing is left to carry.
func (r *rig) awaitCalm() {
	r.t.Helper()
	testbroker.Eventually(r.t, func() error {
		var unrest []error
		for _, p := range r.producers {
			if owed := p.owes(); owed > 0 {
				unrest = append(unrest, fmt.Errorf("the source of %s has yet to accept %d messages", p.route, owed))
			}
		}
		for _, p := range r.bridge.pipes() {
			if p.State != "running" || p.InFlight > 0 {
				unrest = append(unrest, fmt.Errorf("a pipe is not idle: %+v", p))
			}
		}
		if unrest != nil {
			return errors.Join(unrest...)
		}
		return r.sourcesAreEmpty()
	})
}

// stopDrained stops the bridge with nothing left at any source. RabbitMQ shows what a consumer has fetched ahead only
// once that has gone, so a bridge that seemed idle may have to run again.
func (r *rig) stopDrained() {
	r.t.Helper()
	testbroker.Eventually(r.t, func() error {
		if code := r.bridge.process.Stop(); code != 0 {
			r.t.Errorf("the bridge exited with %d", code)
		}
		err := r.sourcesAreEmpty()
		if err != nil {
			r.t.Logf("the bridge runs again, since %v", err)
			r.bridge.start()
			r.awaitCalm()
		}
		return err
	})
}

func (r *rig) sourcesAreEmpty() error {
	for _, route := range routes {
		source := r.client(route.from, route.name)
		depth, err := source.depth(r.t.Context())
		source.close()
		if err != nil {
			return fmt.Errorf("the source of %s: %w", route.name, err)
		}
		if depth > 0 {
			return fmt.Errorf("the source of %s holds %d messages", route.name, depth)
		}
	}
	return nil
}

// check reads all that a route's home holds. Nothing else has consumed there.
func (r *rig) check(route route, confirmed []bool) damage {
	r.t.Helper()
	home := r.client(route.to, route.name)
	defer home.close()
	var depth int
	testbroker.Eventually(r.t, func() (err error) {
		depth, err = home.depth(r.t.Context())
		return err
	})
	ctx, cancel := context.WithTimeout(r.t.Context(), testbroker.Patience)
	defer cancel()
	checker := newChecker(route.name, confirmed)
	if err := home.read(ctx, depth, checker.see); err != nil {
		r.t.Fatalf("read the home of %s: %v", route.name, err)
	}
	return checker.result()
}
