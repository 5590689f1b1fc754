package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The scenarios in this file show what limits the rate.

const aloneWindow = 1024

// againstRabbitMQAlone races the bridge against a client that only consumes, or only publishes.
func againstRabbitMQAlone(r *rig) {
	r.report.table("Against RabbitMQ alone", "Route", "qbridge, msg/s", "RabbitMQ alone, msg/s", "Brokers' CPU, µs each", "Alone")
	for i, alone := range []func(lane, backlog){r.onlyConsume, r.onlyPublish} {
		on := r.bothWays()[i]
		bridge := r.enter("qbridge", on, r.bridge(""), r.messages)
		var rate, cpu series
		r.interleave(2, func(turn int) {
			if turn == 0 {
				r.drain(bridge)
				return
			}
			l := r.newLane(on)
			defer l.remove()
			if on.from == r.rabbit {
				r.fill(l, bridge.backlog)
			}
			before, started := r.rabbitCPU(), time.Now()
			alone(l, bridge.backlog)
			rate.add(float64(bridge.backlog.count) / time.Since(started).Seconds())
			cpu.add(microseconds(r.rabbitCPU()-before) / float64(bridge.backlog.count))
		})
		r.report.row(on.String(), bridge.rate.String(), rate.String(), bridge.brokerCPU.String(), cpu.String())
		r.report.atLeast(on.String()+": rate against RabbitMQ alone", bridge.rate.over(rate), 0.8)
	}
}

func (r *rig) rabbitCPU() time.Duration {
	if r.rabbitPID == 0 {
		return 0
	}
	return r.cpuOf(r.rabbitPID)
}

func (r *rig) onlyConsume(l lane, b backlog) {
	channel := r.rabbit.channel(r.rabbit.reading)
	r.must(channel.Qos(aloneWindow, 0, false))
	deliveries, err := channel.Consume(l.source, "", false, false, false, false, nil)
	r.must(err)
	for n := 1; n <= b.count; n++ {
		if d := <-deliveries; n%(aloneWindow/4) == 0 || n == b.count {
			r.must(d.Ack(true))
		}
	}
	r.must(channel.Close())
}

func (r *rig) onlyPublish(l lane, b backlog) {
	channel := r.rabbit.channel(r.rabbit.reading)
	r.must(channel.Confirm(false))
	confirmations, body := channel.NotifyPublish(make(chan amqp.Confirmation, aloneWindow)), b.body()
	for n := range b.count + aloneWindow {
		if n >= aloneWindow && !(<-confirmations).Ack {
			r.Fatalf("RabbitMQ refused a message")
		}
		if n < b.count {
			p := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: numbered(body, n).id, Headers: r.rabbit.headers, Body: body}
			r.must(channel.Publish("", l.destination, true, false, p))
		}
	}
	r.must(channel.Close())
}

func withQuorumQueues(r *rig) {
	quorum := quorumQueues{r.rabbit}
	for _, on := range []route{{quorum, r.nats}, {r.nats, quorum}, {quorum, quorumQueues{r.newRabbitMQ()}}} {
		bridge := r.enter("qbridge", on, r.bridge(""), r.messages)
		peer, present, target := r.enter("Bento, tuned", on, r.tunedBento, r.messages), r.bento != "", 1.5
		peer.unordered = true
		if on.from != r.nats && on.to != r.nats {
			peer, present, target = r.enter("Shovel", on, r.shovel, r.messages), r.hasShovel, 1.1
		}
		contenders := []*contender{bridge, r.enter("Bare relay", on, r.bareRelay, r.messages)}
		if present {
			contenders = append(contenders, peer)
		}
		title := on.String() + ", with quorum queues"
		r.race(title, contenders...)
		r.report.atLeast(title+": rate against "+peer.name, bridge.rate.over(peer.rate), target)
	}
}

func twoInstances(r *rig) {
	r.report.table("Instances that share their state, RabbitMQ to JetStream", "Queues", "Instances", "msg/s", "The busier one's share of their CPU", "Brokers' CPU against theirs")
	for queues := 1; queues <= 2; queues++ {
		var rate, share, brokers [2]series
		r.interleave(2, func(i int) {
			measured, busier, ofBrokers := r.drainShared(r.newLanes(queues, route{r.rabbit, r.nats}), i+1)
			rate[i].add(measured)
			share[i].add(busier)
			brokers[i].add(ofBrokers)
		})
		for i := range rate {
			r.report.row(fmt.Sprint(queues), fmt.Sprint(i+1), rate[i].String(), share[i].String(), brokers[i].String())
		}
		r.report.atLeast(fmt.Sprintf("%d queues: rate on two instances against one", queues), rate[1].over(rate[0]), 0.9)
	}
}

// drainShared lets the instances divide the queues, and times backlogs that were sent during a pause.
func (r *rig) drainShared(lanes []lane, instances int) (rate, busier, ofBrokers float64) {
	name, each := r.unique("shared"), backlog{2 * r.messages / len(lanes), usualSize}
	var bridges []*bridgeProcess
	for i := range instances {
		bridges = append(bridges, r.startConfigured(func(text string) string {
			return strings.Replace(text, "name: qbridge", fmt.Sprintf("name: %s\ninstance: i%d\nstate: {system: system0}", name, i), 1)
		}, "", lanes...))
		bridges[i].awaitPipes()
	}
	var queues []string
	for _, l := range lanes {
		queues = append(queues, l.destination)
	}
	r.command(0, bridges[0].file, append([]string{"pause"}, queues...)...)
	for _, b := range bridges {
		r.await("an instance to pause", func() bool {
			return !slices.ContainsFunc(b.pipes(), func(p pipeStatus) bool { return slices.Contains(queues, p.Queue) && p.State != "paused" })
		})
	}
	for _, l := range lanes {
		r.fill(l, each)
	}
	read := func() (now reading, cpu []float64) {
		now.brokerCPU = r.rabbitCPU() + r.cpuOf(r.nats.pid())
		for _, l := range lanes {
			now.arrived += l.to.depth(l.destination)
		}
		for _, b := range bridges {
			now.cpu, cpu = now.cpu+b.cpu(), append(cpu, float64(b.cpu()))
		}
		now.at = time.Now()
		return now, cpu
	}
	first, firstCPU := read()
	last, lastCPU := first, firstCPU
	resuming := r.start([]string{"QBRIDGE_STATE_DIR="}, append([]string{r.qbridge, "resume", "-c", bridges[0].file}, queues...)...)
	r.await("the backlogs to move", func() bool {
		last, lastCPU = read()
		if first.arrived == 0 && last.arrived < len(lanes)*each.count {
			first, firstCPU = last, lastCPU
		}
		return last.arrived >= len(lanes)*each.count
	})
	<-resuming.exited
	total := float64(max(last.cpu-first.cpu, 1))
	for i, b := range bridges {
		busier = max(busier, (lastCPU[i]-firstCPU[i])/total)
		b.stop()
	}
	r.auditAll(lanes, each)
	return float64(last.arrived-first.arrived) / last.at.Sub(first.at).Seconds(), busier, float64(last.brokerCPU-first.brokerCPU) / total
}
