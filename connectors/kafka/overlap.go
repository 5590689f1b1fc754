package kafka

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// Overlap implements connectors.LogSystem. A reader that stops cleanly gives up its claim, so a claim is that of
// a killed one until it is seen to change. The reader that follows a killed one sets mark.Doubt.
func (s *system) Overlap(ctx context.Context, standIn connectors.Address, timeout time.Duration) (int64, error) {
	a := addressOf(standIn)
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil || a.Group == "" { // with no group, no application goes on from the bridge's offsets
		return 0, err
	}
	members, err := s.members(ctx, a.Group, a.Topic)
	if err != nil || slices.ContainsFunc(members, func(m member) bool { return m.reads(a.Topic) }) {
		return 0, err // they have begun already
	}
	first, err := s.bridgePositions(ctx, a, t)
	if err != nil {
		return 0, err
	}
	ends, err := s.edges(ctx, t, stableEnd, t.all()...)
	for now, until := first, time.Now().Add(timeout); err == nil; now, err = s.bridgePositions(ctx, a, t) {
		var overlap int64
		for partition, at := range now {
			end := ends[partition]
			if at.mark.Reader == "" || at != first[partition] {
				end = min(end, at.mark.Doubt)
			}
			overlap += max(end-at.offset, 0)
		}
		if overlap == 0 || time.Now().After(until) || !wait.Sleep(ctx, commitInterval) {
			return overlap, nil
		}
	}
	return 0, err
}

// bridgePositions falls back on the bridge's own group, since the address may have been given its group after the bridge read.
func (s *system) bridgePositions(ctx context.Context, a *address, t *topic) (map[int32]position, error) {
	found, err := s.positions(ctx, a.Group, t, t.all()...)
	if err == nil && len(found) == 0 {
		found, err = s.earlierPositions(ctx, ownGroup(s.env.Bridge, t.name), t)
	}
	maps.DeleteFunc(found, func(_ int32, at position) bool { return at.mark.isOfAnother(t) })
	return found, err
}

// inheritDoubt notes how far the last reader can have got, if that did not stop cleanly.
func (s *start) inheritDoubt(ctx context.Context, at position) (position, error) {
	if s.stored.mark.Reader == "" || s.stored.mark.isOfAnother(s.topic) {
		return at, nil
	}
	ends, err := s.edges(ctx, s.topic, stableEnd, s.partition)
	at.mark.Doubt = ends[s.partition]
	return at, err
}
