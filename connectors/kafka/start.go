package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
)

// claimTime is how long a partition stays with a bridge that has stopped renewing its mark.
const claimTime = 35 * time.Second

// start finds where to read one partition from, and never guesses.
type start struct {
	*system
	address   *address
	topic     *topic
	group     string
	partition int32

	stored position  // what the group holds, if anything
	copied *position // what the state holds, or nil
	lost   int64     // offsets that are passed over now
}

func unreadable(format string, args ...any) error {
	return connectors.Mark(connectors.ErrUnreadable, format, args...)
}

func (s *start) name() string { return s.topic.describe(s.partition) }

// checkUnclaimed comes before the fence, which would spoil the next commit of a bridge that is reading.
func (s *start) checkUnclaimed(ctx context.Context) error {
	found, err := s.fetchPositions(ctx, s.group, s.topic, committedOffsets, []int32{s.partition})
	at := found[s.partition]
	if err != nil || at.mark.Reader == "" || at.mark.isOfAnother(s.topic) {
		return err
	}
	s.copied, _ = loadCopy(ctx, s.copies(s.address), copyKey(s.group, s.topic, s.partition)) // without it, the claim is another's
	_, err = s.resume(at)
	return err
}

func (s *start) find(ctx context.Context) (at position, err error) {
	found, err := s.positions(ctx, s.group, s.topic, s.partition)
	if err != nil {
		return at, err
	}
	at, committed := found[s.partition]
	s.stored = at
	s.copied, err = loadCopy(ctx, s.copies(s.address), copyKey(s.group, s.topic, s.partition))
	switch {
	case committed && !at.mark.isOfAnother(s.topic): // which needs no copy
		at, err = s.resume(at)
	case err != nil:
		err = fmt.Errorf("state store: %w", err)
	case committed, s.copied != nil && s.copied.mark.isOfAnother(s.topic):
		at, err = s.afterRecreation(ctx)
	case s.copied != nil:
		at, err = s.afterExpiry()
	default:
		at, err = s.first(ctx)
	}
	if err == nil {
		at, err = s.afterOtherGroups(ctx, at)
	}
	if err == nil {
		at, err = s.followTruncation(ctx, at)
	}
	if err == nil {
		at, err = s.inheritDoubt(ctx, at)
	}
	if err != nil {
		return at, err
	}
	return s.checkRange(ctx, at)
}

// resume goes on from a committed offset, unless another bridge is reading from it.
func (s *start) resume(at position) (position, error) {
	_, ousted := s.ousted.Load(copyKey(s.group, s.topic, s.partition))
	ours := s.copied != nil && s.copied.mark.Owner == at.mark.Owner && !ousted
	switch {
	case at.mark.Version == 0:
		at.epoch = noEpoch // some tools commit 0 for an epoch that they do not know
	case at.mark.Reader == "":
	case !ours && time.Since(time.Unix(at.mark.At, 0)).Abs() < claimTime:
		return at, connectors.Mark(connectors.ErrBusy, "instance %q of a bridge with other state is reading %s in group %s",
			at.mark.Instance, s.name(), s.group)
	case ours && s.copied.mark.Reader == at.mark.Reader && s.copied.offset > at.offset: // its last commit failed
		return *s.copied, nil
	}
	return at, nil
}

func (s *start) afterRecreation(ctx context.Context) (position, error) {
	if s.address.OnGap != gapSkip && s.address.role != roleConnector {
		return position{}, unreadable("topic %s was deleted and made anew, so any records that the bridge had not read are gone: "+
			"set on_gap: skip to read the new topic from its start", s.topic.name)
	}
	s.env.Log.Warn("the topic was made anew, and is read from its start", "topic", s.topic.name, "partition", s.partition)
	return s.oldest(ctx)
}

// afterExpiry trusts the copy only for a group in which nobody else can have read on.
func (s *start) afterExpiry() (position, error) {
	if s.address.Group != "" {
		return position{}, unreadable("group %s no longer has an offset in %s, where the bridge last stood at %d: "+
			"set one with kafka-consumer-groups.sh --reset-offsets", s.group, s.name(), s.copied.offset)
	}
	s.env.Log.Warn("Kafka no longer has the bridge's offset, so its copy in the state is used",
		"topic", s.topic.name, "partition", s.partition, "offset", s.copied.offset)
	return *s.copied, nil
}

