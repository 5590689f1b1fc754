package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// When a queue moves back to a stream, the unconsumed messages that came from that stream are still in it. So
// they are not published again; their offsets are recorded, and they are carried again if the queue moves again.

const (
	// offsetPrefix and a position's Stream name the native field that holds a message's offset there.
	offsetPrefix = "rabbitmq.offset."

	// fieldStream is the position's Stream, in the Arrival of a message that was read from one.
	fieldStream = "rabbitmq.stream"
)

func hasOffset(f message.Field) bool { return strings.HasPrefix(f.Name, offsetPrefix) }

// findMovedBack marks the messages that their destination holds already. It returns nil if there are none.
func (s *system) findMovedBack(ctx context.Context, batch []connectors.Outgoing) (movedBack []bool, _ error) {
	var homes []*address
	for i := range batch {
		if !slices.ContainsFunc(batch[i].Message.Native, hasOffset) {
			continue
		}
		if a, ok := batch[i].To.(*address); ok && a.use == connectors.UseHome && a.inCatalog && a.hasQueue() && !slices.Contains(homes, a) {
			homes = append(homes, a)
		}
	}
	if homes == nil || s.env.SharedStore == nil {
		return nil, nil
	}
	movedBack = make([]bool, len(batch))
	for _, home := range homes {
		// A stream that is gone, or can no longer be read, is left to the publication.
		if err := s.takeBack(ctx, home, batch, movedBack); err != nil && !connectors.NeedsOperator(err) && !errors.Is(err, connectors.ErrUnreadable) {
			return nil, err
		}
	}
	return movedBack, nil
}

func (s *system) takeBack(ctx context.Context, home *address, batch []connectors.Outgoing, movedBack []bool) error {
	release, err := acquire(ctx, s.standIn(home.Queue).opening)
	if err != nil {
		return err
	}
	defer release()
	p, err := s.loadPosition(ctx, home.Queue)
	offsetOf := func(out connectors.Outgoing) (int64, bool) {
		offset, ok := out.Message.Native.Get(offsetPrefix + p.Stream)
		return offset.Int(), ok && out.To == home
	}
	if err != nil || p.Version == 0 || !slices.ContainsFunc(batch, func(out connectors.Outgoing) bool { _, ok := offsetOf(out); return ok }) {
		return err
	}
	held, err := s.stillHeld(ctx, home, p.Stream)
	if err != nil {
		return err
	}
	var indexes []int
	var unread []int64
	for i, out := range batch {
		offset, ok := offsetOf(out)
		if !ok || offset < held.From || offset >= held.End {
			continue
		}
		indexes = append(indexes, i)
		if from := out.Message.Arrival.Text(fieldStream); from == "" || from == p.Stream { // another stream keeps its copy
			unread = append(unread, offset)
		}
	}
	if unread != nil {
		p.takeBack(unread)
		if err := s.savePosition(ctx, home.Queue, &p); err != nil {
			return err
		}
	}
	for _, i := range indexes {
		movedBack[i] = true
	}
	return nil
}

// stillHeld returns the offsets that a queue has, or none unless it is that very stream.
func (s *system) stillHeld(ctx context.Context, a *address, id string) (span, error) {
	if kind, err := s.probeType(ctx, a.Queue); kind != stream {
		return span{}, err
	}
	v, err := s.streamStatus(ctx, a)
	if err != nil || v.Stream != id || v.last == nil {
		return span{}, err
	}
	first, err := s.firstOffset(ctx, a.Queue)
	return span{first, v.end()}, err
}
