package cli

import (
	"errors"
	"io/fs"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// load reads the configuration. Its errors make the command exit 2.
func (a *app) load() (*config.File, error) {
	file, err := config.Load(a.configPath, a.Kinds)
	if err != nil {
		return nil, a.badConfiguration(err)
	}
	return file, nil
}

func (a *app) badConfiguration(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return usageErrorf("%s does not exist: name a configuration with -c, or write one with 'qbridge init'", a.configPath)
	}
	return usageErrorf("%w", err)
}

// findQueue returns the queue that the user named, or a usage error with the nearest name.
func findQueue(file *config.File, name string) (*foreignq.Queue, error) {
	if queue := file.Catalog.Queue(name); queue != nil {
		return queue, nil
	}
	if file.Catalog.Topic(name) != nil {
		return nil, usageErrorf("%q is a topic, and this command needs a queue", name)
	}
	return nil, usageErrorf("%s has no queue %q%s", file.Path, name, config.Hint(name, file.Catalog.QueueNames()))
}

// findSystem is findQueue for a system.
func findSystem(file *config.File, name string) (config.System, error) {
	system, ok := file.Systems[name]
	if _, retired := file.Retired[name]; retired && !ok {
		return system, usageErrorf("%s is retired; to use it again, take it off the list under retired in %s", name, file.Path)
	}
	if !ok {
		return system, usageErrorf("%s has no system %q%s", file.Path, name, config.Hint(name, file.SystemNames()))
	}
	return system, nil
}
