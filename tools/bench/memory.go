package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
)

// The scenarios in this file hold max_in_flight to its word.

// quorumQueues is a RabbitMQ whose queues are of that type.
type quorumQueues struct{ *rabbitMQ }

func (b quorumQueues) create(queue string) {
	_, err := b.control.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	b.rig.must(err)
}

// overAMQP1 is a RabbitMQ that the bridge reads as an AMQP 1.0 broker.
type overAMQP1 struct{ *rabbitMQ }

func (b overAMQP1) settings() string {
	return fmt.Sprintf("{kind: amqp1, url: %q, dead_letter: %s}", b.url(), deadOverAMQP1)
}

const deadOverAMQP1 = "dead"

// plainSubjects is a NATS server with no stream for the queues.
type plainSubjects struct{ *jetStream }

func (plainSubjects) address(queue string) string { return "{subject: " + queue + ", core: true}" }
func (plainSubjects) create(string)               {}
func (plainSubjects) remove(string)               {}
func (plainSubjects) depth(string) int            { return 0 }

// send keeps to 100 MB a second. Nothing slows a publisher, and the server cuts off a subscriber that is 64 MB behind.
func (b plainSubjects) send(queue string, p parcel) error {
	m := &nats.Msg{Subject: queue, Header: nats.Header{headerID: {p.id}}, Data: p.body}
	for name, value := range usualHeaders {
		m.Header.Set(name, value)
	}
	if err := b.conn.PublishMsg(m); err != nil {
		return err
	}
	time.Sleep(time.Duration(len(p.body)) * time.Second / 100e6)
	return b.conn.Flush()
}

func (b *jetStream) limit(queue string, messages int) {
	config := b.streams[queue].CachedInfo().Config
	config.MaxMsgs = int64(messages)
	_, err := b.js.UpdateStream(context.Background(), config)
	b.rig.must(err)
}

// warmMessages open a pipe's window before the large ones come.
const warmMessages, warmSize = 80, 500

func (r *rig) warm(lanes []lane) {
	body := backlog{size: warmSize}.body()
	for _, l := range lanes {
		for n := range warmMessages {
			r.must(l.from.send(l.source, numbered(body, n)))
		}
	}
	r.awaitDepths(lanes, warmMessages)
}

func (r *rig) awaitDepths(lanes []lane, n int) {
	for _, l := range lanes {
		r.await("the messages of "+l.source+" to arrive", func() bool { return l.to.depth(l.destination) >= n })
	}
}

// floodAll sends to each lane in turn.
func (r *rig) floodAll(lanes []lane, b backlog) {
	body := b.body()
	for n := range b.count {
		for _, l := range lanes {
			r.must(l.from.send(l.source, numbered(body, n)))
		}
	}
}

// auditAll reads back a backlog from each lane, apart from what warm sent, and removes the lanes.
func (r *rig) auditAll(lanes []lane, b backlog) {
	for _, l := range lanes {
		arrivals := newAudit(b, true)
		stop := l.to.consume(l.destination, func(p parcel) {
			if len(p.body) != warmSize {
				arrivals.add(p)
			}
		})
		r.awaitArrivals(arrivals, b.count)
		stop()
		l.remove()
	}
}

func (r *rig) newLanes(n int, on route) []lane {
	lanes := make([]lane, n)
	for i := range lanes {
		lanes[i] = r.newLane(on)
	}
	return lanes
}

func manyPipesFlooded(r *rig) {
	pipes, each := max(r.queues/25, 2), backlog{max(r.messages/4000, 2), 1_000_000}
	r.rabbit.create(deadOverAMQP1)
	home := r.newJetStream()
	r.report.table(fmt.Sprintf("%d idle pipes, each flooded with %d messages of 1 MB", pipes, each.count), "From", "Peak MiB, homes slow", "Peak MiB, homes full")
	for _, source := range []struct {
		name string
		broker
	}{
		{"classic queues", r.rabbit}, {"quorum queues", quorumQueues{r.rabbit}}, {"AMQP 1.0", overAMQP1{r.rabbit}},
		{"JetStream", r.nats}, {"plain subjects", plainSubjects{r.nats}},
	} {
		from := source.broker
		slow := r.floodPipes(r.newLanes(pipes, route{from, r.distant(home, r.span/2)}), each, nil)
		full := r.floodPipes(r.newLanes(pipes, route{from, home}), each, home.limit)
		r.note("from %s: %.0f and %.0f MiB", source.name, slow, full)
		r.report.row(source.name, figure(slow), figure(full))
		r.report.atMost(fmt.Sprintf("%d pipes flooded from %s: peak MiB", pipes, source.name), max(slow, full), 160)
	}
}

// floodPipes returns the bridge's peak memory. With limit, the homes are full until a while after the flood.
func (r *rig) floodPipes(lanes []lane, each backlog, limit func(queue string, messages int)) float64 {
	b := r.startBridge("", lanes...)
	r.Cleanup(b.tellIfUnfinished)
	b.awaitPipes()
	r.warm(lanes)
	limitAll := func(messages int) {
		for i := 0; limit != nil && i < len(lanes); i++ {
			limit(lanes[i].destination, messages)
		}
	}
	limitAll(warmMessages)
	r.floodAll(lanes, each)
	if limit != nil {
		time.Sleep(5 * r.span)
	}
	limitAll(-1)
	r.awaitDepths(lanes, warmMessages+each.count)
	peak := b.peakMiB()
	b.stop()
	r.auditAll(lanes, each)
	return peak
}

// tellIfUnfinished prints the warnings of a bridge that a failure has left running.
func (b *bridgeProcess) tellIfUnfinished() {
	if b.cmd.Process.Kill() != nil {
		return
	}
	<-b.exited
	for line := range strings.Lines(b.output.String()) {
		if !strings.Contains(line, "level=INFO") {
			log.Print(line)
		}
	}
}

func oversizeMessages(r *rig) {
	size := min(100<<20, r.messages*4200)
	on := route{r.rabbit, r.newRabbitMQ()}
	r.report.table(fmt.Sprintf("Messages of %s MiB, RabbitMQ to RabbitMQ", figure(float64(size)/(1<<20))), "Load", "Peak MiB")
	record := func(what string, peak float64) {
		r.report.row(what, figure(peak))
		r.report.atMost(what+": peak MiB", peak, 300)
	}

	lanes, one := r.newLanes(4, on), backlog{1, size}
	r.floodAll(lanes, one)
	r.await("the messages to be stored", func() bool {
		return !slices.ContainsFunc(lanes, func(l lane) bool { return l.from.depth(l.source) == 0 })
	})
	b := r.startBridge("", lanes...)
	r.awaitDepths(lanes, 1)
	record("A large message on each of four pipes", b.peakMiB())
	b.stop()
	r.auditAll(lanes, one)

	record("Small messages, then five large ones", r.floodPipes(r.newLanes(1, on), backlog{5, size}, nil))
}
