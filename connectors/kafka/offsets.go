package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	noEpoch     = -1
	markVersion = 1
)

// position is where a consumer group stands in a partition.
type position struct {
	offset int64 // of the next record to read
	epoch  int32 // the leader epoch of the record before it, or noEpoch
	mark   mark
}

// mark is the metadata of an offset that the bridge commits. It is zero where an application committed last.
type mark struct {
	Version int    `json:"qbridge"`
	Topic   string `json:"topic"`          // its id
	Lost    int64  `json:"lost,omitempty"` // offsets that on_gap: skip has passed over, in all

	// Doubt is the offset before which a reader that was killed may have carried records. It is 0 once they are passed.
	Doubt int64 `json:"doubt,omitempty"`

	// TookOver is one more than the offset at which the bridge came from its other group, after an edit of the address.
	TookOver int64 `json:"took_over,omitempty"`

	// While a bridge reads the partition, these say which, and when it last said so.
	Instance string `json:"instance,omitempty"`
	Owner    string `json:"owner,omitempty"`  // the same for all instances that share their state
	Reader   string `json:"reader,omitempty"` // differs for each Source
	At       int64  `json:"at,omitempty"`     // Unix time
}

// of returns the mark as it is stored for a topic.
func (m mark) of(t *topic) mark {
	m.Version, m.Topic = markVersion, t.id.String()
	return m
}

// unclaimed returns what stays of a mark when its reader stops.
func (m mark) unclaimed() mark { return mark{Lost: m.Lost, Doubt: m.Doubt, TookOver: m.TookOver} }

func (m mark) encode(t *topic) string {
	text, _ := json.Marshal(m.of(t)) // it has only text and numbers
	return string(text)
}

func decodeMark(text string) (m mark) {
	if json.Unmarshal([]byte(text), &m) != nil || m.Version != markVersion {
		return mark{}
	}
	return m
}

// isOfAnother reports whether the offset belongs to an earlier topic of the same name.
func (m mark) isOfAnother(t *topic) bool { return m.Version != 0 && m.Topic != t.id.String() }

var errUnstable = connectors.Mark(connectors.ErrUnavailable, "an open transaction may still change the consumer group's offsets")

// positions returns a group's committed offsets in those of the partitions that have one. It fails with errUnstable
// while an application's transaction may still change them. A reading bridge always has one open, so that is not awaited.
func (s *system) positions(ctx context.Context, group string, t *topic, partitions ...int32) (map[int32]position, error) {
	const maxFailures = 6
	for failures := 0; ; failures++ {
		found, err := s.fetchPositions(ctx, group, t, stableOffsets, partitions)
		if !errors.Is(err, errUnstable) {
			return found, err
		}
		found, err = s.fetchPositions(ctx, group, t, committedOffsets, partitions)
		if err != nil || slices.ContainsFunc(partitions, func(p int32) bool { return found[p].mark.Reader != "" }) {
			return found, err
		}
		if failures == maxFailures || !wait.Sleep(ctx, backOff(failures)) {
			return nil, errUnstable
		}
	}
}

// stability says whether an open transaction makes a request for offsets fail.
type stability bool

const (
	committedOffsets stability = false
	stableOffsets    stability = true
)

func (s *system) fetchPositions(ctx context.Context, group string, t *topic, wanted stability, partitions []int32) (map[int32]position, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.RequireStable = wanted == stableOffsets
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group, asked.Topics = group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	request.Groups = append(request.Groups, asked)
	about := subject{verb: "read the offsets of", topic: t.name, group: group}
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, s.explain(err, about)
	}
	if len(response.Groups) != 1 {
		return nil, errIncomplete
	}
	if err := kerr.ErrorForCode(response.Groups[0].ErrorCode); err != nil {
		return nil, s.explain(err, about)
	}
	found := map[int32]position{}
	for _, answer := range response.Groups[0].Topics {
		for _, p := range answer.Partitions {
			// The client also says UnknownTopicID if it has failed to look up the name for an answer's topic id.
			switch err := kerr.ErrorForCode(p.ErrorCode); {
			case errors.Is(err, kerr.UnknownTopicID) && p.Offset >= 0:
			case errors.Is(err, kerr.UnknownTopicID):
				return nil, s.confirmGone(ctx, t)
			case errors.Is(err, kerr.UnstableOffsetCommit):
				return nil, errUnstable
			case err != nil:
				return nil, s.explain(err, about)
			}
			at := position{offset: p.Offset, epoch: p.LeaderEpoch}
			if p.Metadata != nil {
				at.mark = decodeMark(*p.Metadata)
			}
			if p.Offset >= 0 {
				found[p.Partition] = at
			}
		}
	}
	return found, nil
}

// confirmGone returns ErrNoQueue only if the cluster's metadata no longer has the topic.
func (s *system) confirmGone(ctx context.Context, t *topic) error {
	switch now, err := s.topic(ctx, t.name, 0); {
	case err != nil:
		return err
	case now.id != t.id:
		return connectors.Mark(connectors.ErrNoQueue, "topic %s was deleted and made anew", t.name)
	default:
		return connectors.Mark(connectors.ErrUnavailable, "cannot read the offsets of topic %s just now", t.name)
	}
}

// commit stores offsets from outside the group, so it fails with ErrBusy while the group has members.
// Kafka stores whatever it is given: the caller makes sure that no offset goes backwards.
func (s *system) commit(ctx context.Context, group string, t *topic, positions map[int32]position) error {
	if len(positions) == 0 {
		return nil
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Topics = group, []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id}}
	for partition, at := range positions {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.LeaderEpoch, p.Metadata = partition, at.offset, at.epoch, new(at.mark.encode(t))
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	about := subject{verb: "read", topic: t.name, group: group}
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return s.explain(err, about)
	}
	answered := 0
	for _, answer := range response.Topics {
		for _, p := range answer.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return s.explain(err, about)
			}
			answered++
		}
	}
	if answered != len(positions) {
		return errIncomplete
	}
	return nil
}

// checkVacant comes before offsets are read that will be committed again. A member commits as it leaves,
// and Kafka would then accept the older offsets. If the members cannot be listed, a commit still tells of them.
func (s *system) checkVacant(ctx context.Context, a *address) error {
	if a.Group == "" {
		return nil
	}
	if members, _ := s.members(ctx, a.Group, a.Topic); len(members) > 0 {
		return s.explain(kerr.UnknownMemberID, subject{topic: a.Topic, group: a.Group})
	}
	return nil
}

// seed gives the address's group offsets if it has none in the topic at all: the bridge's
// former positions, or else an edge of every partition. It reports whether it did.
func (s *system) seed(ctx context.Context, a *address, t *topic, which edge) (bool, error) {
	group, all := a.group(s.env.Bridge), t.all()
	s.seeding.Lock()
	defer s.seeding.Unlock()
	if err := s.checkVacant(ctx, a); err != nil {
		return false, err
	}
	if found, err := s.positions(ctx, group, t, all...); err != nil || len(found) > 0 {
		return false, err
	}
	positions, err := s.formerPositions(ctx, a, t)
	if err != nil {
		return false, err
	}
	if len(positions) == 0 {
		offsets, err := s.edges(ctx, t, which, all...)
		if err != nil {
			return false, err
		}
		for partition, offset := range offsets {
			positions[partition] = position{offset: offset, epoch: noEpoch}
		}
	}
	err = s.commit(ctx, group, t, positions)
	return err == nil, err
}
