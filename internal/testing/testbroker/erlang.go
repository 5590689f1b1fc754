package testbroker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// erlangHost is what the nodes of one cluster share: an installation, a port mapper and a cookie.
type erlangHost struct {
	installation
	epmdPort int
	cookie   string
}

// erlangNode says where a node listens for other nodes.
type erlangNode struct {
	erlangHost
	nodeName string
	distPort int
}

// startErlang installs the release if need be, and starts a port mapper. Erlang would otherwise start one that
// outlives the nodes.
func startErlang(t TB, release Release) erlangHost {
	t.Helper()
	skipIfShort(t)
	installed, err := install(cmp.Or(release, RabbitMQ4))
	must(t, err, "install RabbitMQ")
	host := erlangHost{installation: installed, epmdPort: FreePort(t), cookie: uniqueName("cookie")}
	epmd := startProcess(t, filepath.Join(tempDir(t), "epmd.log"), os.Environ(),
		filepath.Join(installed.erlang, "bin/epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(host.epmdPort))
	t.Cleanup(epmd.kill)
	epmd.await(t, func() error { return accepts(loopback(host.epmdPort)) })
	return host
}

func (h erlangHost) newNode(t TB) erlangNode {
	t.Helper()
	return erlangNode{erlangHost: h, nodeName: uniqueName("rabbit") + "@localhost", distPort: FreePort(t)}
}

// Eval evaluates Erlang expressions on the node, and returns the last one's value as text. Unlike Ctl it starts no
// virtual machine, so it costs next to nothing.
func (n *RabbitNode) Eval(expressions string) string {
	n.t.Helper()
	value, err := n.eval(expressions)
	must(n.t, err, "evaluate "+expressions)
	return value
}

// HastenMetricsGC has the node discard the uncollected statistics of closed channels five times a second. By default
// it does so every two minutes, which a test would meet only now and then.
func (n *RabbitNode) HastenMetricsGC() {
	n.t.Helper()
	n.Eval("sys:replace_state(rabbit_core_metrics_gc, fun({state, Timer, _}) -> {state, Timer, 200} end), rabbit_core_metrics_gc ! start_gc")
}

// AvoidMetricsGC begins the node's two minutes anew, so that it keeps the statistics of closed channels for that long.
func (n *RabbitNode) AvoidMetricsGC() {
	n.t.Helper()
	n.Eval(`sys:replace_state(rabbit_core_metrics_gc, fun({state, Timer, Interval}) ->
		erlang:cancel_timer(Timer), {state, erlang:send_after(Interval, self(), start_gc), Interval} end)`)
}

func (n *RabbitNode) eval(expressions string) (string, error) {
	cmd := exec.Command(filepath.Join(n.erlang, "bin/erl_call"),
		"-address", loopback(n.distPort), "-c", n.cookie, "-h", uniqueName("call"), "-e")
	cmd.Env, cmd.Stdin = n.env, strings.NewReader(expressions+".\n")
	out, err := cmd.CombinedOutput()
	value, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "{ok, ")
	if err != nil || !ok {
		return "", errors.Join(err, fmt.Errorf("erl_call: %s", out))
	}
	return strings.TrimSuffix(value, "}"), nil
}
