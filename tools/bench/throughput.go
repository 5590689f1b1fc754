package main

import "time"

const farAway = 20 * time.Millisecond

// warmUp spares the first contender a RabbitMQ that has yet to load its code and size its heaps.
func warmUp(r *rig) {
	for _, on := range r.bothWays() {
		r.drain(r.enter("warm-up", on, r.bareRelay, r.messages/2))
	}
}

func toJetStream(r *rig) {
	on := route{r.rabbit, r.nats}
	features := []*contender{
		r.enter("qbridge, five rules", on, r.bridge("mapping: five"), r.messages),
		r.enter("qbridge, `delivery: exactly-once`", on, r.bridge("delivery: exactly-once"), r.messages),
		r.enter("qbridge, `journal: true`", on, r.bridge("journal: true"), r.messages),
	}
	plain := r.betweenKinds(on, features...)
	for _, c := range features {
		r.report.atLeast(c.name+": rate against none", c.rate.over(plain.rate), 0.9)
	}
}

func toRabbitMQ(r *rig) { r.betweenKinds(route{r.nats, r.rabbit}) }

// betweenKinds returns the bridge's own figures.
func (r *rig) betweenKinds(on route, others ...*contender) *contender {
	bridge := r.enter("qbridge", on, r.bridge(""), r.messages)
	relay := r.enter("Bare relay", on, r.bareRelay, r.messages)
	far := r.enter("qbridge, destination 20 ms away", route{on.from, r.distant(on.to, farAway)}, r.bridge(""), r.messages)
	bento := r.enter("Bento, tuned", on, r.tunedBento, r.messages)
	bento.unordered = true
	contenders := []*contender{bridge, relay}
	if r.bento != "" {
		contenders = append(contenders, bento)
	}
	r.race(on.String(), append(append(contenders, far), others...)...)

	r.report.atLeast(on.String()+": rate against the bare relay", bridge.rate.over(relay.rate), 0.9)
	r.report.atLeast(on.String()+": rate against Bento", bridge.rate.over(bento.rate), 2)
	r.report.atMost(on.String()+": CPU against Bento", bridge.cpu.over(bento.cpu), 0.25)
	r.report.atLeast(on.String()+": rate at 20 ms against loopback", far.rate.over(bridge.rate), 0.8)
	r.report.atMost(on.String()+": peak MiB", bridge.peak.most(), busyPipeMiB)
	return bridge
}

func betweenQueues(r *rig) {
	on := route{r.rabbit, r.newRabbitMQ()}
	bridge := r.enter("qbridge", on, r.bridge(""), r.messages)
	shovel := r.enter("Shovel", on, r.shovel, r.messages)
	contenders := []*contender{bridge, r.enter("Bare relay", on, r.bareRelay, r.messages)}
	if r.hasShovel {
		contenders = append(contenders, shovel)
	}
	r.race(on.String(), contenders...)
	r.report.atLeast(on.String()+": rate against Shovel", bridge.rate.over(shovel.rate), 0.9)
}

func betweenStreams(r *rig) {
	on := route{r.nats, r.newJetStream()}
	bridge := r.enter("qbridge", on, r.bridge(""), 2*r.messages)
	relay := r.enter("Bare relay, deduplicating", on, r.bareRelay, 2*r.messages)
	r.race(on.String(), bridge, relay)
	r.report.atLeast(on.String()+": rate against the bare relay", bridge.rate.over(relay.rate), 0.9)
}

func intoSyncingServer(r *rig) {
	const title = "Into `sync_interval: always`"
	on := route{r.rabbit, r.newJetStream("jetstream.sync_interval: always")}
	bridge := r.enter("qbridge", on, r.bridge(""), r.messages)
	relay := r.enter("Bare relay, publishing asynchronously", on, r.bareRelay, r.messages/5)
	r.race(title+", from RabbitMQ", bridge, relay)
	r.report.atLeast(title+": rate against asynchronous publishing", bridge.rate.over(relay.rate), 5)
}

func againstOneAtATime(r *rig) {
	for _, on := range r.bothWays() {
		bridge := r.enter("qbridge", on, r.bridge(""), 4*r.messages)
		single := r.enter("qbridge, `window: 1`", on, r.bridge("window: 1"), r.messages/10)
		r.once(on.String()+", against one at a time", bridge, single)
		what := on.String() + ", " + figure(float64(bridge.backlog.count)) + " in order"
		r.report.atLeast(what+": rate against `window: 1`", bridge.rate.over(single.rate), 3)
		r.report.atMost(what+": peak MiB", bridge.peak.most(), 100)
	}
}
