package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// DeadAction is what to do with a dead letter. The values combine.
type DeadAction uint8

// The actions.
const (
	DeadKeep DeadAction = 0
	DeadDrop DeadAction = 1 // remove it
	DeadStop DeadAction = 2 // look at no more
)

// DeadLetters visits this bridge's dead letters on every system, oldest first, and
// uses up no delivery limit. A system that fails keeps it from none of the others.
func (b *Bridge) DeadLetters(ctx context.Context, visit func(DeadLetter) DeadAction) error {
	return b.scanDead(ctx, func(_ *system, l *letter, _ *connectors.Delivery) DeadAction { return visit(l.DeadLetter) })
}

// DeadLettersOn is DeadLetters for one system.
func (b *Bridge) DeadLettersOn(ctx context.Context, name string, visit func(DeadLetter) DeadAction) error {
	w := b.world.Load()
	if w.systems[name] == nil {
		return fmt.Errorf("there is no system %q", name)
	}
	_, err := w.systems[name].scanDead(ctx, w.config.Name, func(_ *system, l *letter, _ *connectors.Delivery) DeadAction {
		return visit(l.DeadLetter)
	})
	if errors.Is(err, connectors.ErrNoQueue) {
		return nil
	}
	return err
}

// Replay converts the chosen dead letters by today's catalog and rules, sends them
// straight to their destinations, and removes each once that has confirmed it. One
// whose time has run out goes with no time limit. It tells done of each; one with an
// error stays parked.
func (b *Bridge) Replay(ctx context.Context, choose func(DeadLetter) bool, done func(DeadLetter, error)) error {
	post := courier{ctx: ctx, options: connectors.SinkOptions{Pipe: "00000000", Window: 1}}
	defer post.close(context.WithoutCancel(ctx))
	return b.scanDead(ctx, func(from *system, l *letter, d *connectors.Delivery) DeadAction {
		if !choose(l.DeadLetter) {
			return DeadKeep
		}
		err := b.replay(ctx, &post, from, l, d)
		if done(l.DeadLetter, err); err != nil {
			return DeadKeep
		}
		return DeadDrop
	})
}

func (b *Bridge) replay(ctx context.Context, post *courier, from *system, l *letter, parked *connectors.Delivery) error {
	m, now := *l.Message, time.Now()
	if m.ExpiresAt.Before(now) {
		m.ExpiresAt = time.Time{}
	}
	way, err := b.world.Load().planFor(from, l)
	if err != nil {
		return err
	}
	e := &errand{size: int64(m.Size()), takenAt: now, in: connectors.Delivery{
		Message: &m, Fault: parked.Fault, Answer: parked.Answer, Route: l.route, Token: l.token, AddressedTo: l.addressedTo,
	}}
	if err := b.newConverter(way, "").convert(ctx, []*errand{e}); err != nil {
		return err
	}
	if err := post.deliver([]*errand{e}); err != nil {
		return err
	}
	if e.fate != Delivered && e.fate != Duplicate {
		return errors.New(e.reason)
	}
	if b.services.Journal != nil && e.target.policy.Journal {
		e.takeDigest()
		e.reason = "replayed"
		writer := journalWriter{journal: b.services.Journal, plan: way}
		if err := writer.write(ctx, e.target, []*errand{e}); err != nil {
			b.log.Warn("a replay is missing from the journal", "id", l.ID, "error", err)
		}
	}
	return nil
}

// planFor returns the plan by which a dead letter would travel today.
func (w *world) planFor(from *system, l *letter) (*plan, error) {
	way := &plan{role: l.via, name: l.Queue, from: from, policy: &plainPolicy}
	for _, p := range w.pipes {
		if p.target != nil && p.role == l.via && p.name == l.Queue && p.from == from && (l.to == "" || p.to() == l.to) {
			return &p.plan, nil
		}
	}
	switch l.via {
	case RoleInlet, RoleReplies:
		return way, nil
	case viaReport:
		address, err := from.replyAddress(l.to)
		if err != nil {
			return nil, err
		}
		way.target = newTarget(RoleReplies, l.Queue, from, address, &plainPolicy)
		return way, nil
	default:
		if q := w.config.Catalog.Queue(l.Queue); q != nil && q.On(from.name) {
			way.role, way.target = RoleStandIn, w.homes[q.Name]
			return way, nil
		}
		return nil, fmt.Errorf("the catalog no longer carries %q from %s", l.Queue, from.name)
	}
}

type letterVisitor func(from *system, l *letter, parked *connectors.Delivery) DeadAction

func (b *Bridge) scanDead(ctx context.Context, visit letterVisitor) error {
	w := b.world.Load()
	var failures []error
	for _, s := range w.sortedSystems() {
		stopped, err := s.scanDead(ctx, w.config.Name, visit)
		if err != nil && !errors.Is(err, connectors.ErrNoQueue) {
			failures = append(failures, fmt.Errorf("dead letters on %s: %w", s.name, err))
		}
		if stopped {
			break
		}
	}
	return errors.Join(failures...)
}

func (s *system) scanDead(ctx context.Context, bridge string, visit letterVisitor) (stopped bool, err error) {
	if _, ok := s.System.(connectors.Scanner); !ok {
		return false, nil // it is only sent to, so nothing is parked there
	}
	select {
	case s.scanning <- struct{}{}:
		defer func() { <-s.scanning }()
	case <-ctx.Done():
		return true, ctx.Err()
	}
	scan := func(each func(*letter, *connectors.Delivery) DeadAction) error {
		return connectors.Scan(ctx, s.System, s.dead.address, func(d connectors.Delivery) (verdict connectors.Verdict, _ error) {
			if l := unseal(s.name, &d); l != nil && l.bridge == bridge {
				action := each(l, &d)
				if action&DeadDrop != 0 {
					verdict |= connectors.Remove
				}
				if action&DeadStop != 0 {
					verdict |= connectors.Stop
				}
			}
			return verdict, nil
		})

	}

	secondHalves, spent := map[string][]byte{}, map[string]bool{}
	err = scan(func(l *letter, d *connectors.Delivery) DeadAction {
		switch rest, paired := secondHalves[l.ID]; {
		case l.half == secondHalf:
			secondHalves[l.ID] = l.Message.Body
			return DeadKeep
		case l.half == firstHalf && !paired:
			d.Fault = errors.New("the second half of the body is no longer in the dead-letter queue")
		case l.half == firstHalf:
			l.Message.Body = slices.Concat(l.Message.Body, rest)
			delete(secondHalves, l.ID)
		}
		action := visit(s, l, d)
		if stopped = action&DeadStop != 0; l.half == firstHalf && action&DeadDrop != 0 {
			spent[l.ID] = true
		}
		return action
	})
	if err != nil || len(spent) == 0 {
		return stopped, err
	}
	return stopped, scan(func(l *letter, _ *connectors.Delivery) DeadAction {
		if spent[l.ID] && l.half == secondHalf {
			return DeadDrop
		}
		return DeadKeep
	})
}
