package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/text/sentence"
)

// shortRetention is less than an outage over a weekend needs.
const shortRetention = 72 * time.Hour

func (s *system) Review(ctx context.Context, at connectors.Address) ([]string, error) {
	a := addressOf(at)
	if a.role == roleReplies || a.role == roleConnector {
		return nil, nil // they would repeat what is said of the others
	}
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil {
		return nil, err
	}
	var r sentence.List
	config, err := s.config(ctx, a.Topic)
	switch {
	case errors.Is(err, connectors.ErrDenied):
		r.AddIf(a.role != roleDead, "its retention, compaction and min.insync.replicas are unknown: give the login DescribeConfigs on the topic")
	case err != nil:
		return nil, err
	default:
		r = append(reviewCleanup(config, a.role), reviewReplicas(config, t)...)
	}
	r.AddIf(a.Partitions > 0 && a.Partitions != len(t.partitions), "it has %s, and the address says %d: the bridge changes no topic that exists",
		text.Count(len(t.partitions), "partition"), a.Partitions)
	if a.role == roleSubscription || a.role == roleQueue && !a.isHome() {
		err := s.checkCanCommit(ctx, a, t)
		r.AddIf(connectors.Refused(err), "the bridge cannot read it: %v", err)
	}
	info, err := s.inspect(ctx, a, t)
	if log := info.Log(); log != nil {
		r = append(r, reviewOffsets(a, log)...)
	}
	return r, err
}

func reviewCleanup(config topicConfig, role role) (r sentence.List) {
	r.AddIf(config.has("compact"), "it is compacted, so a record may be removed unread once a later one has its key, and one with no key is refused")
	limits := config.limits()
	r.AddIf(limits.MaxAge > 0 && (limits.MaxAge < shortRetention || role == roleDead),
		"its retention.ms deletes records after %v, read or not", limits.MaxAge)
	r.AddIf(limits.MaxBytes > 0, "its retention.bytes deletes the oldest records of a partition beyond %d bytes, read or not", limits.MaxBytes)
	return r
}

func reviewReplicas(config topicConfig, t *topic) (r sentence.List) {
	needed := int(config.number("min.insync.replicas"))
	p := slices.MinFunc(t.partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return len(a.ISR) - len(b.ISR) })
	switch inSync := len(p.ISR); {
	case len(p.Replicas) == 1:
		r.Add("it has only one replica, which confirms a record before it is on disk: if that machine fails, records are lost")
	case inSync < min(needed, len(p.Replicas)):
		r.Add("partition %d has %s in sync, fewer than its min.insync.replicas of %d, so nothing can be sent to it", p.Partition, text.Count(inSync, "replica"), needed)
	default:
		r.AddIf(needed < 2, "its min.insync.replicas is 1, so a record can be confirmed while only one broker has it: set it to 2")
		r.AddIf(inSync < len(p.Replicas), "partition %d has only %d of its %d replicas in sync", p.Partition, inSync, len(p.Replicas))
	}
	r.AddIf(config["unclean.leader.election.enable"] == "true", "unclean.leader.election.enable lets a replica that lacks confirmed records become its leader")
	return r
}

func reviewOffsets(a *address, log *connectors.Log) (r sentence.List) {
	r.AddIf(log.Unreadable != "", "%s", log.Unreadable)
	if !a.isHome() {
		r.AddIf(log.Lost() > 0, "retention has deleted up to %s that the bridge had not read", text.Count(log.Lost(), "record"))
	} else if a.Group != "" {
		r.AddIf(log.Lost() > 0, "retention has deleted up to %s that group %s had not read", text.Count(log.Lost(), "record"), a.Group)
		r.AddIf(log.Members == 0 && !isPlaced(log), "group %s has no offset there until 'qbridge move' to this system sets one, and without it a consumer may pass over what waits", a.Group)
	}
	return r
}
