package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/journal"
	"github.com/qbridge/qbridge/connectors"
)

// DeadAction is what to do with a dead letter. The values combine.
type DeadAction = connectors.Verdict

// The actions.
const (
	DeadKeep = connectors.Keep
	DeadDrop = connectors.Remove
	DeadStop = connectors.Stop // look at no more
)

// DeadLetters visits this bridge's dead letters on every system, oldest first, and uses up no
// delivery limit. If one system fails, the others are still read.
func (b *Bridge) DeadLetters(ctx context.Context, visit func(DeadLetter) DeadAction) error {
	return b.scanDead(ctx, b.oneByOne(ctx, visit))
}

// DeadLettersOn is DeadLetters for one system.
func (b *Bridge) DeadLettersOn(ctx context.Context, name string, visit func(DeadLetter) DeadAction) error {
	return b.scanDeadOn(ctx, name, b.oneByOne(ctx, visit))
}

func (b *Bridge) scanDeadOn(ctx context.Context, name string, visit deadletter.Visitor) error {
	s := b.current.Load().systems[name]
	if s == nil {
		return fmt.Errorf("there is no system %q", name)
	}
	_, err := s.deadLetters.Scan(ctx, visit)
	return err
}

// oneByOne shows visit no letter after a DeadStop.
func (b *Bridge) oneByOne(ctx context.Context, visit func(DeadLetter) DeadAction) deadletter.Visitor {
	journaled := map[string]bool{} // a letter may be stored twice
	return func(letters []*deadletter.Letter, actions []DeadAction) {
		for i, l := range letters {
			actions[i] = visit(l.Summary)
			if actions[i]&DeadDrop != 0 && l.Via == RoleStandIn && !journaled[l.ID] {
				journaled[l.ID] = true
				b.journalDrop(ctx, l)
			}
			if actions[i]&DeadStop != 0 {
				return
			}
		}
	}
}

// journalDrop lets an audit tell a dead letter that was dropped from one that was lost.
func (b *Bridge) journalDrop(ctx context.Context, l *deadletter.Letter) {
	now := time.Now()
	t := convert.NewTransfer(l.Delivery(now), now)
	t.Target, t.Message, t.Fate, t.Reason = b.current.Load().homes[l.Queue], *l.Message, Dropped, "its dead letter was dropped"
	if err := b.recordFates(ctx, &convert.Source{Endpoint: convert.Endpoint{System: l.System}, Target: t.Target}, t); err != nil {
		b.env.Log.Warn("a dead letter's fate is missing from the journal", "id", l.ID, "error", err)
	}
}

func (b *Bridge) recordFates(ctx context.Context, source *convert.Source, transfers ...*convert.Transfer) error {
	return journal.NewWriter(b.env.Journal, source, b.current.Load().config.ConfirmTimeout).RecordFates(ctx, transfers)
}

func (b *Bridge) scanDead(ctx context.Context, visit deadletter.Visitor) error {
	var failures []error
	for _, s := range b.current.Load().sortedSystems() {
		stopped, err := s.deadLetters.Scan(ctx, visit)
		if err != nil {
			failures = append(failures, fmt.Errorf("dead letters on %s: %w", s.Name, err))
		}
		if stopped {
			break
		}
	}
	return errors.Join(failures...)
}

// Replay converts the chosen dead letters by the current catalog and rules, sends them straight to their
// destinations, and removes each once it is confirmed. An expired letter is sent with no expiry. It calls done for
// each letter. One with an error stays parked, unless the error wraps message.ErrDiscarded or ErrMayHaveArrived.
func (b *Bridge) Replay(ctx context.Context, choose func(DeadLetter) bool, done func(DeadLetter, error)) error {
	r := b.newReplay(ctx, choose, done)
	defer r.close()
	return b.scanDead(ctx, r.visit)
}

// ReplayOn is Replay for one system.
func (b *Bridge) ReplayOn(ctx context.Context, name string, choose func(DeadLetter) bool, done func(DeadLetter, error)) error {
	r := b.newReplay(ctx, choose, done)
	defer r.close()
	return b.scanDeadOn(ctx, name, r.visit)
}

// sourceOf returns the source and target that the current configuration gives a dead letter.
func (t *topology) sourceOf(l *deadletter.Letter) (*convert.Source, error) {
	if source := t.findSource(l.Via, l.Queue, l.System, l.To); source != nil {
		return source, nil
	}
	from := t.systems[l.System]
	if from == nil {
		return nil, fmt.Errorf("system %q is no longer configured", l.System)
	}
	source := &convert.Source{Endpoint: convert.Endpoint{System: from.Name, Kind: from.Kind}, Role: l.Via, Name: l.Queue}
	source.Origins, _ = from.Settings.(connectors.OriginReader)
	switch q := t.config.Catalog.Queue(l.Queue); {
	case l.Via == RoleConnectorQueue, l.Via == RoleReplies:
	case l.Via == convert.RoleReport:
		address, err := from.ReplyAddress(l.To)
		if err != nil {
			return nil, err
		}
		source.Target = from.Target(RoleReplies, l.Queue, address)
	case q != nil && q.On(from.Name):
		source.Role, source.Target = RoleStandIn, t.homes[q.Name]
	default:
		return nil, fmt.Errorf("the catalog no longer carries %q from %s", l.Queue, from.Name)
	}
	return source, nil
}

// findSource returns the source of a queue's or topic's pipe, or nil. An empty destination matches any.
func (t *topology) findSource(role Role, name, from, to string) *convert.Source {
	for _, p := range t.pipes {
		if p.Target != nil && p.Role == role && p.Name == name && p.System == from && (to == "" || p.To() == to) {
			return &p.Source
		}
	}
	return nil
}
