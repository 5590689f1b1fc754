package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var kinds = append(connectionKinds(rabbit, cluster, single), []*kind{
	{name: "A pause", strike: (*rig).pause, weight: 2, overlaps: 1, targets: []string{
		quorumToCluster, "classic-to-single", clusterToQuorum, "cluster-to-single", "quorum-at-most-once", "single-to-classic",
	}},
	{name: "A reload that restarts the pipes", strike: (*rig).reload, weight: 2, targets: []string{solo}},

	{name: "`kill -9` of the bridge", strike: (*rig).killBridge, per500: 40, phase: firstHalf, targets: []string{solo}},
	{name: "A crash loop of 36 short lives, with a full home", strike: (*rig).crashLoop, per500: 2, phase: firstHalf, alone: true, ownTraffic: true, targets: []string{boundedStream}},
	{name: "24 pauses and reloads, with a full home", strike: (*rig).interrupt, per500: 2, alone: true, ownTraffic: true, targets: []string{boundedStream}},
	{name: "`kill -9` of the owner among two instances", strike: (*rig).killOwner, per500: 4, overlaps: 8, targets: []string{sharedQuorum}},
	{name: "The owner among two instances freezes", strike: (*rig).freezeOwner, per500: 3, overlaps: 8, targets: []string{sharedQuorum}},

	{name: "`kill -9` of the single NATS server", strike: (*rig).killSingle, per500: 12, targets: []string{single}},
	{name: "`kill -9` of a stream's leader", aim: (*rig).findStreamLeader, strike: (*rig).killStreamLeader, per500: 8, targets: []string{
		"classic-to-cluster", "cluster-to-single", "single-to-cluster", "cluster-at-most-once",
	}},
	{name: "`kill -9` of the RabbitMQ node with the classic queues", strike: (*rig).killClassicNode, per500: 3, phase: late, alone: true, targets: []string{rabbit}},
	{name: "The RabbitMQ node that the bridge reads through stays dead", aim: (*rig).findReadingNode, strike: (*rig).loseRabbitNode, per500: 2, phase: late, endsRun: true, alone: true, targets: []string{quorumToCluster}},
	{name: "A stream's leader stays dead", aim: (*rig).findStreamLeader, strike: (*rig).loseStreamLeader, per500: 2, endsRun: true, alone: true, targets: []string{"cluster-to-single"}},
	{name: "A quorum stand-in has no leader", strike: (*rig).stopLeader, per500: 5, overlaps: 5, targets: []string{quorumToCluster}},
	{name: "A quorum home has no leader", strike: (*rig).stopLeader, per500: 5, overlaps: 5, targets: []string{clusterToQuorum}},

	{name: "A stream is full", strike: (*rig).fillHome, per500: 6, overlaps: 8, ownTraffic: true, targets: []string{boundedStream}},
	{name: "A RabbitMQ queue is full", strike: (*rig).fillHome, per500: 6, overlaps: 8, ownTraffic: true, targets: []string{boundedQueue}},
	{name: "A home is slow", strike: (*rig).slowHome, per500: 8, overlaps: 12, ownTraffic: true, targets: []string{boundedStream, boundedQueue}},
	{name: "A move and a move back", strike: (*rig).moveAndBack, per500: 4, overlaps: 4, ownTraffic: true, targets: []string{moving}},
	{name: "A stream is purged behind the bridge's back", strike: (*rig).purge, phase: atAudit, ownTraffic: true, targets: []string{purgedStream}},
	{name: "A RabbitMQ queue is purged behind the bridge's back", strike: (*rig).purge, phase: atAudit, ownTraffic: true, targets: []string{purgedQueue}},
}...)

func connectionKinds(systems ...string) []*kind {
	closed := onConnections("Connections closed", systems, func(p *testbroker.Proxy, _ fault) { p.Down() })
	reset := onConnections("Connections reset", systems, func(p *testbroker.Proxy, _ fault) { p.Reset() })
	delayed := onConnections("Answers delayed", systems, func(p *testbroker.Proxy, f fault) { p.Delay(f.lasts) })
	mute := onConnections("Answers dropped", systems, func(p *testbroker.Proxy, _ fault) { p.Mute() })
	blackHole := onConnections("Connections black-holed", systems, func(p *testbroker.Proxy, _ fault) { p.BlackHole() })
	mute.silent, blackHole.silent = true, true
	return []*kind{closed, reset, delayed, mute, blackHole}
}

