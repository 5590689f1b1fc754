package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
)

// formerPositions returns where the bridge last stood in a topic, for an address whose group lacks offsets. Its group
// may have changed since, or Kafka may have forgotten them. The address's start holds only where there are none.
func (s *system) formerPositions(ctx context.Context, a *address, t *topic) (map[int32]position, error) {
	former, groups := map[int32]position{}, []string{a.group(s.env.Bridge)}
	note := func(partition int32, at position) {
		if known, found := former[partition]; !at.mark.isOfAnother(t) && (!found || at.offset > known.offset) {
			former[partition] = position{offset: at.offset, epoch: at.epoch, mark: mark{Lost: at.mark.Lost}}
		}
	}
	saved, err := s.loadMemo(ctx, a)
	if err != nil {
		return nil, fmt.Errorf("state store: %w", err)
	}
	if a.Group != "" {
		groups = append(groups, ownGroup(s.env.Bridge, t.name))
	}
	if saved.Group != "" && saved.Group != a.Group && a.Start != "" {
		groups = append(groups, saved.Group)
	}
	for _, group := range groups[1:] {
		found, err := s.earlierPositions(ctx, group, t)
		if err != nil {
			return nil, err
		}
		for partition, at := range found {
			if group != saved.Group || at.mark.Version != 0 { // what its applications have read since, the bridge has not carried
				note(partition, at)
			}
		}
	}
	for _, group := range groups {
		for _, partition := range t.all() {
			copied, err := loadCopy(ctx, s.copies(a), copyKey(group, t, partition))
			if err != nil {
				return nil, fmt.Errorf("state store: %w", err)
			}
			if copied != nil {
				note(partition, *copied)
			}
		}
	}
	if saved.Awaited && len(former) == 0 {
		for _, partition := range t.all() {
			former[partition] = position{epoch: noEpoch}
		}
	}
	return former, nil
}

// earlierPositions returns those of a group that the address no longer reads in, or none if the login may not use it.
func (s *system) earlierPositions(ctx context.Context, group string, t *topic) (map[int32]position, error) {
	found, err := s.positions(ctx, group, t, t.all()...)
	if errors.Is(err, connectors.ErrDenied) {
		return nil, nil
	}
	return found, err
}

// afterOtherGroups passes over what the bridge has carried in another group, where an edit of the address
// was undone. It does so only if that took over at this very offset.
func (s *start) afterOtherGroups(ctx context.Context, at position) (position, error) {
	if s.address.role != roleQueue {
		return at, nil
	}
	saved, _ := s.loadMemo(ctx, s.address) // a pipe that has its offset runs without the state
	for _, group := range []string{saved.Former, saved.Group, ownGroup(s.env.Bridge, s.topic.name)} {
		if group == "" || group == s.group {
			continue
		}
		found, err := s.fetchPositions(ctx, group, s.topic, committedOffsets, []int32{s.partition})
		if err != nil && !errors.Is(err, connectors.ErrDenied) {
			return at, err
		}
		other := found[s.partition]
		if other.mark.Version == 0 || other.mark.isOfAnother(s.topic) {
			continue
		}
		if at.mark.Version != 0 && other.mark.TookOver == at.offset+1 && other.offset > at.offset {
			at.offset, at.epoch, at.mark.Lost = other.offset, other.epoch, max(at.mark.Lost, other.mark.Lost)
		}
		if other.offset == at.offset {
			at.mark.TookOver = at.offset + 1
		}
	}
	return at, nil
}

// readerLog returns the log with the positions of the address's group or, if the bridge would resume from them, its former positions.
func (s *system) readerLog(ctx context.Context, a *address, t *topic) (*connectors.Log, error) {
	log, err := s.log(ctx, t, s.reader(a), t.numbers(a)...)
	carried := a.role == roleSubscription || a.role == roleQueue && !a.isHome()
	if err != nil || !carried || a.Group != "" && a.Start == "" || isPlaced(log) {
		return log, err
	}
	former, err := s.formerPositions(ctx, a, t)
	for _, partition := range t.numbers(a) {
		if at, found := former[partition]; found {
			log.Partitions[partition].Next, log.Partitions[partition].Skipped = at.offset, at.mark.Lost
		}
	}
	return log, err
}
