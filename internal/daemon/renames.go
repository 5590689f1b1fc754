package daemon

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/state"
)

// unlessRenamed calls apply, unless the file renames a topic or a system. A topic's subscriptions and a stream's
// offsets are kept under those names, so under others their backlog would be skipped.
func (d *Daemon) unlessRenamed(ctx context.Context, file *config.File, apply func() error) error {
	now, patience := namesWithBacklog(file), stateTimeout
	if len(now.Systems) == 0 { // there is only a record to clear
		patience = pollInterval
	}
	reading, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	before, err := d.engine.State.Names(reading)
	if problems := renames(file, before, now); len(problems) > 0 {
		return problems
	}
	if err := apply(); err != nil {
		return err
	}
	if err == nil && (!maps.Equal(before.Systems, now.Systems) || !maps.Equal(before.Topics, now.Topics)) {
		writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), stateTimeout)
		defer cancel()
		err = d.engine.State.SetNames(writing, now)
	}
	if err != nil && len(now.Systems) > 0 {
		d.options.Log.Warn("the state cannot tell whether a topic or a system has been renamed", "error", err)
	}
	return nil
}

func namesWithBacklog(file *config.File) state.Names {
	names := state.Names{Systems: map[string]string{}, Topics: map[string]string{}}
	for _, topic := range file.Catalog.Topics() {
		for _, system := range slices.Sorted(maps.Keys(topic.Addresses)) {
			names.Systems[system] = file.Systems[system].Kind
			names.Topics[topic.Name] += fmt.Sprintf("%s=%s;", system, topic.Addresses[system].Key())
		}
	}
	for _, queue := range file.Catalog.Queues() {
		for _, system := range queue.ForeignIn {
			if queue.Addresses[system].Traits().Bookmarked {
				names.Systems[system] = file.Systems[system].Kind
			}
		}
	}
	return names
}

func renames(file *config.File, before, now state.Names) (problems config.Problems) {
	const advice = "keep the name, or let those run empty, remove the one in one edit and add the other in the next"
	removed := maps.Clone(before.Systems)
	maps.DeleteFunc(removed, func(name, _ string) bool { _, stays := file.Systems[name]; return stays })
	for old, name := range successors(removed, before.Systems, now.Systems) {
		problems = append(problems, config.Problem{Position: file.Systems[name].Position, Message: fmt.Sprintf(
			"%q takes the place of %q, and would skip what waits in that system's streams and subscriptions: %s", name, old, advice)})
	}
	removed = maps.Clone(before.Topics)
	maps.DeleteFunc(removed, func(name, _ string) bool { return now.Topics[name] != "" })
	for old, name := range successors(removed, before.Topics, now.Topics) {
		problems = append(problems, config.Problem{Position: file.Position(name), Message: fmt.Sprintf(
			"%q takes the place of %q, and would skip what waits in that topic's subscriptions: %s", name, old, advice)})
	}
	return problems
}

// successors pairs each removed name with a new one that has the same value.
func successors(removed, before, now map[string]string) iter.Seq2[string, string] {
	return func(yield func(old, name string) bool) {
		names := slices.Sorted(maps.Keys(now))
		for _, old := range slices.Sorted(maps.Keys(removed)) {
			i := slices.IndexFunc(names, func(name string) bool { return before[name] == "" && now[name] == removed[old] })
			if i < 0 {
				continue
			}
			if !yield(old, names[i]) {
				return
			}
			names = slices.Delete(names, i, i+1)
		}
	}
}
