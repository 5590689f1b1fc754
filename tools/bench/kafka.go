package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const kafkaPipeMiB = 100

func kafkaAndRabbitMQ(r *rig) {
	k := r.newKafka()
	camel := r.startCamel()
	r.withKafka(route{r.rabbit, k}, r.messages, exactlyOnceOnRequest, camel)
	r.withKafka(route{k, r.rabbit}, r.messages, atLeastOnceOnly, camel)
}

func kafkaAndJetStream(r *rig) {
	k := r.newKafka()
	messages := 4 * r.messages // an ordinary backlog would be gone in half a second
	r.withKafka(route{r.nats, k}, messages, exactlyOnceOnRequest, nil)
	r.withKafka(route{k, r.nats}, messages, exactlyOnceByDefault, nil)
}

// guarantees is what the bridge can do on a route.
type guarantees int

const (
	atLeastOnceOnly guarantees = iota
	exactlyOnceOnRequest
	exactlyOnceByDefault
)

// withKafka races the bridge at its defaults. camel is nil where it does not take part.
func (r *rig) withKafka(on route, messages int, offered guarantees, camel mover) {
	bridge := r.enter("qbridge", on, r.bridge(""), messages)
	contenders := []*contender{bridge}
	var atLeastOnce, exactlyOnce *contender
	switch offered {
	case exactlyOnceOnRequest:
		atLeastOnce, exactlyOnce = bridge, r.enter("qbridge, `delivery: exactly-once`", on, r.bridge("delivery: exactly-once"), messages)
		contenders = append(contenders, exactlyOnce)
	case exactlyOnceByDefault:
		atLeastOnce, exactlyOnce = r.enter("qbridge, `delivery: at-least-once`", on, r.bridge("delivery: at-least-once"), messages), bridge
		contenders = append(contenders, atLeastOnce)
	}
	relay := r.enter("Bare relay", on, r.bareRelay, messages)
	contenders = append(contenders, relay)

	// A JVM is slow until it has compiled what it runs, be it Kafka's or Camel's.
	r.drain(r.enter("warm-up", on, r.bareRelay, 2*r.messages))
	if offered == exactlyOnceOnRequest {
		r.drain(r.enter("warm-up of transactions", on, r.bridge("delivery: exactly-once"), 2*messages))
	}
	var peers []*contender
	if r.bento != "" {
		peers = append(peers, r.enter("Bento, tuned", on, r.tunedBento, messages))
	}
	if camel != nil {
		warmUp := r.enter("Camel's warm-up", on, camel, messages)
		warmUp.unordered = true
		r.drain(warmUp)
		peers = append(peers, r.enter("Camel, tuned", on, camel, messages))
	}
	for _, peer := range peers {
		peer.unordered = true
	}
	r.race(on.String(), append(contenders, peers...)...)

	fastest := &contender{name: "Bento or Camel"}
	for _, peer := range peers {
		if len(fastest.rate) == 0 || peer.rate.over(fastest.rate) > 1 {
			fastest = peer
		}
	}
	r.report.eitherAtLeast(on.String()+": rate against "+fastest.name+", or against the bare relay",
		bridge.rate.over(fastest.rate), 1.5, bridge.rate.over(relay.rate), 0.9)
	r.report.atMost(on.String()+": CPU against "+fastest.name, bridge.cpu.over(fastest.cpu), 0.5)
	r.report.atMost(on.String()+": peak MiB", bridge.peak.most(), kafkaPipeMiB)
	if offered != atLeastOnceOnly {
		r.report.atLeast(on.String()+": rate of exactly once against at least once", exactlyOnce.rate.over(atLeastOnce.rate), 0.8)
		r.report.atMost(on.String()+": peak MiB with exactly once", exactlyOnce.peak.most(), kafkaPipeMiB)
	}
}

// kafka gives each queue a topic with one partition, and a consumer group of the same name.
type kafka struct {
	*testbroker.Kafka
	rig      *rig
	process  int
	producer *kgo.Client
}

func (r *rig) newKafka() *kafka {
	b := &kafka{rig: r}
	b.Kafka, b.process = r.startKafka(r)
	b.producer = b.Client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	r.prefix = b.Name("bench") + "-"
	return b
}

func (*kafka) title() string      { return "Kafka" }
func (b *kafka) settings() string { return fmt.Sprintf("{kind: kafka, brokers: [%q]}", b.Brokers[0]) }
func (b *kafka) url() string      { return "kafka://" + b.Brokers[0] }
func (b *kafka) pid() int         { return b.process }

func (*kafka) address(queue string) string { return fmt.Sprintf("{topic: %s, group: %[1]s}", queue) }

func (b *kafka) create(queue string) {
	b.CreateTopic(queue, 1)
	var start kadm.Offsets
	start.AddOffset(queue, 0, 0, -1)
	testbroker.Eventually(b.rig, func() error { return b.Admin.CommitAllOffsets(context.Background(), queue, start) })
}

func (b *kafka) remove(queue string) {
	_, err := b.Admin.DeleteTopic(context.Background(), queue)
	b.rig.must(err)
}

// depth is the group's lag. It counts each transaction's marker as a message, which adds one to hundreds.
func (b *kafka) depth(queue string) int {
	ends, err := b.Admin.ListCommittedOffsets(context.Background(), queue)
	b.rig.must(errors.Join(err, ends.Error()))
	read, err := b.Admin.FetchOffsets(context.Background(), queue)
	b.rig.must(errors.Join(err, read.Error()))
	return int(ends[queue][0].Offset - read[queue][0].At)
}

func (b *kafka) send(queue string, p parcel) error {
	record := &kgo.Record{Topic: queue, Value: bytes.Clone(p.body), Headers: []kgo.RecordHeader{{Key: headerID, Value: []byte(p.id)}}}
	for name, value := range usualHeaders {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	b.producer.Produce(context.Background(), record, nil)
	return nil
}

// consume hands over every committed record before it returns, and none that comes later.
func (b *kafka) consume(queue string, handle func(parcel)) (stop func()) {
	for _, record := range b.Records(queue) {
		headers := map[string]string{}
		for _, h := range record.Headers {
			headers[h.Key] = string(h.Value)
		}
		intact := hasUsualHeaders(func(name, value string) bool { return headers[name] == value })
		handle(parcel{id: headers[headerID], body: record.Value, hasHeaders: intact})
	}
	return func() {}
}

func isKafka(b broker) bool {
	_, is := b.(*kafka)
	return is
}
