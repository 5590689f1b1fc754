package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// log returns the offsets of an address's partitions, with a group's position unless that is "". They only
// grow, so in this order of asking none seems to have overtaken another. It leaves Stable at End.
func (s *system) log(ctx context.Context, t *topic, group string, partitions ...int32) (*connectors.Log, error) {
	first, err := s.edges(ctx, t, logStart, partitions...)
	var positions map[int32]position
	if err == nil && group != "" {
		positions, err = s.positions(ctx, group, t, partitions...)
	}
	if err != nil {
		return nil, err
	}
	end, err := s.edges(ctx, t, logEnd, partitions...)
	if err != nil {
		return nil, err
	}
	log := &connectors.Log{ID: t.id.String(), Partitions: make([]connectors.LogPartition, len(t.partitions))}
	for _, n := range partitions {
		p := connectors.LogPartition{First: first[n], Next: connectors.Unknown, End: end[n], Stable: end[n]}
		if at, ok := positions[n]; ok && !at.mark.isOfAnother(t) {
			p.Next, p.Skipped = at.offset, at.mark.Lost
		}
		log.Partitions[n] = p
	}
	return log, nil
}

func hasPosition(p connectors.LogPartition) bool { return p.Next != connectors.Unknown }

// isPlaced reports whether the reader has a position in any partition.
func isPlaced(log *connectors.Log) bool { return slices.ContainsFunc(log.Partitions, hasPosition) }

// reader returns the group whose position says what waits at the address, or "" if all that it holds does.
func (s *system) reader(a *address) string {
	if a.role == roleDead || a.role == roleLedger || a.role == roleTopic || a.role == roleCaller {
		return ""
	}
	return a.group(s.env.Bridge)
}

func (a *address) isHome() bool { return a.role == roleQueue && a.use == connectors.UseHome }

func (s *system) Inspect(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	t, err := s.topic(ctx, addressOf(at).Topic, 0)
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	return s.inspect(ctx, addressOf(at), t)
}

func (s *system) inspect(ctx context.Context, a *address, t *topic) (connectors.QueueInfo, error) {
	unknown := connectors.QueueInfo{Ready: connectors.Unknown, Consumers: connectors.Unknown}
	group := s.reader(a)
	var members []member
	var err error
	if group != "" { // before the offsets, which a member commits as it leaves
		members, err = s.members(ctx, group, a.Topic)
	}
	var log *connectors.Log
	if err == nil {
		log, err = s.readerLog(ctx, a, t)
	}
	switch {
	case a.isHome() && errors.Is(err, connectors.ErrDenied): // sending needs no right on the group
		unknown.Advice = "give the login Describe on group " + group
		return unknown, nil
	case err != nil:
		return connectors.QueueInfo{}, err
	case group == "":
		return connectors.QueueInfo{Ready: log.Waiting()}, nil
	}
	if a.role != roleQueue || a.Group == "" { // the bridge's own group serves many topics
		members = slices.DeleteFunc(members, func(m member) bool { return !m.reads(a.Topic) })
	}
	log.Group, log.Members, log.SkipsGaps = a.Group, len(members), a.OnGap == gapSkip
	info := connectors.QueueInfo{Ready: log.Waiting(), Consumers: len(members), ConsumerNames: namesOf(members)}
	switch {
	case a.isHome() && a.Group == "":
		info, info.Advice = unknown, "give its address the consumers' group"
	case isPlaced(log), a.isHome():
	case a.Start == startNew:
		info.Ready = 0
	case a.Start == "":
		log.Unreadable = noPosition(a)
	}
	info.Counters = &connectors.Counters{Received: connectors.Unknown, Acknowledged: connectors.Unknown, Held: log.Waiting(), Log: log}
	return info, nil
}

func noPosition(a *address) string {
	if a.Group == "" {
		return "nothing says where to begin in topic " + a.Topic + ": give its address the consumers' group, or start: all or new"
	}
	return fmt.Sprintf("group %s has no offset in topic %s: check the name, or give the address start: all or new", a.Group, a.Topic)
}

func (s *system) Examine(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	a := addressOf(at)
	t, err := s.topic(ctx, a.Topic, 0)
	if errors.Is(err, connectors.ErrNoQueue) {
		planned := &behaviour{topic: a.Topic, group: a.Group, partitions: max(a.Partitions, 1)}
		return connectors.QueueInfo{Limits: &connectors.Limits{KeepsHistory: true}, Behaviour: planned}, err
	} else if err != nil {
		return connectors.QueueInfo{}, err
	}
	info, err := s.inspect(ctx, a, t)
	if err != nil {
		return info, err
	}
	config, err := s.config(ctx, a.Topic)
	info.Limits = config.limits()
	if errors.Is(err, connectors.ErrDenied) {
		info.Limits.Unseen, info.Advice = "its retention and cleanup policy", "give the login DescribeConfigs on the topic"
	} else if err != nil {
		return info, err
	}
	b := &behaviour{topic: a.Topic, group: a.Group, partitions: len(t.partitions), compacted: config.has("compact")}
	info.Behaviour = b
	log := info.Log()
	if log == nil {
		return info, nil
	}
	stable, err := s.edges(ctx, t, stableEnd, t.numbers(a)...)
	if err != nil {
		return info, err
	}
	for n, offset := range stable {
		log.Partitions[n].Stable = min(offset, log.Partitions[n].End)
	}
	log.Compacted = b.compacted
	if a.role == roleQueue && a.use == connectors.UseStandIn {
		err = s.addOtherReaders(ctx, &info, b)
	}
	return info, err
}

// addOtherReaders counts all who read the topic as its consumers, unless the address says which are meant.
func (s *system) addOtherReaders(ctx context.Context, info *connectors.QueueInfo, b *behaviour) error {
	all, err := s.applications(ctx)
	if errors.Is(err, connectors.ErrDenied) {
		return nil // as if it had listed only those that the login may see
	}
	b.others = slices.DeleteFunc(all.reading(b.topic), func(other application) bool { return other.group == b.group })
	if b.group == "" {
		for _, other := range b.others {
			info.ConsumerNames = append(info.ConsumerNames, namesOf(other.readers(b.topic))...)
		}
		info.Consumers = len(info.ConsumerNames)
	}
	return err
}

// has reports whether cleanup.policy includes "delete" or "compact".
func (c topicConfig) has(policy string) bool { return strings.Contains(c["cleanup.policy"], policy) }

// limits gives retention.bytes as it is for one partition, where all messages without a key go.
func (c topicConfig) limits() *connectors.Limits {
	limits := &connectors.Limits{KeepsHistory: true}
	if !c.has("delete") {
		return limits
	}
	const forEver = 100 * 365 * 24 * time.Hour // more would overflow
	if age := c.number("retention.ms"); age >= 0 && age < forEver.Milliseconds() {
		limits.MaxAge = time.Duration(max(age, 1)) * time.Millisecond
	}
	limits.MaxBytes = max(c.number("retention.bytes"), 0)
	return limits
}
