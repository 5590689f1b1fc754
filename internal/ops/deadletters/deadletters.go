// Package deadletters lists, replays and drops a selection of dead letters, alike for the commands and the admin API.
package deadletters

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/message"
)

// Selection chooses dead letters: those with the ids, those of a queue, or all.
type Selection struct {
	IDs   []string `json:"ids,omitempty"`
	Queue string   `json:"queue,omitempty"`
	All   bool     `json:"all,omitempty"`

	// Expired lets Replay send those whose time has run out.
	Expired bool `json:"expired,omitempty"`
}

// Validate refuses a selection that names nothing, so that nobody drops everything by leaving a field out.
func (s Selection) Validate() error {
	switch {
	case len(s.IDs) == 0 && s.Queue == "" && !s.All:
		return errors.New("no dead letters are chosen")
	case len(s.IDs) > 0 && s.All:
		return errors.New("both some dead letters and all are chosen")
	default:
		return nil
	}
}

// Fate is what became of a chosen dead letter.
type Fate string

// The fates.
const (
	Replayed  Fate = "replayed"
	Dropped   Fate = "dropped"
	Discarded Fate = "discarded" // by a rule, in a replay
	Skipped   Fate = "skipped"   // it has expired
	Failed    Fate = "failed"    // it may still be parked
)

// Result is the fate of one dead letter.
type Result struct {
	bridge.DeadLetter
	Fate  Fate   `json:"result"`
	Error string `json:"error,omitempty"`
}

// scan applies a selection to one pass over the dead letters, and gives up on a system that falls silent.
type scan struct {
	*ops.Watchdog
	queue string
	found map[string]bool // by the selection's ids
}

func (s Selection) newScan(ctx context.Context) scan {
	c := scan{ops.NewWatchdog(ctx), s.Queue, map[string]bool{}}
	for _, id := range s.IDs {
		c.found[id] = false
	}
	return c
}

func (c scan) choose(letter bridge.DeadLetter) bool {
	c.Reset()
	if c.queue != "" && letter.Queue != c.queue {
		return false
	}
	if _, named := c.found[letter.ID]; named {
		c.found[letter.ID] = true
		return true
	}
	return len(c.found) == 0
}

func (c scan) missing() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.found)), func(id string) bool { return c.found[id] })
}

// Visit shows the chosen dead letters to visit until it returns false. Like Replay and Drop, it returns the ids that it
// did not find, and an error for the systems that it could not read.
func Visit(ctx context.Context, b *bridge.Bridge, s Selection, visit func(bridge.DeadLetter) bool) (missing []string, err error) {
	c := s.newScan(ctx)
	defer c.Stop()
	shownOn := map[string]string{} // two systems may name one broker, and so share a dead-letter queue
	err = b.DeadLetters(c.Context, func(letter bridge.DeadLetter) bridge.DeadAction {
		chosen := c.choose(letter)
		if system, shown := shownOn[letter.ID]; !chosen || shown && system != letter.System {
			return bridge.DeadKeep
		}
		shownOn[letter.ID] = letter.System
		c.Pause()
		defer c.Reset()
		if !visit(letter) {
			return bridge.DeadStop
		}
		return bridge.DeadKeep
	})
	return c.missing(), c.Explain(err)
}

// Replay sends the chosen dead letters on, and tells done of each.
func Replay(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	c := s.newScan(ctx)
	defer c.Stop()
	report := func(result Result) {
		c.Pause()
		defer c.Reset()
		done(result)
	}
	choose := func(letter bridge.DeadLetter) bool {
		chosen := c.choose(letter)
		if chosen && letter.Expired && !s.Expired {
			report(Result{DeadLetter: letter, Fate: Skipped})
			return false
		}
		return chosen
	}
	err = b.Replay(c.Context, choose, func(letter bridge.DeadLetter, err error) {
		switch {
		case errors.Is(err, message.ErrDiscarded):
			report(Result{DeadLetter: letter, Fate: Discarded})
		case err != nil:
			report(Result{letter, Failed, err.Error()})
		default:
			report(Result{DeadLetter: letter, Fate: Replayed})
		}
	})
	return c.missing(), c.Explain(err)
}

// Drop removes the chosen dead letters for good, and tells done of each once its system has confirmed the removals.
func Drop(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	c := s.newScan(ctx)
	defer c.Stop()
	var failures []error
	for _, place := range b.Places() {
		if place.Role != bridge.RoleDead {
			continue
		}
		if _, ok := b.System(place.System).(connectors.Scanner); ok {
			failures = append(failures, c.dropOn(b, place.System, done))
		}
	}
	return c.missing(), c.Explain(errors.Join(failures...))
}

func (c scan) dropOn(b *bridge.Bridge, system string, done func(Result)) error {
	var chosen []bridge.DeadLetter
	err := b.DeadLettersOn(c.Context, system, func(letter bridge.DeadLetter) bridge.DeadAction {
		if !c.choose(letter) {
			return bridge.DeadKeep
		}
		letter.Message = nil
		chosen = append(chosen, letter)
		return bridge.DeadDrop
	})
	c.Pause()
	defer c.Reset()
	for _, letter := range chosen {
		if err != nil {
			done(Result{letter, Failed, "its removal was not confirmed"})
		} else {
			done(Result{DeadLetter: letter, Fate: Dropped})
		}
	}
	if err != nil {
		return fmt.Errorf("dead letters on %s: %w", system, err)
	}
	return nil
}

// AnyOf reports whether a dead letter of the queue was found.
func AnyOf(ctx context.Context, b *bridge.Bridge, queue string) (found bool) {
	_, _ = Visit(ctx, b, Selection{Queue: queue}, func(bridge.DeadLetter) bool {
		found = true
		return false
	})
	return found
}

// Action is Replay or Drop.
type Action func(context.Context, *bridge.Bridge, Selection, func(Result)) (missing []string, err error)
