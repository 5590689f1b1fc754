// Package deadletters lists, replays and drops a selection of dead letters, alike for the commands and the admin API.
package deadletters

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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

	// System narrows the choice to those that are parked there, so that no other system is asked.
	System string `json:"system,omitempty"`

	// Expired lets Replay send those whose time has run out.
	Expired bool `json:"expired,omitempty"`

	// OnLetter, if set, is called for each letter that is looked at, chosen or not.
	OnLetter func() `json:"-"`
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
	InDoubt   Fate = "in-doubt"  // removed in a replay, since it may have arrived and must not be repeated
	Skipped   Fate = "skipped"   // it has expired
	Failed    Fate = "failed"    // it may still be parked
)

// Result is the fate of one dead letter.
type Result struct {
	bridge.DeadLetter
	Fate  Fate   `json:"result"`
	Error string `json:"error,omitempty"`
}

// scan applies a selection to one system's dead letters, and gives up if that falls silent.
type scan struct {
	*ops.Watchdog
	system string
	queue  string
	found  map[string]bool // by the selection's ids, over all systems

	onLetter func()
	unfound  int // of found

	chose   bool // some letter here
	stopped bool // so that no other system is read
}

func (c *scan) choose(letter bridge.DeadLetter) bool {
	c.Reset()
	if c.onLetter != nil {
		c.onLetter()
	}
	found, named := c.found[letter.ID]
	if c.queue != "" && letter.Queue != c.queue || !named && len(c.found) > 0 {
		return false
	}
	c.chose = true
	if named && !found {
		c.found[letter.ID] = true
		c.unfound--
	}
	return true
}

// next ends the scan at the last of the letters that were named.
func (c *scan) next() bridge.DeadAction {
	if len(c.found) > 0 && c.unfound == 0 {
		return bridge.DeadStop
	}
	return bridge.DeadKeep
}

// eachSystem returns the ids that it did not find, and an error for the systems that it could not read.
// Once all the ids are found, the systems that had none of them do not matter.
func (s Selection) eachSystem(ctx context.Context, b *bridge.Bridge, work func(*scan) error) (missing []string, err error) {
	found := map[string]bool{}
	for _, id := range s.IDs {
		found[id] = false
	}
	missing = slices.Sorted(maps.Keys(found))
	var failures, ofChosen []error
	for _, place := range b.Places() {
		if place.Role != bridge.RoleDead || s.System != "" && place.System != s.System {
			continue
		}
		c := &scan{Watchdog: ops.NewWatchdog(ctx), system: place.System, queue: s.Queue, found: found, unfound: len(missing), onLetter: s.OnLetter}
		if err := c.Explain(work(c)); err != nil {
			err = fmt.Errorf("dead letters on %s: %w", c.system, err)
			failures = append(failures, err)
			if c.chose {
				ofChosen = append(ofChosen, err)
			}
		}
		c.Stop()
		missing = slices.DeleteFunc(missing, func(id string) bool { return found[id] })
		if len(s.IDs) > 0 && len(missing) == 0 {
			return nil, errors.Join(ofChosen...)
		}
		if c.stopped {
			break
		}
	}
	return missing, errors.Join(failures...)
}

// Visit shows the chosen dead letters to visit until it returns false. Like Replay and Drop, it returns the ids that it
// did not find, and an error for the systems that it could not read.
func Visit(ctx context.Context, b *bridge.Bridge, s Selection, visit func(bridge.DeadLetter) bool) (missing []string, err error) {
	shown := map[string]bool{} // a letter may be stored twice, and two systems may share a dead-letter queue
	return s.eachSystem(ctx, b, func(c *scan) error {
		return b.DeadLettersOn(c.Context, c.system, func(letter bridge.DeadLetter) bridge.DeadAction {
			if !c.choose(letter) || shown[letter.ID] {
				return bridge.DeadKeep
			}
			shown[letter.ID] = true
			c.Pause()
			defer c.Reset()
			c.stopped = !visit(letter)
			if c.stopped {
				return bridge.DeadStop
			}
			return c.next()
		})
	})
}

// Replay sends the chosen dead letters on, and tells done of each.
func Replay(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	return s.eachSystem(ctx, b, func(c *scan) error {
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
		return b.ReplayOn(c.Context, c.system, choose, func(letter bridge.DeadLetter, err error) {
			switch {
			case errors.Is(err, message.ErrDiscarded):
				report(Result{DeadLetter: letter, Fate: Discarded})
			case errors.Is(err, bridge.ErrMayHaveArrived):
				report(Result{letter, InDoubt, err.Error()})
			case err != nil:
				report(Result{letter, Failed, err.Error()})
			default:
				report(Result{DeadLetter: letter, Fate: Replayed})
			}
		})
	})
}

// Drop removes the chosen dead letters for good, and tells done of each once its system has confirmed the removals.
// It reads on after the last that was named, since a letter may be stored twice.
func Drop(ctx context.Context, b *bridge.Bridge, s Selection, done func(Result)) (missing []string, err error) {
	return s.eachSystem(ctx, b, func(c *scan) error {
		var chosen []bridge.DeadLetter
		seen := map[string]bool{}
		err := b.DeadLettersOn(c.Context, c.system, func(letter bridge.DeadLetter) bridge.DeadAction {
			if !c.choose(letter) {
				return bridge.DeadKeep
			}
			if !seen[letter.ID] {
				letter.Message, seen[letter.ID] = nil, true
				chosen = append(chosen, letter)
			}
			return bridge.DeadDrop
		})
		c.Pause()
		for _, letter := range chosen {
			if err != nil {
				done(Result{letter, Failed, "its removal was not confirmed"})
			} else {
				done(Result{DeadLetter: letter, Fate: Dropped})
			}
		}
		return err
	})
}

// Count adds up the dead-letter queues that soon tell their depth. Those may hold parts of letters, and other bridges' letters.
func Count(ctx context.Context, b *bridge.Bridge) (total int64) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, place := range b.Places() {
		if place.Role != bridge.RoleDead {
			continue
		}
		if info, err := connectors.Count(ctx, b.System(place.System), place.Address); err == nil {
			total += max(info.Ready, 0)
		}
	}
	return total
}

// CheckQueue fails for a name that no dead letter has or can have. A retired queue may have left some.
func CheckQueue(ctx context.Context, env ops.Env, name string) error {
	_, unknown := ops.FindQueue(env.File, name)
	if unknown == nil || env.File.Catalog.Topic(name) != nil || slices.ContainsFunc(env.Bridge.Status(), func(p bridge.PipeStatus) bool { return p.Queue == name }) {
		return nil
	}
	found := false
	_, err := Visit(ctx, env.Bridge, Selection{Queue: name}, func(bridge.DeadLetter) bool {
		found = true
		return false
	})
	switch {
	case found:
		return nil
	case err != nil: // so it is not known to be a mistake
		return fmt.Errorf("%s\nA removed queue may have left dead letters, and not all can be read: %w", unknown.Error(), err)
	default:
		return unknown
	}
}

// Action is Replay or Drop.
type Action func(context.Context, *bridge.Bridge, Selection, func(Result)) (missing []string, err error)
