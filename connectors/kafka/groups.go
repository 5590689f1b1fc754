package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/qbridge/qbridge/connectors"
)

// The types of group, and the state of one without members.
const (
	classicGroup  = "classic"
	consumerGroup = "consumer"
	shareGroup    = "share"
	emptyGroup    = "Empty"
)

// member is an application in a group.
type member struct {
	name   string
	topics []string // those that it reads or has asked for
}

func newMember(group, client, host string, topics ...[]string) member {
	all := slices.Concat(topics...)
	slices.Sort(all)
	return member{fmt.Sprintf("%s at %s in group %s", client, strings.TrimPrefix(host, "/"), group), slices.Compact(all)}
}

func (m member) reads(topic string) bool { return slices.Contains(m.topics, topic) }

func namesOf(members []member) (names []string) {
	for _, m := range members {
		names = append(names, m.name)
	}
	return names
}

func (s *system) admin() (*kadm.Client, error) {
	client, err := s.control()
	if err != nil {
		return nil, err
	}
	return kadm.NewClient(client), nil
}

// causeOf returns the first of the failures that kadm collects from several brokers.
func causeOf(err error) error {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		return shards.Errs[0].Err
	}
	return err
}

// members returns a group's members, of whichever topics. Any of them keeps the bridge from committing there.
func (s *system) members(ctx context.Context, group, topic string) ([]member, error) {
	admin, err := s.admin()
	if err != nil {
		return nil, err
	}
	found, err := describeGroup(ctx, admin, kadm.ListedGroup{Group: group})
	if errors.Is(err, kerr.GroupIDNotFound) { // it is of another type, or does not exist
		var listed kadm.ListedGroups
		listed, err = admin.ListGroups(ctx)
		switch g := listed[group]; {
		case g.GroupType == shareGroup:
			err = kerr.GroupIDNotFound
		case g.Group != "": // whether or not the other brokers have answered
			found, err = describeGroup(ctx, admin, g)
		}
	}
	return found, s.explain(causeOf(err), subject{verb: "list the consumers of", topic: topic, group: group})
}

// describeGroup returns a group's members. It assumes a classic group if the type is not known.
func describeGroup(ctx context.Context, admin *kadm.Client, g kadm.ListedGroup) (found []member, _ error) {
	switch kind := strings.ToLower(g.GroupType); {
	case g.State == emptyGroup:
		return nil, nil
	case kind == "", kind == classicGroup:
		all, err := admin.DescribeGroups(ctx, g.Group)
		if all[g.Group].State == "Dead" { // so say brokers before Kafka 4
			return nil, kerr.GroupIDNotFound
		}
		for _, m := range all[g.Group].Members {
			var topics []string
			if joined, ok := m.Join.AsConsumer(); ok {
				topics = joined.Topics
			}
			found = append(found, newMember(g.Group, m.ClientID, m.ClientHost, topics))
		}
		return found, cmp.Or(err, all[g.Group].Err)
	case kind == consumerGroup:
		all, err := admin.DescribeConsumerGroups(ctx, g.Group)
		for _, m := range all[g.Group].Members {
			found = append(found, newMember(g.Group, m.ClientID, m.ClientHost, m.SubscribedTopics, m.Assignment.Topics()))
		}
		return found, cmp.Or(err, all[g.Group].Err)
	case kind == shareGroup:
		all, err := admin.DescribeShareGroups(ctx, g.Group)
		for _, m := range all[g.Group].Members {
			found = append(found, newMember(g.Group, m.ClientID, m.ClientHost, m.SubscribedTopicNames))
		}
		return found, cmp.Or(err, all[g.Group].Err)
	default:
		return []member{{name: fmt.Sprintf("the members of %s group %s", kind, g.Group)}}, nil
	}
}

// application is a group that is not the bridge's own.
type application struct {
	group   string
	shared  bool // a share group
	members []member
	offsets kadm.OffsetResponses
}

// reads is also true of one that has stopped, for as long as Kafka keeps its offsets.
func (a application) reads(topic string) bool {
	return len(a.offsets[topic]) > 0 || len(a.readers(topic)) > 0
}

func (a application) readers(topic string) []member {
	return slices.DeleteFunc(slices.Clone(a.members), func(m member) bool { return !m.reads(topic) })
}

