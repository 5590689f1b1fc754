package testbroker

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Release is a version of RabbitMQ.
type Release string

// The releases that the bridge is tested on.
const (
	RabbitMQ4   Release = "4.2.5"
	RabbitMQ313 Release = "3.13.7"
	RabbitMQ3   Release = "3.10.8"
)

// RabbitOptions shapes a private node. The zero value is a plain RabbitMQ4.
type RabbitOptions struct {
	Release    Release
	Config     []string // further lines for rabbitmq.conf
	Plugins    []string // further plugins, such as rabbitmq_shovel
	Schedulers int      // Erlang schedulers; default 2
}

// RabbitNode is a private RabbitMQ, for tests that stop, kill, alarm or reconfigure one. It keeps its ports and its
// data when stopped and started again. The embedded VHost is "/".
type RabbitNode struct {
	*VHost

	erlangNode
	dir    string
	env    []string
	server *process
}

// StartRabbitMQ starts a private node, installing RabbitMQ first if need be. That takes several seconds of CPU, so
// prefer NewVHost.
func StartRabbitMQ(t TB, options RabbitOptions) *RabbitNode {
	t.Helper()
	n := newRabbitNode(t, startErlang(t, options.Release).newNode(t), options)
	n.Start()
	return n
}

func newRabbitNode(t TB, node erlangNode, options RabbitOptions) *RabbitNode {
	t.Helper()
	at := endpoints{
		Addr: FreeAddr(t), TLSAddr: FreeAddr(t), managementAddr: FreeAddr(t),
		Certs: NewCerts(t), user: "guest", password: "guest",
	}
	n := &RabbitNode{VHost: at.vhost(t, "/"), erlangNode: node, dir: tempDir(t)}
	n.writeConfig(options)
	n.env = n.environment(cmp.Or(options.Schedulers, 2))
	t.Cleanup(n.Kill)
	return n
}

func skipIfShort(t TB) {
	if test, ok := t.(testing.TB); ok && testing.Short() {
		test.Skip("needs a broker that is not written in Go")
	}
}

func accepts(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (n *RabbitNode) path(name string) string { return filepath.Join(n.dir, name) }

func (n *RabbitNode) writeConfig(options RabbitOptions) {
	_, managementPort, _ := net.SplitHostPort(n.managementAddr)
	config := append([]string{
		"listeners.tcp.1 = " + n.Addr,
		"listeners.ssl.1 = " + n.TLSAddr,
		"management.tcp.ip = 127.0.0.1",
		"management.tcp.port = " + managementPort,
		"ssl_options.cacertfile = " + n.Certs.CA,
		"ssl_options.certfile = " + n.Certs.ServerCert,
		"ssl_options.keyfile = " + n.Certs.ServerKey,
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = true",
		"ssl_cert_login_from = common_name",
		"auth_mechanisms.1 = PLAIN",
		"auth_mechanisms.2 = ANONYMOUS",
		"auth_mechanisms.3 = EXTERNAL",
		"log.console = true",
		"log.console.level = warning",
		"log.file = false",
	}, options.Config...)
	writeFile(n.t, n.path("rabbitmq.conf"), "%s\n", strings.Join(config, "\n"))
	writeFile(n.t, n.path(".erlang.cookie"), "%s", n.cookie)
	plugins := append([]string{"rabbitmq_management", "rabbitmq_amqp1_0", "rabbitmq_auth_mechanism_ssl"}, options.Plugins...)
	writeFile(n.t, n.path("plugins"), "[%s].\n", strings.Join(plugins, ","))
}

func (n *RabbitNode) environment(schedulers int) []string {
	const private = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false"
	const frugal = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u"
	return []string{
		"PATH=" + filepath.Join(n.erlang, "bin") + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + n.dir,
		"LANG=C.UTF-8",
		"ERL_ROOTDIR=" + n.erlang,
		"ERL_EPMD_PORT=" + strconv.Itoa(n.epmdPort),
		"ERL_CRASH_DUMP_SECONDS=0",
		"RUNNING_UNDER_SYSTEMD=true", // the start script then becomes the node, so signals reach it
		"RABBITMQ_NODENAME=" + n.nodeName,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(n.distPort),
		"RABBITMQ_CONF_ENV_FILE=" + n.path("env.conf"),
		"RABBITMQ_CONFIG_FILE=" + n.path("rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + n.path("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + n.path("plugins"),
		"RABBITMQ_MNESIA_BASE=" + n.path("data"),
		"RABBITMQ_LOG_BASE=" + n.path("logs"),
		"RABBITMQ_PID_FILE=" + n.path("pid"),
		fmt.Sprintf("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=%s %s +S %d:%[3]d", private, frugal, schedulers),
		fmt.Sprintf("RABBITMQ_CTL_ERL_ARGS=%s %s +S 1:1", private, frugal),
	}
}

// Start starts a stopped node and waits until it takes connections.
func (n *RabbitNode) Start() {
	n.t.Helper()
	n.launch()
	n.await()
}

func (n *RabbitNode) launch() {
	n.t.Helper()
	n.server = startProcess(n.t, n.path("server.log"), n.env, filepath.Join(n.scripts, "rabbitmq-server"))
}

func (n *RabbitNode) await() {
	n.t.Helper()
	n.server.await(n.t, func() error { return cmp.Or(accepts(n.Addr), accepts(n.TLSAddr)) })
}

// Running reports whether the node's process is alive.
func (n *RabbitNode) Running() bool { return n.server != nil && n.server.running() }

// Kill ends the node with SIGKILL.
func (n *RabbitNode) Kill() {
	if n.server != nil {
		n.server.kill()
	}
}

// PID identifies the node's process.
func (n *RabbitNode) PID() int { return n.server.cmd.Process.Pid }

// Ctl runs rabbitmqctl against the node and returns what it printed.
func (n *RabbitNode) Ctl(args ...string) string {
	n.t.Helper()
	cmd := exec.Command(filepath.Join(n.scripts, "rabbitmqctl"), args...)
	cmd.Env = n.env
	out, err := cmd.CombinedOutput()
	must(n.t, err, fmt.Sprintf("rabbitmqctl %v: %s", args, out))
	return string(out)
}

// RaiseAlarm raises a memory alarm, which blocks every connection that publishes.
func (n *RabbitNode) RaiseAlarm() {
	n.t.Helper()
	n.Eval("vm_memory_monitor:set_vm_memory_high_watermark({absolute, 1})")
}

// ClearAlarm ends the alarm.
func (n *RabbitNode) ClearAlarm() {
	n.t.Helper()
	n.Eval("vm_memory_monitor:set_vm_memory_high_watermark(0.4)")
}

// NewVHost returns a fresh virtual host on this node, which lasts as long as t.
func (n *RabbitNode) NewVHost(t TB) *VHost {
	t.Helper()
	return n.newVHost(t)
}