// first is for a partition in which neither Kafka nor the state has an offset.
func (s *start) first(ctx context.Context) (position, error) {
	if s.address.Start == startAll {
		former, err := s.formerPositions(ctx, s.address, s.topic)
		if at, found := former[s.partition]; found || err != nil {
			return at, err
		}
		return s.oldest(ctx)
	}
	if s.address.Start == startNew {
		if _, err := s.seed(ctx, s.address, s.topic, stableEnd); err != nil {
			return position{}, err
		}
	}
	found, err := s.positions(ctx, s.group, s.topic, s.topic.all()...)
	switch at, seeded := found[s.partition]; {
	case err != nil:
		return position{}, err
	case seeded:
		s.stored = at
		return s.resume(at)
	case len(found) > 0: // the partition was added later, or has had nothing for the group yet
		return position{epoch: noEpoch}, nil
	case s.address.Group != "":
		return position{}, unreadable("group %s has no offsets in topic %s: check the group's name, or add start: all or start: new", s.group, s.topic.name)
	default:
		return position{}, unreadable("the bridge cannot tell which records of topic %s were consumed already: "+
			"give the application's consumer group as group, or add start: all or start: new", s.topic.name)
	}
}

func (s *start) oldest(ctx context.Context) (position, error) {
	offsets, err := s.edges(ctx, s.topic, logStart, s.partition)
	return position{offset: offsets[s.partition], epoch: noEpoch}, err
}

// followTruncation steps back if a leader that lacked the last records has given their offsets to new ones.
func (s *start) followTruncation(ctx context.Context, at position) (position, error) {
	current := s.topic.partitions[s.partition].LeaderEpoch
	if at.epoch > current {
		at.epoch = noEpoch
	}
	if at.epoch == noEpoch || at.epoch == current {
		return at, nil
	}
	request, p := kmsg.NewPtrOffsetForLeaderEpochRequest(), kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	p.Partition, p.LeaderEpoch = s.partition, at.epoch
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: s.topic.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{p}}}
	about := subject{verb: "describe", topic: s.topic.name}
	response, err := request.RequestWith(ctx, s.system)
	if err != nil {
		return at, s.explain(err, about)
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return at, errIncomplete
	}
	switch answer := response.Topics[0].Partitions[0]; {
	case answer.ErrorCode != 0:
		return at, s.explain(kerr.ErrorForCode(answer.ErrorCode), about)
	case answer.EndOffset >= 0 && answer.EndOffset < at.offset:
		s.env.Log.Warn("Kafka has lost records that the bridge had carried, and the bridge goes back to read those that replace them",
			"topic", s.topic.name, "partition", s.partition, "from", at.offset, "to", answer.EndOffset)
		at.offset, at.epoch = answer.EndOffset, noEpoch
	case answer.LeaderEpoch != at.epoch:
		at.epoch = noEpoch // a fetch with an epoch that the leader does not know would never succeed
	}
	return at, nil
}

// checkRange makes sure that the partition still has the offset.
func (s *start) checkRange(ctx context.Context, at position) (position, error) {
	oldest, err := s.oldest(ctx)
	if err != nil {
		return at, err
	}
	ends, err := s.edges(ctx, s.topic, logEnd, s.partition)
	end, skip := ends[s.partition], s.address.OnGap == gapSkip
	switch {
	case err != nil:
		return at, err
	case at.offset < oldest.offset && !skip:
		return at, unreadable("%s lost %s before the bridge had read them, to retention or deletion (offsets %d to %d): set on_gap: skip to go on without them",
			s.name(), text.Count(oldest.offset-at.offset, "record"), at.offset, oldest.offset-1)
	case at.offset < oldest.offset:
		s.lost = oldest.offset - at.offset
		at.offset, at.epoch, at.mark.Lost = oldest.offset, noEpoch, at.mark.Lost+s.lost
	case at.offset > end && !skip:
		return at, unreadable("group %s stands at offset %d of %s, which ends at %d: reset that offset, or set on_gap: skip to go on from the end",
			s.group, at.offset, s.name(), end)
	case at.offset > end:
		s.env.Log.Warn("the offset is past the partition's end, and reading goes on from the end",
			"topic", s.topic.name, "partition", s.partition, "offset", at.offset, "end", end)
		at.offset, at.epoch = end, noEpoch
	}
	return at, nil
}
