package daemon

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/internal/config"
)

// unlessRenamed calls apply, unless the file renames a system. A topic's subscriptions and a stream's offsets
// are kept under their system's name, so under another their backlog would be skipped.
func (d *Daemon) unlessRenamed(ctx context.Context, file *config.File, apply func() error) error {
	now, patience := positionedSystems(file), stateTimeout
	if len(now) == 0 { // there is only a record to clear
		patience = pollInterval
	}
	reading, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	before, err := d.engine.State.PositionedSystems(reading)
	if problems := renames(file, before, now); len(problems) > 0 {
		return problems
	}
	if err := apply(); err != nil {
		return err
	}
	if err == nil && !maps.Equal(before, now) {
		writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), stateTimeout)
		defer cancel()
		err = d.engine.State.SetPositionedSystems(writing, now)
	}
	if err != nil && len(now) > 0 {
		d.options.Log.Warn("the state cannot tell whether a system has been renamed", "error", err)
	}
	return nil
}

// positionedSystems returns the kind of each system whose name leads to a backlog.
func positionedSystems(file *config.File) map[string]string {
	kinds := map[string]string{}
	for _, topic := range file.Catalog.Topics() {
		for system := range topic.Addresses {
			kinds[system] = file.Systems[system].Kind
		}
	}
	for _, queue := range file.Catalog.Queues() {
		for _, system := range queue.ForeignIn {
			if queue.Addresses[system].Traits().Bookmarked {
				kinds[system] = file.Systems[system].Kind
			}
		}
	}
	return kinds
}

// renames takes a system that has gone and a new one of its kind for the same.
func renames(file *config.File, before, now map[string]string) (problems config.Problems) {
	names := slices.Sorted(maps.Keys(now))
	for _, old := range slices.Sorted(maps.Keys(before)) {
		i := slices.IndexFunc(names, func(name string) bool { return before[name] == "" && now[name] == before[old] })
		if _, stays := file.Systems[old]; stays || i < 0 {
			continue
		}
		problems = append(problems, config.Problem{Position: file.Systems[names[i]].Position, Message: fmt.Sprintf(
			"%q takes the place of %q, and would skip what waits in that system's streams and subscriptions: keep the name, "+
				"or let those run empty, remove the one in one edit and add the other in the next", names[i], old)})
		names = slices.Delete(names, i, i+1)
	}
	return problems
}
