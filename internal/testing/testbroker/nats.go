package testbroker

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// childEnv makes any program that imports this package a NATS server, which saves building one.
const childEnv = "QBRIDGE_TESTBROKER_NATS_CONFIG"

func init() {
	configFile := os.Getenv(childEnv)
	if configFile == "" {
		return
	}
	s, err := newNATSServer(configFile, true)
	if err != nil {
		log.Fatal(err)
	}
	s.ConfigureLogger()
	s.Start()
	select {} // the server exits on SIGTERM
}

func newNATSServer(configFile string, ownsProcess bool) (*server.Server, error) {
	opts, err := server.ProcessConfigFile(configFile)
	if err != nil {
		return nil, err
	}
	opts.NoSigs = !ownsProcess
	return server.NewServer(opts)
}

// NATS is a NATS server with JetStream. It keeps its port and its store when stopped and started again.
type NATS struct {
	Name string
	Addr string // host:port
	URL  string

	t       TB
	dir     string
	asChild bool
	program string // a nats-server of another release, or empty
	server  *server.Server
	child   *process
}

// StartNATS starts a server inside this process. Each of config is a line for the server's configuration file, such
// as "max_payload: 4096". A line that begins "jetstream." goes inside that block: "jetstream.sync_interval: always".
func StartNATS(t TB, config ...string) *NATS {
	t.Helper()
	n := newNATS(t, false, config)
	n.Start()
	return n
}

// StartNATSProcess is StartNATS in a child process, which can be killed.
func StartNATSProcess(t TB, config ...string) *NATS {
	t.Helper()
	n := newNATS(t, true, config)
	n.Start()
	return n
}

// NATSRelease is a version of nats-server.
type NATSRelease string

// The older releases that the bridge is tested on. The newest is the one in go.mod.
const (
	NATS210 NATSRelease = "2.10.29"
	NATS212 NATSRelease = "2.12.15"
	NATS214 NATSRelease = "2.14.10"
)

// StartNATSRelease is StartNATSProcess for a chosen release, which it builds first if need be. With no release it is
// StartNATS.
func StartNATSRelease(t TB, release NATSRelease, config ...string) *NATS {
	t.Helper()
	if release == "" {
		return StartNATS(t, config...)
	}
	program, err := installNATS(release)
	must(t, err, "build nats-server "+string(release))
	n := newNATS(t, true, config)
	n.program = program
	n.Start()
	return n
}

func newNATS(t TB, asChild bool, config []string) *NATS {
	t.Helper()
	n := &NATS{Name: uniqueName("nats-"), Addr: FreeAddr(t), t: t, dir: tempDir(t), asChild: asChild}
	n.URL = "nats://" + n.Addr
	var top, jetStream strings.Builder
	for _, line := range config {
		if setting, ok := strings.CutPrefix(line, "jetstream."); ok {
			fmt.Fprintln(&jetStream, setting)
		} else {
			fmt.Fprintln(&top, line)
		}
	}
	writeFile(t, n.configFile(), "server_name: %q\nlisten: %q\njetstream {\nstore_dir: %q\n%s}\n%s",
		n.Name, n.Addr, n.dir, &jetStream, &top)
	t.Cleanup(func() {
		if n.child != nil {
			n.Kill()
		}
		n.Stop()
	})
	return n
}

func (n *NATS) configFile() string { return filepath.Join(n.dir, "nats.conf") }

// Start starts a stopped server and waits until it takes connections.
func (n *NATS) Start() {
	n.t.Helper()
	if n.asChild {
		self, err := os.Executable()
		must(n.t, err, "find this program")
		env, argv := append(os.Environ(), childEnv+"="+n.configFile()), []string{self}
		if n.program != "" {
			argv = []string{n.program, "-c", n.configFile()}
		}
		n.child = startProcess(n.t, filepath.Join(n.dir, "log"), env, argv...)
		n.child.await(n.t, n.greets)
		return
	}
	var err error
	n.server, err = newNATSServer(n.configFile(), false)
	must(n.t, err, "configure NATS")
	n.server.Start()
	if !n.server.ReadyForConnections(Patience) {
		n.t.Fatalf("NATS did not start on %s", n.Addr)
	}
}

