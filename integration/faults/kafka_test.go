package faults

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var withKafka = flag.Bool("kafka", false, "also run the fault test with three Kafka nodes")

// The routes that some fault is aimed at.
const (
	onceToKafka   = "quorum-to-kafka"
	onceFromKafka = "kafka-to-single"
	sharedToKafka = "shared-single-to-kafka"
	purgedTopic   = "single-to-purged-topic"
)

// provision creates each topic, and its group, under the route's name.
var kafkaRoutes = []route{
	{name: "classic-to-kafka", bridge: solo, from: rabbit, to: kafka, guarantee: atLeastOnce, share: 15},
	{name: onceToKafka, bridge: solo, from: rabbit, to: kafka, guarantee: exactlyOnce, share: 10, quorum: true},
	{name: "single-to-partitions", bridge: solo, from: single, to: kafka, guarantee: exactlyOnce, share: 15, partitions: 3},
	{name: onceFromKafka, bridge: solo, from: kafka, to: single, guarantee: exactlyOnce, share: 15},
	{name: "partitions-to-single", bridge: solo, from: kafka, to: single, guarantee: exactlyOnce, share: 15, partitions: 3, home: history},
	{name: "partitions-to-classic", bridge: solo, from: kafka, to: rabbit, guarantee: atLeastOnce, share: 15, partitions: 3},
	{name: "kafka-at-most-once", bridge: solo, from: kafka, to: single, guarantee: atMostOnce, share: 4},
	{name: purgedTopic, bridge: solo, from: single, to: kafka, guarantee: atLeastOnce, share: 1},
	{name: sharedToKafka, bridge: pair, from: single, to: kafka, guarantee: exactlyOnce, share: 5},
	{name: "shared-kafka-to-single", bridge: pair, from: kafka, to: single, guarantee: exactlyOnce, share: 5},
}

var kafkaKinds = append(connectionKinds(kafka, kafka, rabbit, single),
	&kind{name: "A pause", strike: (*rig).pause, weight: 2, overlaps: 1, targets: []string{onceToKafka, "partitions-to-single"}},
	&kind{name: "A reload that restarts the pipes", strike: (*rig).reload, weight: 2, targets: []string{solo}},
	&kind{name: "`kill -9` of the bridge", strike: (*rig).killBridge, per500: 60, phase: firstHalf, targets: []string{solo}},
	&kind{name: "`kill -9` of the owner among two instances", strike: (*rig).killOwner, per500: 10, overlaps: 4, targets: []string{sharedToKafka}},
	&kind{name: "The owner among two instances freezes", strike: (*rig).freezeOwner, per500: 10, overlaps: 4, targets: []string{sharedToKafka}},
	&kind{name: "Unread records are deleted behind the bridge's back", strike: (*rig).purge, phase: atAudit, ownTraffic: true, targets: []string{purgedTopic}},
	killsKafkaNode("a stand-in's leader", onceFromKafka, (*rig).findPartitionLeader),
	killsKafkaNode("a home's leader", onceToKafka, (*rig).findPartitionLeader),
	killsKafkaNode("a group's coordinator", onceFromKafka, (*rig).findGroupCoordinator),
	killsKafkaNode("a transaction's coordinator", onceToKafka, (*rig).findTransactionCoordinator),
	&kind{
		name: "A partition's leader stays dead", aim: (*rig).findPartitionLeader, strike: (*rig).loseKafkaNode,
		per500: 1, endsRun: true, alone: true, targets: []string{onceToKafka},
	},
)

func TestNothingIsLostWithKafka(t *testing.T) {
	if !*withKafka {
		t.Skip("make soak-kafka runs this")
	}
	runFaults(t, kafkaRoutes, kafkaKinds)
}

func killsKafkaNode(role, target string, aim func(*rig, fault)) *kind {
	return &kind{name: "`kill -9` of " + role, aim: aim, strike: (*rig).loseKafkaNode, per500: 6, alone: true, targets: []string{target}}
}

func (r *rig) findPartitionLeader(f fault)  { r.kafkaNode = r.kafka.Leader(f.target, 0) }
func (r *rig) findGroupCoordinator(f fault) { r.kafkaNode = r.kafka.GroupCoordinator(f.target) }

// findTransactionCoordinator finds the transactional id by the producer that has written to the topic.
func (r *rig) findTransactionCoordinator(f fault) {
	testbroker.Eventually(r.t, func() error {
		r.flow(f.target).send(1)
		writers, err := r.kafka.Admin.DescribeProducers(r.t.Context(), map[string]map[int32]struct{}{f.target: {0: {}}})
		var ids []int64
		for _, writer := range writers.SortedProducers() {
			ids = append(ids, writer.ProducerID)
		}
		listed, listErr := r.kafka.Admin.ListTransactions(r.t.Context(), nil, nil)
		for id, transaction := range listed {
			if strings.HasPrefix(id, solo+".") && slices.Contains(ids, transaction.ProducerID) {
				r.kafkaNode = r.kafka.TransactionCoordinator(id)
				return nil
			}
		}
		return errors.Join(errors.New("no transactional id writes to the topic"), err, listErr)
	})
}

// loseKafkaNode keeps the node dead until every route has carried new messages without it.
func (r *rig) loseKafkaNode(fault) func() {
	node := r.kafkaNode
	node.Kill()
	r.awaitFlow()
	return func() {
		node.Start()
		r.kafka.AwaitInSync()
	}
}
