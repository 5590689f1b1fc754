package daemon

import (
	"context"
	"fmt"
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
	if err == nil && (!maps.Equal(before.Systems, now.Systems) || !maps.EqualFunc(before.Topics, now.Topics, slices.Equal)) {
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
	names := state.Names{Systems: map[string]string{}, Topics: map[string][]string{}}
	for _, topic := range file.Catalog.Topics() {
		for _, system := range slices.Sorted(maps.Keys(topic.Addresses)) {
			names.Systems[system] = file.Systems[system].Kind
			if len(topic.From) == 0 || slices.Contains(topic.From, system) {
				names.Topics[topic.Name] = append(names.Topics[topic.Name], system+" "+topic.Addresses[system].Key())
			}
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

// renames takes a new system for one of its kind that has gone, and a new topic for one that was read at any of its addresses.
func renames(file *config.File, before, now state.Names) (problems config.Problems) {
	refuse := func(at config.Position, name, old, what string) {
		problems = append(problems, config.Problem{Position: at, Message: fmt.Sprintf(
			"%q takes the place of %q, and would skip what waits in that %s: keep the name, "+
				"or let those run empty, remove the one in one edit and add the other in the next", name, old, what)})
	}
	added := namesOnlyIn(now.Systems, before.Systems)
	for _, old := range namesOnlyIn(before.Systems, file.Systems) {
		if i := slices.IndexFunc(added, func(name string) bool { return now.Systems[name] == before.Systems[old] }); i >= 0 {
			refuse(file.Systems[added[i]].Position, added[i], old, "system's streams and subscriptions")
			added = slices.Delete(added, i, i+1)
		}
	}
	added = namesOnlyIn(now.Topics, before.Topics)
	for _, old := range namesOnlyIn(before.Topics, now.Topics) {
		wasOld := func(address string) bool { return slices.Contains(before.Topics[old], address) }
		if i := slices.IndexFunc(added, func(name string) bool { return slices.ContainsFunc(now.Topics[name], wasOld) }); i >= 0 {
			refuse(file.Position(added[i]), added[i], old, "topic's subscriptions")
		}
	}
	return problems
}

func namesOnlyIn[A, B any](these map[string]A, others map[string]B) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(these)), func(name string) bool {
		_, both := others[name]
		return both
	})
}