func (n *NATS) greets() error {
	conn, err := net.Dial("tcp", n.Addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, err = bufio.NewReader(conn).ReadString('\n')
	return err
}

// Stop shuts the server down cleanly, if it is running.
func (n *NATS) Stop() {
	if n.child != nil {
		n.child.stop()
	}
	if n.server != nil {
		n.server.Shutdown()
		n.server.WaitForShutdown()
	}
	n.child, n.server = nil, nil
}

// Kill ends a child process with SIGKILL.
func (n *NATS) Kill() {
	n.t.Helper()
	n.runningChild().kill()
	n.child = nil
}

// PID identifies a running child process.
func (n *NATS) PID() int {
	n.t.Helper()
	return n.runningChild().cmd.Process.Pid
}

func (n *NATS) runningChild() *process {
	n.t.Helper()
	if n.child == nil {
		n.t.Fatalf("%s is not a running child process", n.Name)
	}
	return n.child
}

// Connect returns a native client that reconnects for ever and closes with the test.
func (n *NATS) Connect(options ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	n.t.Helper()
	return connectNATS(n.t, n.URL, options)
}

func connectNATS(t TB, url string, options []nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	defaults := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond), nats.Timeout(30 * time.Second)}
	conn, err := nats.Connect(url, append(defaults, options...)...)
	must(t, err, "connect to NATS")
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(30*time.Second))
	must(t, err, "open JetStream")
	return conn, js
}

// NATSCluster is three clustered child processes.
type NATSCluster struct {
	Nodes []*NATS
	URLs  []string

	t TB
}

// StartNATSCluster starts a cluster and waits until it can hold a stream with three replicas.
func StartNATSCluster(t TB, config ...string) *NATSCluster {
	t.Helper()
	c := &NATSCluster{t: t}
	routes := []string{FreeAddr(t), FreeAddr(t), FreeAddr(t)}
	for _, route := range routes {
		cluster := fmt.Sprintf(`cluster { name: test, listen: %q, no_advertise: true, routes: ["nats://%s"] }`,
			route, strings.Join(routes, `", "nats://`))
		node := StartNATSProcess(t, append([]string{cluster}, config...)...)
		c.Nodes, c.URLs = append(c.Nodes, node), append(c.URLs, node.URL)
	}
	conn, js := c.Connect()
	defer conn.Close()
	Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: len(routes)}); err != nil {
			return err
		}
		return js.DeleteStream(ctx, "PROBE")
	})
	return c
}

// Connect returns a native client of the whole cluster.
func (c *NATSCluster) Connect(options ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	c.t.Helper()
	return connectNATS(c.t, strings.Join(c.URLs, ","), options)
}

// Leader waits until the stream has a running leader, and returns it.
func (c *NATSCluster) Leader(stream string) *NATS {
	c.t.Helper()
	conn, js := c.Connect()
	defer conn.Close()
	var leader *NATS
	Eventually(c.t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		s, err := js.Stream(ctx, stream)
		if err != nil {
			return err
		}
		for _, leader = range c.Nodes {
			if leader.child != nil && leader.Name == s.CachedInfo().Cluster.Leader {
				return nil
			}
		}
		return fmt.Errorf("stream %s has no leader", stream)
	})
	return leader
}

// Reconfigure replaces text in the configuration of a server in this process, which reloads it and keeps its clients.
func (n *NATS) Reconfigure(old, replacement string) {
	n.t.Helper()
	text, err := os.ReadFile(n.configFile())
	must(n.t, err, "read the configuration of NATS")
	must(n.t, os.WriteFile(n.configFile(), []byte(strings.Replace(string(text), old, replacement, 1)), 0o600), "write the configuration of NATS")
	must(n.t, n.server.Reload(), "reload NATS")
}
