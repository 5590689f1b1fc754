package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
)

// formerPositions returns where the bridge last stood in a topic, for an address whose group lacks offsets. It may have
// been given its group since, or Kafka may have forgotten them. The address's start holds only where there are none.
func (s *system) formerPositions(ctx context.Context, a *address, t *topic) (map[int32]position, error) {
	former, groups := map[int32]position{}, []string{a.group(s.env.Bridge)}
	note := func(partition int32, at position) {
		if known, found := former[partition]; !at.mark.isOfAnother(t) && (!found || at.offset > known.offset) {
			former[partition] = position{offset: at.offset, epoch: at.epoch, mark: mark{Lost: at.mark.Lost}}
		}
	}
	if a.Group != "" {
		found, err := s.ownPositions(ctx, t)
		if err != nil {
			return nil, err
		}
		for partition, at := range found {
			note(partition, at)
		}
		groups = append(groups, ownGroup(s.env.Bridge, t.name))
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
	return former, nil
}

// ownPositions returns those of the bridge's own group. It cannot have read in a group that it may not use.
func (s *system) ownPositions(ctx context.Context, t *topic) (map[int32]position, error) {
	found, err := s.positions(ctx, ownGroup(s.env.Bridge, t.name), t, t.all()...)
	if errors.Is(err, connectors.ErrDenied) {
		return nil, nil
	}
	return found, err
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
