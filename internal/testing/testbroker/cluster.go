package testbroker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// RabbitCluster is three clustered nodes, each with one scheduler unless the options say otherwise. A node that is
// killed stays dead until its Start is called. The queues that the methods name are in the virtual host "/".
type RabbitCluster struct {
	Nodes []*RabbitNode
	URLs  []string

	t TB
}

// StartRabbitCluster starts a cluster, and waits until it can hold a quorum queue with three members. That takes about
// twenty seconds of CPU.
func StartRabbitCluster(t TB, options RabbitOptions) *RabbitCluster {
	t.Helper()
	host := startErlang(t, options.Release)
	members := []erlangNode{host.newNode(t), host.newNode(t), host.newNode(t)}
	options.Schedulers = cmp.Or(options.Schedulers, 1)
	options.Config = append(slices.Clone(options.Config), "cluster_formation.peer_discovery_backend = classic_config")
	for i, member := range members {
		options.Config = append(options.Config, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, member.nodeName))
	}
	c := &RabbitCluster{t: t}
	for _, member := range members {
		node := newRabbitNode(t, member, options)
		node.launch()
		c.Nodes, c.URLs = append(c.Nodes, node), append(c.URLs, node.URL)
	}
	for _, node := range c.Nodes {
		node.await()
	}
	Eventually(t, func() error {
		if running := c.Nodes[0].Eval("length(rabbit_nodes:list_running())"); running != "3" {
			return fmt.Errorf("%s of 3 nodes have joined", running)
		}
		return nil
	})
	return c
}

// Live returns the first node that is running.
func (c *RabbitCluster) Live() *RabbitNode {
	c.t.Helper()
	i := slices.IndexFunc(c.Nodes, (*RabbitNode).Running)
	if i < 0 {
		c.t.Fatalf("no node of the cluster is running")
	}
	return c.Nodes[i]
}

// Forget removes a dead node from the cluster.
func (c *RabbitCluster) Forget(dead *RabbitNode) {
	c.t.Helper()
	c.Live().Ctl("forget_cluster_node", dead.nodeName)
}

// Leader waits until a quorum queue has a running leader, and returns it.
func (c *RabbitCluster) Leader(queue string) *RabbitNode {
	c.t.Helper()
	return c.awaitNode(withQueue(queue, `{ok, _, {_, Leader}} = ra:members({Name, node()}), Leader`))
}

// ConsumerNode waits until a queue has a consumer on a running node, and returns the node that it is connected to.
func (c *RabbitCluster) ConsumerNode(queue string) *RabbitNode {
	c.t.Helper()
	return c.awaitNode(withQueue(queue, `[node(element(1, C)) || C <- rabbit_amqqueue:consumers(Q)]`))
}

// awaitNode evaluates the expressions until their value names a running node.
func (c *RabbitCluster) awaitNode(expressions string) (found *RabbitNode) {
	c.t.Helper()
	Eventually(c.t, func() error {
		names, err := c.Live().eval(expressions)
		for _, found = range c.Nodes {
			if found.Running() && strings.Contains(names, found.nodeName) {
				return nil
			}
		}
		return cmp.Or(err, fmt.Errorf("%s names no running node", names))
	})
	return found
}

// StopLeader leaves a quorum queue in "/" with no leader and no majority to elect one, until restore is called. It
// stops the queue's members, but for one follower in a cluster. The nodes and their other queues go on.
func (n *RabbitNode) StopLeader(queue string) (restore func()) {
	n.t.Helper()
	var members string
	Eventually(n.t, func() (err error) {
		members, err = n.eval(withQueue(queue, `
			{ok, Members, Leader} = ra:members({Name, node()}),
			Followers = [M || {_, Node} = M <- Members -- [Leader], lists:member(Node, [node() | nodes()])],
			lists:sublist([Leader | Followers], max(1, length(Followers)))`))
		return err
	})
	n.Eval(`[ok = ra:stop_server(quorum_queues, M) || M <- lists:reverse(` + members + `)]`)
	return func() {
		n.t.Helper()
		// A member whose node has died or restarted meanwhile answers with an error.
		n.Eval(`[ra:restart_server(quorum_queues, M) || M <- ` + members + `]`)
		Eventually(n.t, func() error {
			_, err := n.eval(withQueue(queue, `{ok, _, _} = ra:members({Name, node()}), ok`))
			return err
		})
	}
}

// StallLeader makes this node's member of a quorum queue in "/" answer nothing for a while, as under load.
func (n *RabbitNode) StallLeader(queue string, d time.Duration) {
	n.t.Helper()
	n.Eval(withQueue(queue, fmt.Sprintf(`ok = sys:suspend(Name), timer:apply_after(%d, sys, resume, [Name]), ok`, d.Milliseconds())))
}

// RepeatSettlement returns a function that settles the first n messages of the present consumer of a quorum queue in "/"
// by its tag. A channel sends such a command again when a change of leader has lost the answer.
func (n *RabbitNode) RepeatSettlement(queue string, messages int) (repeat func()) {
	n.t.Helper()
	n.Eval(withQueue(queue, `[C] = rabbit_amqqueue:consumers(Q), persistent_term:put(Name, {element(2, C), element(1, C)})`))
	return func() {
		n.t.Helper()
		n.Eval(withQueue(queue, fmt.Sprintf(
			`{ok, _, _} = ra:process_command({Name, node()}, rabbit_fifo:make_settle(persistent_term:get(Name), lists:seq(0, %d))), ok`, messages-1)))
	}
}

// HasLeader reports whether any running node's member of a quorum queue in "/" is its leader.
func (n *RabbitNode) HasLeader(queue string) bool {
	n.t.Helper()
	return n.Eval(withQueue(queue, `
		lists:member([{Name, leader}], [
			[{Name, element(2, Row)} || Row <- Rows] ||
			Node <- [node() | nodes()], Rows <- [rpc:call(Node, ets, lookup, [ra_state, Name])], is_list(Rows)])`)) == "true"
}

// HasAbandonedConsumer reports whether a quorum queue in "/" keeps messages for a cancelled consumer whose channel is
// gone. No command of RabbitMQ's shows those, so it reads the leader's state.
func (n *RabbitNode) HasAbandonedConsumer(queue string) bool {
	n.t.Helper()
	var answer string
	Eventually(n.t, func() (err error) {
		answer, err = n.eval(withQueue(queue, `
			{ok, {_, State}, _} = ra:leader_query({Name, node()}, {erlang, tuple_to_list, []}),
			Cancelled = [C || M <- State, is_map(M), C <- maps:values(M), is_tuple(C), element(1, C) == consumer, element(3, C) == cancelled],
			Channels = [P || C <- Cancelled, P <- tuple_to_list(element(2, C)), is_pid(P)],
			lists:any(fun(P) -> rpc:call(node(P), erlang, is_process_alive, [P]) =/= true end, Channels)`))
		return err
	})
	return answer == "true"
}

// withQueue precedes the expressions with Q, the queue's record, and Name, a quorum queue's name in Raft.
func withQueue(queue, expressions string) string {
	return fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		Name = case amqqueue:get_pid(Q) of {N, _} -> N; _ -> classic end, %s`, queue, expressions)
}
