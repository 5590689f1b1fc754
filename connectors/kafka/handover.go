package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

// Seed is needed because a consumer whose group has no offset begins, by default, after the newest record.
func (s *system) Seed(ctx context.Context, home connectors.Address, dryRun bool) (seeding connectors.Seeding, _ error) {
	a := addressOf(home)
	if a.Group == "" {
		seeding.Risks = append(seeding.Risks, "its address names no group, so consumers that start after the backlog has come may pass over it: give it their group")
	}
	t, err := s.topic(ctx, a.Topic, 0)
	if errors.Is(err, connectors.ErrNoQueue) && dryRun {
		return seeding, nil // Provision seeds it
	} else if err != nil {
		return seeding, err
	}
	if config, _ := s.config(ctx, a.Topic); config.has("compact") { // Examine has reported a failure
		seeding.Risks = append(seeding.Risks, "its topic is compacted, so consumers may get only the last message of each key, and one with no key is parked")
	}
	if a.Group != "" {
		seeding.Note, err = s.seedGroup(ctx, a, t, dryRun)
	}
	return seeding, err
}

func (s *system) seedGroup(ctx context.Context, a *address, t *topic, dryRun bool) (note string, _ error) {
	members, err := s.members(ctx, a.Group, a.Topic)
	if err != nil {
		return "", err
	}
	seeds, waiting, err := s.seeds(ctx, a, t)
	switch {
	case err != nil || len(seeds) == 0:
		return "", err
	case slices.ContainsFunc(members, func(m member) bool { return m.reads(a.Topic) }):
		return fmt.Sprintf("group %s is reading already, from positions that it has not committed yet", a.Group), nil
	case len(members) > 0:
		return "", connectors.Mark(connectors.ErrBusy, "group %s has no offset in topic %s, and Kafka lets only its members set one (%s):"+
			" have them read the topic too, or stop them for this command", a.Group, a.Topic, members[0].name)
	}
	note = fmt.Sprintf("group %s is given offsets, so that consumers which start later miss nothing", a.Group)
	if waiting > 0 {
		note += fmt.Sprintf("; they also get the up to %d records that are there now", waiting)
	}
	if dryRun {
		return note, nil
	}
	return note, s.commit(ctx, a.Group, t, seeds)
}

// seeds returns an offset for each partition in which the group has none, and how many records lie after those.
func (s *system) seeds(ctx context.Context, a *address, t *topic) (seeds map[int32]position, waiting int64, _ error) {
	log, err := s.log(ctx, t, a.Group, t.all()...)
	if err != nil || !slices.ContainsFunc(log.Partitions, func(p connectors.LogPartition) bool { return !hasPosition(p) }) {
		return nil, 0, err
	}
	former, err := s.formerPositions(ctx, a, t)
	if err != nil {
		return nil, 0, err
	}
	seeds = map[int32]position{}
	for n, p := range log.Partitions {
		if hasPosition(p) {
			continue
		}
		offset := min(max(former[int32(n)].offset, p.First), p.End)
		if a.Start == startNew && len(former) == 0 && !isPlaced(log) {
			offset = p.End
		}
		seeds[int32(n)], waiting = position{offset: offset, epoch: noEpoch}, waiting+p.End-offset
	}
	return seeds, waiting, nil
}

// Bookmark fixes where start: new begins while the old consumers are still reading.
func (s *system) Bookmark(ctx context.Context, standIn connectors.Address) error {
	a := addressOf(standIn)
	if a.Start != startNew {
		return nil
	}
	t, err := s.topic(ctx, a.Topic, 0)
	if err == nil {
		_, err = s.seed(ctx, a, t, stableEnd)
	}
	if errors.Is(err, connectors.ErrBusy) {
		return nil // they will leave their own offsets
	}
	return err
}
