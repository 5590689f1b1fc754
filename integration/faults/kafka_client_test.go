package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// kafkaClient's topic and consumer group have one name. A record's key is the last digit of its number.
type kafkaClient struct {
	brokers    []string
	name       string
	partitions int
	client     *kgo.Client
}

func (c *kafkaClient) dial(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(c.brokers...), kgo.MetadataMinAge(200*time.Millisecond))...)
}

func (c *kafkaClient) connect() (err error) {
	if c.client == nil {
		c.client, err = c.dial(kgo.ProducerLinger(0))
	}
	return err
}

func (c *kafkaClient) close() {
	if c.client != nil {
		c.client.Close()
	}
	c.client = nil
}

func (c *kafkaClient) send(ctx context.Context, letters []letter) ([]bool, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	answers := make([]chan error, len(letters))
	for i, l := range letters {
		answers[i] = make(chan error, 1)
		c.client.Produce(ctx, &kgo.Record{
			Topic: c.name, Key: []byte(l.id[len(l.id)-1:]), Value: l.body,
			Headers: []kgo.RecordHeader{{Key: "Message-Id", Value: []byte(l.id)}, {Key: headerName, Value: []byte(l.header)}},
		}, func(_ *kgo.Record, err error) { answers[i] <- err })
	}
	confirmed := make([]bool, len(letters))
	for i, answer := range answers {
		select {
		case err := <-answer:
			confirmed[i] = err == nil
		case <-ctx.Done():
			c.close()
		}
	}
	return confirmed, nil
}

// offsets returns where the group stands in each partition, and where that ends.
func (c *kafkaClient) offsets(ctx context.Context) (read, ends kadm.Offsets, _ error) {
	if err := c.connect(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	admin := kadm.NewClient(c.client)
	committed, committedErr := admin.FetchOffsets(ctx, c.name)
	listed, listedErr := admin.ListEndOffsets(ctx, c.name)
	err := errors.Join(committedErr, committed.Error(), listedErr, listed.Error())
	if err == nil && (len(committed[c.name]) != c.partitions || len(listed[c.name]) != c.partitions) {
		err = fmt.Errorf("a partition has no offset: %v, %v", committed, listed)
	}
	return committed.Offsets(), listed.Offsets(), err
}

// depth is the group's lag, in which the markers of transactions count.
func (c *kafkaClient) depth(ctx context.Context) (lag int, _ error) {
	read, ends, err := c.offsets(ctx)
	ends.Each(func(end kadm.Offset) { lag += int(end.At - read[c.name][end.Partition].At) })
	return lag, err
}

func (c *kafkaClient) unconsumed(ctx context.Context) (int, error) { return c.depth(ctx) }

func (c *kafkaClient) purge(ctx context.Context) error {
	_, ends, err := c.offsets(ctx)
	if err != nil {
		return err
	}
	deleted, err := kadm.NewClient(c.client).DeleteRecords(ctx, ends)
	return errors.Join(err, deleted.Error())
}

// consume reads committed records, and commits past markers too.
func (c *kafkaClient) consume(ctx context.Context, _ int, visit func(arrival)) error {
	read, _, err := c.offsets(ctx)
	if err != nil {
		return err
	}
	reader, err := c.dial(kgo.ConsumePartitions(read.KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer reader.Close()
	for ctx.Err() == nil {
		records := reader.PollFetches(ctx).Records() // the client itself recovers from what fails
		for _, r := range records {
			if r.Attrs.IsControl() {
				continue
			}
			headers := map[string]string{}
			for _, h := range r.Headers {
				headers[h.Key] = string(h.Value)
			}
			visit(arrival{
				letter:   letter{id: headers["Message-Id"], header: headers[headerName], body: r.Value, bridgeID: headers["Qbridge-Id"]},
				position: uint64(r.Offset+1)*uint64(c.partitions) + uint64(r.Partition), storedAt: r.Timestamp.UnixNano(),
			})
		}
		if err := c.commit(ctx, records); err != nil {
			return err
		}
	}
	return nil
}

func (c *kafkaClient) commit(ctx context.Context, records []*kgo.Record) error {
	var next kadm.Offsets
	for _, r := range records {
		next.AddOffset(c.name, r.Partition, r.Offset+1, -1)
	}
	if len(next) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), confirmPatience)
	defer cancel()
	return kadm.NewClient(c.client).CommitAllOffsets(ctx, c.name, next)
}