func nothingToHeal() {}

// onConnections makes a fault in the proxies of one system. It is shown by a client whom the system answered through
// those proxies before, and does not answer while the fault lasts.
func onConnections(name string, systems []string, apply func(*testbroker.Proxy, fault)) *kind {
	return &kind{name: name, weight: 4, targets: systems, strike: func(r *rig, f fault) func() {
		proxies := r.proxies[f.target]
		for _, p := range proxies {
			apply(p, f)
		}
		if greet(f.target, proxies[0], f.lasts) == nil {
			r.t.Errorf("%v: the system still answers", f)
		}
		return func() {
			for _, p := range proxies {
				p.Heal()
				p.Up()
			}
			testbroker.Eventually(r.t, func() error { return greet(f.target, proxies[0], time.Minute) })
		}
	}}
}

// greet says the first words of the system's protocol, and waits a while for the answer.
func greet(system string, through *testbroker.Proxy, within time.Duration) error {
	deadline := time.Now().Add(within)
	conn, err := net.Dial("tcp", through.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	greeting, answer := "PING\r\n", "PONG"
	switch system {
	case rabbit:
		greeting, answer = "AMQP\x00\x00\x09\x01", "RabbitMQ"
	case kafka:
		greeting = "\x00\x00\x00\x0a\x00\x12\x00\x00PONG\xff\xff" // ApiVersions, with that as its correlation id
	}
	if _, err := conn.Write([]byte(greeting)); err != nil {
		return err
	}
	_ = conn.SetDeadline(deadline)
	heard, buffer := "", make([]byte, 4096)
	for !strings.Contains(heard, answer) {
		n, err := conn.Read(buffer)
		if err != nil {
			return err
		}
		heard += string(buffer[:n])
	}
	if time.Now().After(deadline) {
		return errors.New("the answer came late")
	}
	return nil
}

func (r *rig) pause(f fault) func() {
	flow := r.flow(f.target)
	post := func(action string) {
		flow.await(action, func() error {
			_, err := r.solo.call("/api/v1/"+action, fmt.Sprintf(`{"queues": [%q]}`, f.target))
			return err
		})
	}
	post("pause")
	return func() {
		flow.awaitPipe("be paused", func(p pipeStatus) bool { return p.State == "paused" && p.InFlight == 0 })
		post("resume")
	}
}

func (r *rig) reload(f fault) func() {
	before := r.solo.pipes()
	r.revision++
	r.solo.write("queues.yaml", r.catalog(r.revision, func(r route) bool { return r.bridge == solo && r.name != moving }))
	if _, err := r.solo.call("/api/v1/reload", "{}"); err != nil {
		r.t.Errorf("%v: %v", f, err)
	}
	if !strings.Contains(string(r.solo.mustGet(fmt.Sprint("/api/v1/queues?label=revision-", r.revision))), r.flows[0].name) {
		r.t.Errorf("%v: the new file is not in force", f)
	}
	if flow := r.flows[0]; before[flow.name].State == "running" {
		flow.awaitPipe("restart", func(p pipeStatus) bool { return p.Since.After(before[flow.name].Since) })
	}
	return nothingToHeal
}

func (r *rig) killBridge(fault) func() {
	r.solo.kill()
	return r.solo.start
}

// reachedHome reports whether a pipe has taken a message since its count was this, or has seen that it should not.
func reachedHome(taken int) func(pipeStatus) bool {
	return func(p pipeStatus) bool { return p.Taken > taken || refused(p) }
}

func refused(p pipeStatus) bool { return p.State == "waiting" && strings.Contains(p.Reason, "full") }

// crashLoop has more lives than a quorum queue allows deliveries. Thirty last until the pipe to the full home has
// begun its work, and six end at any moment of the start.
func (r *rig) crashLoop(f fault) func() {
	for _, flow := range r.exposedTo(solo) {
		defer flow.noteWaiting(&flow.crashLoops)()
	}
	drain := r.fillHome(f)
	for life := range 36 {
		r.solo.kill()
		for _, flow := range r.exposedTo(solo) {
			flow.send(2 * flow.share)
		}
		r.solo.launch()
		if life%6 != 0 {
			r.flow(f.target).awaitPipe("begin its work", reachedHome(0))
		}
		time.Sleep(rand.N(120 * time.Millisecond))
	}
	r.solo.kill()
	r.solo.start()
	return drain
}

// interrupt stops a pipe cleanly, more often than a quorum queue allows deliveries.
func (r *rig) interrupt(f fault) func() {
	drain, flow := r.fillHome(f), r.flow(f.target)
	for i := range 24 {
		taken := flow.pipe().Taken
		if i%4 == 0 {
			r.reload(f)
		} else {
			r.pause(f)()
		}
		flow.awaitPipe("resume its work", reachedHome(taken))
	}
	return drain
}

func (r *rig) killOwner(f fault) func() {
	return r.failOwner(f, func(owner *instance) func() {
		owner.kill()
		return owner.start
	})
}

func (r *rig) freezeOwner(f fault) func() {
	return r.failOwner(f, func(owner *instance) func() { return owner.process.Freeze() })
}

// failOwner is shown by the other instance's delivering the route's messages.
func (r *rig) failOwner(f fault, fail func(*instance) (revive func())) func() {
	flow := r.flow(f.target)
	owner, _ := flow.owner()
	revive := fail(owner)
	owner.down = true
	delivered := flow.pipe().Delivered
	return func() {
		flow.send(10)
		flow.awaitPipe("be taken over", func(p pipeStatus) bool { return p.Delivered > delivered })
		revive()
		owner.down = false
	}
}

func (r *rig) killSingle(fault) func() {
	r.single.Kill()
	for _, flow := range r.flows {
		flow.homeKilled = flow.to == single
	}
	return r.single.Start
}

func (r *rig) killStreamLeader(fault) func() {
	r.streamLeader.Kill()
	return r.streamLeader.Start
}

func (r *rig) killClassicNode(f fault) func() {
	return r.killRabbitNode(f, r.rabbit.Nodes[0])
}

func (r *rig) killRabbitNode(f fault, node *testbroker.RabbitNode) (restart func()) {
	if !node.Running() {
		r.t.Errorf("%v: the node was dead already", f)
	}
	var afterwards []func()
	for _, flow := range r.fromQuorumQueues() {
		afterwards = append(afterwards, flow.releaseAbandoned, flow.noteWaiting(&flow.elections))
	}
	node.Kill()
	r.rabbitKilled = true
	return func() {
		node.Start()
		for _, do := range afterwards {
			do()
		}
	}
}

func (r *rig) fromQuorumQueues() []*flow {
	return slices.DeleteFunc(slices.Clone(r.flows), func(f *flow) bool { return !f.quorum || f.from != rabbit })
}

func (f *flow) hasAbandoned() bool { return f.rig.rabbit.Live().HasAbandonedConsumer(f.name) }

// releaseAbandoned does what docs/rabbitmq.md tells an operator to do if a node died in the moment in which a consumer
// on it was cancelled. The queue keeps that consumer's messages until it has a new leader.
func (f *flow) releaseAbandoned() {
	if f.hasAbandoned() {
		f.rig.t.Logf("%s: RabbitMQ keeps messages for a cancelled consumer of the dead node, so its leader is restarted", f.name)
		f.rig.rabbit.Live().StopLeader(f.name)()
	}
}

// loseRabbitNode keeps the node dead until every route has carried new messages without it.
func (r *rig) loseRabbitNode(f fault) func() {
	restart := r.killRabbitNode(f, r.readingNode)
	r.awaitFlow()
	if f.forGood && slices.ContainsFunc(r.fromQuorumQueues(), (*flow).hasAbandoned) {
		r.t.Log("RabbitMQ keeps messages for a cancelled consumer of the dead node, so that is removed from the cluster")
		r.rabbit.Forget(r.readingNode)
	}
	return restart
}

func (r *rig) loseStreamLeader(f fault) func() {
	restart := r.killStreamLeader(f)
	r.awaitFlow()
	return restart
}

func (r *rig) findStreamLeader(f fault) { r.streamLeader = r.cluster.Leader(f.target) }

// findReadingNode first moves the bridge off the node with the classic queues, which would die with it.
func (r *rig) findReadingNode(f fault) {
	first := r.proxies[rabbit][0]
	defer first.Up()
	testbroker.Eventually(r.t, func() error {
		r.readingNode = r.rabbit.ConsumerNode(f.target)
		if r.readingNode == r.rabbit.Nodes[0] {
			first.Down()
			return errors.New("the bridge reads through the node with the classic queues")
		}
		return nil
	})
}

func (r *rig) stopLeader(f fault) func() {
	node, since := r.rabbit.Live(), time.Now()
	flow := r.flow(f.target)
	elected := flow.noteWaiting(&flow.elections)
	restore := node.StopLeader(f.target)
	flow.lostLeader = true
	return func() {
		defer flow.onceCarrying(elected) // the bridge's channel can stall for seconds after the election, and RabbitMQ reorders what it sends there
		time.Sleep(confirmTimeout - time.Since(since))
		if node.HasLeader(f.target) {
			r.t.Errorf("%v: the queue has a leader", f)
		}
		restore()
		if !node.HasLeader(f.target) {
			r.t.Errorf("%v: the queue's leader is not seen after its return", f)
		}
	}
}

func (r *rig) fillHome(f fault) func() {
	flow := r.flow(f.target)
	flow.stopConsumer()
	flow.send(2 * capacity)
	flow.awaitBacklogAtHome(capacity)
	flow.awaitPipe("wait for the full home", refused)
	return func() { flow.consume(0) }
}

// slowHome leaves the home full, with room for one more message now and then.
func (r *rig) slowHome(f fault) func() {
	drain, flow := r.fillHome(f), r.flow(f.target)
	arrived := flow.checker.count()
	flow.consume(100 * time.Millisecond)
	return func() {
		flow.await("its slow consumer", func() error {
			if flow.checker.count() < arrived+5 {
				return errors.New("it has consumed next to nothing")
			}
			return nil
		})
		drain()
	}
}

func (r *rig) moveAndBack(f fault) func() {
	flow := r.flow(f.target)
	r.move(flow, flow.from)
	return func() { r.move(flow, flow.to) }
}

// move changes a queue's home while the old one has a backlog and the producer goes on.
func (r *rig) move(flow *flow, to string) {
	const backlog = 300
	flow.awaitIdle()
	flow.stopConsumer()
	flow.send(backlog)
	flow.awaitBacklogAtHome(backlog)
	flow.send(backlog)
	moved := flow.await("a move to "+to, func() error {
		// After an earlier fault a system may not answer yet, and the command is then run again.
		err := r.solo.run("move", flow.name, "--to", to, "--wait", "--timeout", patience.String())
		if err != nil && strings.Contains(err.Error(), "vanished") {
			r.t.Errorf("%s: %v", flow.name, err)
		} else if err != nil {
			r.t.Logf("%s: %v", flow.name, err)
		}
		return err
	})
	if moved {
		flow.livesOn = to
		flow.awaitCount("its new home to answer", to, client.depth, func(n int) bool {
			if n < backlog {
				r.t.Errorf("%s: move is done, but only %d of the %d that waited are on %s", flow.name, n, backlog, to)
			}
			return true
		})
	}
	flow.consume(0)
}

// purge destroys messages that the bridge has delivered and no consumer has seen. The checker must find them lost.
func (r *rig) purge(f fault) func() {
	const doomed = 100
	flow := r.flow(f.target)
	flow.awaitIdle()
	flow.stopConsumer()
	flow.send(doomed)
	flow.awaitBacklogAtHome(doomed)
	flow.awaitCount("its source to empty", flow.from, client.depth, isZero)
	flow.awaitPipe("be idle", func(p pipeStatus) bool { return p.State == "running" && p.InFlight == 0 })
	home := r.client(flow.to, flow.route)
	defer home.close()
	flow.purged = flow.await("a purge", func() error { return home.purge(r.t.Context()) })
	return func() {
		flow.consume(0)
		flow.awaitFlow()
		reports, err := command[verifyReport](r.solo, "verify", flow.name)
		flow.compare(r.solo, reports, err)
	}
}
