package kafka

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
)

// topic is what the cluster said of a topic at one moment. It never changes.
type topic struct {
	name       string
	id         topicID
	partitions []kmsg.MetadataResponseTopicPartition // by number
	operations int32                                 // a bit for each kmsg.ACLOperation that the login may do
	seen       time.Time
}

// topicID tells a topic from an earlier one of the same name. It is zero on brokers before Kafka 2.8.
type topicID [16]byte

// String returns the form that Kafka's tools show.
func (id topicID) String() string { return string(id.appendTo(nil)) }

func (id topicID) appendTo(b []byte) []byte { return base64.RawURLEncoding.AppendEncode(b, id[:]) }

// forbids reports false if the broker does not tell what the login may do.
func (t *topic) forbids(operation kmsg.ACLOperation) bool {
	return t.operations&(1<<kmsg.ACLOperationDescribe) != 0 && t.operations&(1<<operation) == 0
}

// leader returns the broker that leads a partition.
func (t *topic) leader(partition int32) (int32, error) {
	switch {
	case int(partition) >= len(t.partitions):
		return 0, connectors.Mark(connectors.ErrNoQueue, "topic %s has no partition %d", t.name, partition)
	case t.partitions[partition].Leader < 0:
		return 0, connectors.Mark(connectors.ErrUnavailable, "%s has no leader", t.describe(partition))
	}
	return t.partitions[partition].Leader, nil
}

func (t *topic) describe(partition int32) string {
	return fmt.Sprintf("partition %d of topic %s", partition, t.name)
}

// numbers returns the partitions that an address covers.
func (t *topic) numbers(a *address) []int32 {
	if a.partition != everyPartition {
		return []int32{a.partition}
	}
	return t.all()
}

func (t *topic) all() []int32 {
	all := make([]int32, len(t.partitions))
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

// outageMemory is how long a failure to reach the cluster answers for further attempts.
const outageMemory = 200 * time.Millisecond

type topicCache struct {
	mu       sync.Mutex
	byName   map[string]*topic
	outage   error
	outageAt time.Time
}

// topic describes a topic as it was at most maxAge ago. It never creates one.
func (s *system) topic(ctx context.Context, name string, maxAge time.Duration) (*topic, error) {
	c := &s.topics
	c.mu.Lock()
	known, outage, outageAt := c.byName[name], c.outage, c.outageAt
	c.mu.Unlock()
	switch {
	case known != nil && time.Since(known.seen) < maxAge:
		return known, nil
	case time.Since(outageAt) < outageMemory:
		return nil, outage
	}
	t, err := s.askForTopic(ctx, name)
	err = s.explain(err, subject{verb: "describe", topic: name})

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil && c.byName == nil:
		c.byName = map[string]*topic{name: t}
	case err == nil:
		c.byName[name] = t
	case connectors.Refused(err):
		delete(c.byName, name)
	case ctx.Err() == nil:
		c.outage, c.outageAt = err, time.Now()
	}
	return t, err
}

func (s *system) askForTopic(ctx context.Context, name string) (*topic, error) {
	request, asked := kmsg.NewPtrMetadataRequest(), time.Now()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	request.IncludeTopicAuthorizedOperations = true
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 {
		return nil, errIncomplete
	}
	found := response.Topics[0]
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return nil, err
	}
	if len(found.Partitions) == 0 {
		return nil, kerr.LeaderNotAvailable
	}
	partitions := slices.SortedFunc(slices.Values(found.Partitions), func(a, b kmsg.MetadataResponseTopicPartition) int {
		return int(a.Partition - b.Partition)
	})
	return &topic{name: name, id: found.TopicID, partitions: partitions, operations: found.AuthorizedOperations, seen: asked}, nil
}

// edge names an offset of a partition.
type edge uint8

const (
	logStart  edge = iota // of its oldest record
	stableEnd             // one past the last that a reader of committed records may see
	logEnd                // one past the last that all replicas in sync have
)

// edges returns that offset for each of the partitions.
func (s *system) edges(ctx context.Context, t *topic, which edge, partitions ...int32) (map[int32]int64, error) {
	const earliest, latest = -2, -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: t.name}}
	if which == stableEnd {
		request.IsolationLevel = int8(readCommitted)
	}
	for _, partition := range partitions {
		if _, err := t.leader(partition); err != nil {
			return nil, err
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, latest
		if which == logStart {
			p.Timestamp = earliest
		}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	about := subject{verb: "describe", topic: t.name}
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, s.explain(err, about)
	}
	offsets := make(map[int32]int64, len(partitions))
	for _, answer := range response.Topics {
		for _, p := range answer.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, s.explain(err, about)
			}
			offsets[p.Partition] = p.Offset
		}
	}
	if len(offsets) != len(partitions) {
		return nil, errIncomplete
	}
	return offsets, nil
}

// topicConfig holds a topic's settings, such as "retention.ms", with the cluster's defaults filled in.
type topicConfig map[string]string

// number returns 0 for a setting that is absent.
func (c topicConfig) number(name string) int64 {
	n, _ := strconv.ParseInt(c[name], 10, 64)
	return n
}

// config fails with ErrDenied if the login lacks DescribeConfigs, which sending and reading do not need.
func (s *system) config(ctx context.Context, name string) (topicConfig, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}
	about := subject{verb: "read the settings of", topic: name}
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, s.explain(err, about)
	}
	config := topicConfig{}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return nil, s.explain(err, about)
		}
		for _, entry := range resource.Configs {
			if entry.Value != nil {
				config[entry.Name] = *entry.Value
			}
		}
	}
	return config, nil
}

func (s *system) SizeLimit(ctx context.Context, at connectors.Address) (connectors.SizeLimit, error) {
	name := addressOf(at).Topic
	config, err := s.config(ctx, name)
	if connectors.NeedsOperator(err) {
		return connectors.SizeLimit{}, nil
	}
	return connectors.SizeLimit{Bytes: config.number("max.message.bytes"), Setting: "max.message.bytes of topic " + name}, err
}
