package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
)

// consumer reads as an application does, for the receive command: it shares the partitions with the rest of its group.
type consumer struct {
	system *system
	client *kgo.Client
	topic  *topic
	about  subject

	mu      sync.Mutex
	records []*kgo.Record // polled and not settled; the partitions stay with it until there are none
	given   int           // how many of them Receive has returned
}

func (s *system) joinGroup(a *address, t *topic) (connectors.Source, error) {
	group, start := a.group(s.env.Bridge), kgo.NewOffset().AtStart()
	if a.Start == startNew || a.Start == "" && a.role == roleTopic {
		start = kgo.NewOffset().AtEnd()
	}
	client, err := s.newClient("receiving",
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(t.name), kgo.ConsumeStartOffset(start), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(fetchBytes), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll())
	if err != nil {
		return nil, err
	}
	return &consumer{system: s, client: client, topic: t, about: subject{verb: "read", topic: t.name, group: group}}, nil
}

func (c *consumer) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	for {
		if deliveries := c.take(demand); len(deliveries) > 0 {
			return deliveries, nil
		}
		fetches := c.client.PollRecords(ctx, demand.Messages)
		c.mu.Lock()
		c.records = append(c.records, fetches.Records()...)
		c.mu.Unlock()
		if err := fetches.Err(); err != nil && fetches.Empty() {
			return nil, c.system.explain(err, c.about)
		}
	}
}

func (c *consumer) take(demand connectors.Demand) (deliveries []connectors.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.records) == 0 {
		c.client.AllowRebalance()
	}
	for _, r := range c.records[c.given:] {
		d := decode(r, c.topic.id, roleQueue)
		deliveries, demand.Bytes = append(deliveries, d), demand.Bytes-int64(d.Message.Size())
		if len(deliveries) == demand.Messages || demand.Bytes <= 0 {
			break
		}
	}
	c.given += len(deliveries)
	return deliveries
}

func (c *consumer) Settle(ctx context.Context, n int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.client.CommitRecords(ctx, c.records[:n]...); err != nil {
		return c.system.explain(err, c.about)
	}
	c.records, c.given = slices.Delete(c.records, 0, n), c.given-n
	return nil
}

func (c *consumer) Close(ctx context.Context) error {
	c.client.AllowRebalance()
	err := c.client.LeaveGroupContext(ctx)
	go c.client.Close() // which waits for a broker that is silent
	if errors.Is(err, kgo.ErrClientClosed) {
		return nil
	}
	return c.system.explain(err, c.about)
}
