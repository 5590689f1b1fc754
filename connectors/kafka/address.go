package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

// The values of start and on_gap.
const (
	startAll = "all"
	startNew = "new"
	gapWait  = "wait"
	gapSkip  = "skip"
)

const (
	everyPartition = -1
	maxTopicName   = 249

	// maxWindow holds two transactions that are large enough to be cheap. More would only cost memory.
	maxWindow = 3072
)

// role is the part that a topic plays for the bridge.
type role uint8

const (
	roleQueue        role = iota // a home or a stand-in
	roleTopic                    // under "topics", where the bridge publishes
	roleSubscription             // the same, where it reads
	roleCaller                   // an application's reply address
	roleDead
	roleReplies
	roleConnector
	roleLedger
)

type address struct {
	Topic      string `yaml:"topic" doc:"The topic. The default is the queue's name."`
	Group      string `yaml:"group" doc:"The application's consumer group. The bridge goes on from its offsets, and keeps them right for the way back."`
	Start      string `yaml:"start" enum:"all,new" doc:"Where to begin if no offset is stored: at the oldest record, or after the newest."`
	Partitions int    `yaml:"partitions" doc:"The number of partitions of a topic that the bridge creates. The default is 1."`
	Replicas   int    `yaml:"replicas" doc:"The number of replicas of a topic that the bridge creates. The default is 3, or the number of brokers if that is less."`
	OnGap      string `yaml:"on_gap" enum:"wait,skip" doc:"What to do where retention has deleted records that the bridge had not read. The default is wait."`

	use          connectors.Use
	role         role
	partition    int32  // the only one that is read or written, or everyPartition
	subscription string // the group of a roleSubscription
	correlation  string // what a reply to a roleCaller must bear in headerCorrelation
}

func addressOf(a connectors.Address) *address { return a.(*address) }

// ownAddress is a topic that only the bridge reads, so all that it holds is for the bridge.
func ownAddress(name string, role role) *address {
	a := &address{Topic: legalTopic(name), Start: startAll, OnGap: gapWait, use: connectors.UseStandIn, role: role, partition: everyPartition}
	if role == roleReplies { // nobody waits for a reply that retention has removed
		a.OnGap = gapSkip
	}
	return a
}

func (a *address) Resolve(name string) []connectors.Problem {
	var problems connectors.Problems
	a.Topic, a.OnGap = cmp.Or(a.Topic, name), cmp.Or(a.OnGap, gapWait)
	problems.Check("topic", checkTopic(a.Topic))
	if a.Group != "" && a.role == roleTopic {
		problems.Add("group", "group is for queues: under topics, the bridge reads in a group of its own and takes nothing from anyone")
	}
	if a.Start != "" && a.Start != startAll && a.Start != startNew {
		problems.Add("start", "start must be all or new")
	}
	if a.OnGap != gapWait && a.OnGap != gapSkip {
		problems.Add("on_gap", "on_gap must be wait or skip")
	}
	if a.Partitions < 0 || a.Partitions > math.MaxInt16 {
		problems.Add("partitions", "partitions must be from 1 to %d", math.MaxInt16)
	}
	if a.Replicas < 0 || a.Replicas > math.MaxInt16 {
		problems.Add("replicas", "replicas must be from 1 to the number of brokers")
	}
	return problems
}

func checkTopic(name string) error {
	switch {
	case name == "":
		return errors.New("topic is empty")
	case strings.HasPrefix(name, "__"):
		return fmt.Errorf("topic %q begins with two underscores, which marks Kafka's own topics", name)
	case name != legalTopic(name):
		return fmt.Errorf("topic %.300q is not a legal name: Kafka allows up to %d letters, digits, dots, underscores and hyphens", name, maxTopicName)
	}
	return nil
}

// legalTopic returns the nearest name that an application's topic can have.
func legalTopic(name string) string {
	legal := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '_' {
			return r
		}
		return '-'
	}, name)
	if legal == "." || legal == ".." || strings.HasPrefix(legal, "__") {
		legal = "-" + legal[1:]
	}
	return legal[:min(len(legal), maxTopicName)]
}

func (a *address) String() string { return a.Topic }

func (a *address) Key() string {
	key := a.Topic
	if a.role == roleSubscription {
		key += "@" + a.subscription
	}
	if a.partition != everyPartition && a.role != roleCaller {
		key += "/" + strconv.Itoa(int(a.partition))
	}
	return key
}

func (a *address) Traits() connectors.Traits {
	traits := connectors.Traits{Identifies: true, Deduplication: connectors.DeduplicatesOnRequest, AppendOnly: true, NoBodyIf: fieldTombstone}
	traits.MaxWindow, traits.OnceWindow = maxWindow, maxWindow
	traits.OnceIf = "its consumers set isolation.level=read_committed, which is not the Java client's default"
	if a.role == roleCaller {
		traits.Temporary = strings.Contains(a.Topic, temporaryInfix)
		if a.correlation != "" {
			traits.Caller = a.Topic
		}
	}
	return traits
}

// group returns the consumer group that holds the address's offsets.
func (a *address) group(bridge string) string {
	return cmp.Or(a.subscription, a.Group, ownGroup(bridge, a.Topic))
}

// ownGroup differs for each topic, since a member of a group, such as the receive command, locks all of its offsets.
func ownGroup(bridge, topic string) string { return bridge + ".reader." + topic }

// onePartition returns the address of one of a's partitions.
func (a *address) onePartition(partition int32) *address {
	one := *a
	one.partition = partition
	return &one
}

// checkRoute rejects a message that is meant for another topic.
func (a *address) checkRoute(route string) error {
	if route != "" && route != a.Topic {
		return connectors.Mark(connectors.ErrRejected, "the route %q is outside topic %s", route, a.Topic)
	}
	return nil
}