// applications are the groups of a cluster, sorted by name.
type applications struct {
	known  []application
	hidden []string // the groups that the login may list and not describe
}

func (all applications) reading(topic string) []application {
	return slices.DeleteFunc(slices.Clone(all.known), func(a application) bool { return !a.reads(topic) })
}

func groupsOf(all []application) (names []string) {
	for _, a := range all {
		names = append(names, a.group)
	}
	return names
}

type applicationCache struct {
	mu    sync.Mutex
	found applications
	at    time.Time
}

// applications asks at most once a second, since a move of many queues needs the same answer for each.
func (s *system) applications(ctx context.Context) (applications, error) {
	c := &s.groups
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.at) < time.Second {
		return c.found, nil
	}
	found, err := s.askForApplications(ctx)
	if err != nil {
		return found, s.explainListing(err, "consumer groups")
	}
	c.found, c.at = found, time.Now()
	return found, nil
}

func (s *system) askForApplications(ctx context.Context) (all applications, _ error) {
	admin, err := s.admin()
	if err != nil {
		return all, err
	}
	listed, err := admin.ListGroups(ctx)
	if err != nil {
		return all, err
	}
	maps.DeleteFunc(listed, func(name string, _ kadm.ListedGroup) bool { return s.isOwnGroup(name) })
	if len(listed) == 0 {
		return all, nil
	}
	offsets, err := fetchOffsets(ctx, admin, listed.Groups())
	if err != nil {
		return all, err
	}
	for _, g := range listed.Sorted() {
		members, err := describeGroup(ctx, admin, g)
		a := application{g.Group, strings.EqualFold(g.GroupType, shareGroup), members, offsets[g.Group].Fetched}
		if err == nil && a.shared {
			a.offsets, err = shareOffsets(ctx, admin, g.Group)
		} else if err == nil {
			err = offsets[g.Group].Err
		}
		switch {
		case err == nil:
			all.known = append(all.known, a)
		case isAny(err, kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed):
			all.hidden = append(all.hidden, g.Group)
		case !errors.Is(err, kerr.GroupIDNotFound): // or else it has just gone
			return all, err
		}
	}
	return all, nil
}

// fetchOffsets asks again for a group with offsets in a topic that the client could not name. That topic
// has just been deleted, or else a failure would hide that the group reads it.
func fetchOffsets(ctx context.Context, admin *kadm.Client, groups []string) (kadm.FetchOffsetsResponses, error) {
	const attempts = 4
	all := kadm.FetchOffsetsResponses{}
	for range attempts {
		maps.Copy(all, admin.FetchManyOffsets(ctx, groups...))
		groups = slices.DeleteFunc(groups, func(group string) bool { return len(all[group].Fetched[""]) == 0 })
		if len(groups) == 0 {
			return all, nil
		}
	}
	return nil, kerr.UnknownTopicID
}

// shareOffsets returns the oldest offset that a share group has not finished with in each of its partitions.
func shareOffsets(ctx context.Context, admin *kadm.Client, group string) (kadm.OffsetResponses, error) {
	described, err := admin.DescribeShareGroupOffsets(ctx, group)
	offsets := kadm.OffsetResponses{}
	for _, partitions := range described[group].Offsets {
		for _, p := range partitions {
			offsets.Add(kadm.OffsetResponse{Offset: kadm.Offset{Topic: p.Topic, Partition: p.Partition, At: p.StartOffset}, Err: p.Err})
		}
	}
	return offsets, cmp.Or(err, described[group].Err)
}

// explainListing is explain for a request that concerns no one topic.
func (s *system) explainListing(err error, what string) error {
	err = causeOf(err)
	switch {
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return connectors.Mark(connectors.ErrDenied, "the login may not list the %s: it needs Describe on the cluster", what)
	case kerr.IsRetriable(err):
		return connectors.Mark(connectors.ErrUnavailable, "cannot list the %s just now: %s", what, err.Error())
	default:
		return s.explainConnection(err)
	}
}

func (s *system) isOwnGroup(name string) bool {
	return strings.HasPrefix(name, ownGroup(s.env.Bridge, "")) || connectors.IsBridgeQueueName(s.env.Bridge, name)
}
