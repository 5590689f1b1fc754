// Package deadletters lists, replays and drops a selection of dead letters, alike for the commands and the admin API.
package deadletters

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/bridge"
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
	Replayed Fate = "replayed"
	Dropped  Fate = "dropped"
	Skipped  Fate = "skipped" // it has expired
	Failed   Fate = "failed"  // it stays parked
)

// Result is the fate of one dead letter.
type Result struct {
	bridge.DeadLetter
	Fate  Fate   `json:"result"`
	Error string `json:"error,omitempty"`
}

// chooser applies a selection, and remembers which of its ids have turned up.
type chooser struct {
	queue string
	found map[string]bool
}

func (s Selection) chooser() chooser {
	c := chooser{s.Queue, map[string]bool{}}
	for _, id := range s.IDs {
		c.found[id] = false
	}
	return c
}

func (c chooser) choose(letter bridge.DeadLetter) bool {
	if c.queue != "" && letter.Queue != c.queue {
		return false
	}
	if _, named := c.found[letter.ID]; named {
		c.found[letter.ID] = true
		return true
	}
	return len(c.found) == 0
}

func (c chooser) missing() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.found)), func(id string) bool { return c.found[id] })
}

// Visit shows the chosen dead letters to visit until it returns false. Like Replay and Drop, it returns the ids that it
// did not find, and an error for the systems that it could not read.
func Visit(ctx context.Context, b *bridge.Bridge, s Selection, visit func(bridge.DeadLetter) bool) (missing []string, err error) {
	c := s.chooser()
	err = b.DeadLetters(ctx, func(letter bridge.DeadLetter) bridge.DeadAction {
		if c.choose(letter) && !visit(letter) {
			return bridge.DeadStop
		}
		return bridge.DeadKeep
	})
	return c.missing(), err
}

// Replay sends the chosen dead letters on, and tells done of each.
func Replay(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	c := s.chooser()
	choose := func(letter bridge.DeadLetter) bool {
		chosen := c.choose(letter)
		if chosen && letter.Expired && !s.Expired {
			done(Result{DeadLetter: letter, Fate: Skipped})
			return false
		}
		return chosen
	}
	err = b.Replay(ctx, choose, func(letter bridge.DeadLetter, err error) {
		if err != nil {
			done(Result{letter, Failed, err.Error()})
		} else {
			done(Result{DeadLetter: letter, Fate: Replayed})
		}
	})
	return c.missing(), err
}

// Drop removes the chosen dead letters for good, and tells done of each.
func Drop(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	c := s.chooser()
	err = b.DeadLetters(ctx, func(letter bridge.DeadLetter) bridge.DeadAction {
		if !c.choose(letter) {
			return bridge.DeadKeep
		}
		done(Result{DeadLetter: letter, Fate: Dropped})
		return bridge.DeadDrop
	})
	return c.missing(), err
}

// Action is Replay or Drop.
type Action func(context.Context, *bridge.Bridge, Selection, func(Result)) (missing []string, err error)
