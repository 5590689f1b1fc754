package testbroker

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	kafkaPause   = 100 * time.Millisecond
	kafkaAttempt = 10 * time.Second
)

//go:embed testdata/kafka/pom.xml
var kafkaPOM string

func kafkaJars(t TB) string {
	t.Helper()
	return jarsOf(t, "kafka-"+digest(kafkaPOM), kafkaPOM)
}

// KafkaOptions shapes private nodes. The zero value leaves the broker at its defaults.
type KafkaOptions struct {
	Config  []string // further lines for server.properties
	Proxied bool     // give each node a Proxy
	FullJVM bool     // compile and collect as a production JVM does, rather than start soon

	listeners []kafkaListener
	jvm       []string
}

type kafkaListener struct{ name, protocol, addr, advertised string }

// KafkaNode is a private broker and controller. It keeps its ports and its data when killed and started again. Starting
// one needs Java 17, and Maven to fetch the release into the user's cache.
type KafkaNode struct {
	*Kafka // the whole cluster

	ID   int32
	Addr string
	// Proxy leads to a listener that advertises the proxy, so a client that begins there never goes around it.
	Proxy *Proxy

	dir    string
	java   []string
	server *process
}

// StartKafka starts a private single node. That takes several seconds of CPU, so prefer SharedKafka.
func StartKafka(t TB, options KafkaOptions) *KafkaNode {
	t.Helper()
	options.Config = append([]string{
		"offsets.topic.replication.factor=1",
		"transaction.state.log.replication.factor=1",
		"transaction.state.log.min.isr=1",
		"share.coordinator.state.topic.replication.factor=1",
		"share.coordinator.state.topic.min.isr=1",
	}, options.Config...)
	return startKafkaNodes(t, 1, options)[0]
}

func startKafkaNodes(t TB, count int, options KafkaOptions) []*KafkaNode {
	t.Helper()
	skipIfShort(t)
	// The log cleaner takes 128 MiB of the heap at once.
	jvm := strings.Fields(quickJVM + " -Xms256M -Xmx768M")
	if options.FullJVM {
		jvm = strings.Fields("-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35")
	}
	java := slices.Concat([]string{"java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"},
		jvm, options.jvm, []string{"-cp", kafkaJars(t)})

	var nodes []*KafkaNode
	var brokers, controllers, voters []string
	for i := range count {
		n := &KafkaNode{ID: int32(i + 1), Addr: FreeAddr(t), dir: tempDir(t), java: java}
		t.Cleanup(n.Kill)
		nodes, brokers, controllers = append(nodes, n), append(brokers, n.Addr), append(controllers, FreeAddr(t))
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID, controllers[i]))
	}
	options.Config = append([]string{"controller.quorum.voters=" + strings.Join(voters, ",")}, options.Config...)
	cluster, clusterID := newKafka(t, brokers...), rand.Text()[:21]+"A" // 16 bytes in base 64
	for i, n := range nodes {
		n.Kafka = cluster
		n.writeConfig(controllers[i], options)
		_, err := run(n.dir, append(slices.Clone(java), "kafka.tools.StorageTool", "format", "-t", clusterID, "-c", n.path("server.properties"))...)
		must(t, err, "format Kafka's storage")
	}
	for _, n := range nodes {
		n.launch()
	}
	for _, n := range nodes {
		n.await()
	}
	return nodes
}

func (n *KafkaNode) path(name string) string { return filepath.Join(n.dir, name) }

func (n *KafkaNode) writeConfig(controller string, options KafkaOptions) {
	listeners := append([]kafkaListener{
		{"PLAINTEXT", "PLAINTEXT", n.Addr, n.Addr},
		{"CONTROLLER", "PLAINTEXT", controller, controller},
	}, options.listeners...)
	if options.Proxied {
		behind := FreeAddr(n.t)
		n.Proxy = NewProxy(n.t, behind)
		listeners = append(listeners, kafkaListener{"PROXIED", "PLAINTEXT", behind, n.Proxy.Addr})
	}
	var bound, advertised, protocols []string
	for _, l := range listeners {
		bound, advertised = append(bound, l.name+"://"+l.addr), append(advertised, l.name+"://"+l.advertised)
		protocols = append(protocols, l.name+":"+l.protocol)
	}
	config := append([]string{
		"process.roles=broker,controller",
		fmt.Sprint("node.id=", n.ID),
		"log.dirs=" + n.path("data"),
		"controller.listener.names=CONTROLLER",
		"listeners=" + strings.Join(bound, ","),
		"advertised.listeners=" + strings.Join(advertised, ","),
		"listener.security.protocol.map=" + strings.Join(protocols, ","),
	}, options.Config...)
	writeFile(n.t, n.path("server.properties"), "%s\n", strings.Join(config, "\n"))
}

// Start starts a stopped node, and waits until the cluster lists it. After a kill, that takes the ten seconds in which
// its old session expires.
func (n *KafkaNode) Start() {
	n.t.Helper()
	n.launch()
	n.await()
}

func (n *KafkaNode) launch() {
	n.t.Helper()
	n.server = startProcess(n.t, n.path("server.log"), os.Environ(), append(slices.Clone(n.java), "kafka.Kafka", n.path("server.properties"))...)
}

func (n *KafkaNode) await() {
	n.t.Helper()
	n.server.await(n.t, func() error {
		if err := accepts(n.Addr); err != nil {
			return err
		}
		client := (&Kafka{Brokers: []string{n.Addr}, t: n.t}).newClient()
		defer client.Close()
		ctx, cancel := context.WithTimeout(context.Background(), kafkaAttempt)
		defer cancel()
		metadata, err := kadm.NewClient(client).BrokerMetadata(ctx)
		if err == nil && !slices.Contains(metadata.Brokers.NodeIDs(), n.ID) {
			err = fmt.Errorf("node %d is not among the brokers yet", n.ID)
		}
		return err
	})
}

// Running reports whether the node's process is alive.
func (n *KafkaNode) Running() bool { return n.server != nil && n.server.running() }

// Kill ends the node with SIGKILL.
func (n *KafkaNode) Kill() {
	if n.server != nil {
		n.server.kill()
	}
}

// Stop shuts the node down in good order.
func (n *KafkaNode) Stop() { n.server.stop() }

// PID identifies the node's process.
func (n *KafkaNode) PID() int { return n.server.cmd.Process.Pid }
