package main

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const commitEvery = 100 * time.Millisecond

// settledOffset is the offset after the last record that the destination has confirmed.
var settledOffset atomic.Int64

func kafkaClient(url string, options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(strings.TrimPrefix(url, "kafka://")))...))
}

// readKafka reads a topic of one partition from its start, and commits to the group of the same name.
func readKafka(url, topic string, forward func(delivery)) {
	client := kafkaClient(url, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	go func() {
		for range time.Tick(commitEvery) {
			var settled kadm.Offsets
			settled.AddOffset(topic, 0, settledOffset.Load(), -1)
			check(kadm.NewClient(client).CommitAllOffsets(context.Background(), topic, settled))
		}
	}()
	for {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { forward(delivery{logged: r}) })
	}
}

// openKafka keeps the client's defaults of idempotent writes that all replicas acknowledge.
func openKafka(url, topic string) func(delivery) error {
	client := kafkaClient(url, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	answered := func(_ *kgo.Record, err error) {
		check(err)
		confirmed <- struct{}{}
	}
	return func(d delivery) error {
		r := &kgo.Record{Headers: make([]kgo.RecordHeader, 0, 8)}
		add := func(name, value string) {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		if d.stored != nil {
			r.Value = d.stored.Data()
			for name, values := range d.stored.Headers() {
				add(name, values[0])
			}
		} else {
			r.Value = d.queued.Body
			add(headerID, d.queued.MessageId)
			for name, value := range d.queued.Headers {
				text, _ := value.(string)
				add(name, text)
			}
		}
		client.Produce(context.Background(), r, answered)
		return nil
	}
}
