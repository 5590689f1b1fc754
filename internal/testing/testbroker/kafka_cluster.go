package testbroker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// KafkaCluster is three nodes. A node that is killed stays dead until its Start is called.
type KafkaCluster struct {
	*Kafka
	Nodes []*KafkaNode
}

// StartKafkaCluster starts a cluster, and waits until each node serves. That takes about half a minute of CPU.
func StartKafkaCluster(t TB, options KafkaOptions) *KafkaCluster {
	t.Helper()
	nodes := startKafkaNodes(t, 3, options)
	return &KafkaCluster{nodes[0].Kafka, nodes}
}

// Leader waits until a partition has a running leader, and returns it.
func (c *KafkaCluster) Leader(topic string, partition int32) *KafkaNode {
	c.t.Helper()
	return c.awaitNode(func(ctx context.Context) (int32, error) {
		topics, err := c.Admin.ListTopics(ctx, topic)
		return topics[topic].Partitions[partition].Leader, err
	})
}

// GroupCoordinator waits until a running node keeps the group's offsets, and returns it.
func (c *KafkaCluster) GroupCoordinator(group string) *KafkaNode {
	c.t.Helper()
	return c.coordinator(c.Admin.FindGroupCoordinators, group)
}

// TransactionCoordinator is GroupCoordinator for a transactional id.
func (c *KafkaCluster) TransactionCoordinator(id string) *KafkaNode {
	c.t.Helper()
	return c.coordinator(c.Admin.FindTxnCoordinators, id)
}

func (c *KafkaCluster) coordinator(find func(context.Context, ...string) kadm.FindCoordinatorResponses, key string) *KafkaNode {
	c.t.Helper()
	return c.awaitNode(func(ctx context.Context) (int32, error) {
		found := find(ctx, key)[key]
		return found.NodeID, found.Err
	})
}

func (c *KafkaCluster) awaitNode(find func(context.Context) (int32, error)) (found *KafkaNode) {
	c.t.Helper()
	eventuallyKafka(c.t, func(ctx context.Context) error {
		id, err := find(ctx)
		if err != nil {
			return err
		}
		for _, found = range c.Nodes {
			if found.ID == id && found.Running() {
				return nil
			}
		}
		return fmt.Errorf("node %d is not running", id)
	})
	return found
}

// AwaitInSync waits until every replica of every partition is in sync, after which the cluster can spare a node.
func (c *KafkaCluster) AwaitInSync() {
	c.t.Helper()
	eventuallyKafka(c.t, func(ctx context.Context) error {
		topics, err := c.Admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("partition %d of %s has %v in sync", p.Partition, p.Topic, p.ISR)
			}
		})
		return err
	})
}
