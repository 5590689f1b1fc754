package cli

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// brokerTimeout bounds one exchange with a broker, for commands that have no --timeout.
const brokerTimeout = 30 * time.Second

// load reads the configuration. Its errors make the command exit 2.
func (a *app) load() (*config.File, error) {
	file, err := config.Load(a.configPath, a.Kinds)
	switch {
	case err == nil:
		return file, nil
	case errors.Is(err, fs.ErrNotExist):
		return nil, usageErrorf("%s does not exist: name a configuration with -c, or write one with 'qbridge init'", a.configPath)
	default:
		return nil, usageErrorf("%w", err)
	}
}

// findQueue returns the queue that the user named, or a usage error with the nearest name.
func findQueue(file *config.File, name string) (*foreignq.Queue, error) {
	if queue := file.Catalog.Queue(name); queue != nil {
		return queue, nil
	}
	if file.Catalog.Topic(name) != nil {
		return nil, usageErrorf("%q is a topic, and this command needs a queue", name)
	}
	var names []string
	for _, queue := range file.Catalog.Queues() {
		names = append(names, queue.Name)
	}
	return nil, usageErrorf("%s has no queue %q%s", file.Path, name, config.Hint(name, names))
}

// findSystem is findQueue for a system.
func findSystem(file *config.File, name string) (config.System, error) {
	system, ok := file.Systems[name]
	if !ok {
		return system, usageErrorf("%s has no system %q%s", file.Path, name, config.Hint(name, file.SystemNames()))
	}
	return system, nil
}

// systems opens a configuration's systems for a command, each at most once. It is safe for concurrent use.
//
// They have no Store and no Spool, because a running bridge may hold the state directory.
type systems struct {
	app  *app
	file *config.File

	mu     sync.Mutex
	opened map[string]connectors.System
}

func (a *app) systems(file *config.File) *systems {
	return &systems{app: a, file: file, opened: map[string]connectors.System{}}
}

// open returns a system that the file defines. It connects when first used.
func (s *systems) open(name string) connectors.System {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened[name] == nil {
		s.opened[name] = s.file.Systems[name].Settings.Open(connectors.Env{
			Bridge: s.file.Name, Instance: s.file.Instance, System: name, Log: s.app.log.With("system", name),
		})
	}
	return s.opened[name]
}

func (s *systems) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, system := range s.opened {
		if err := closeSoon(system); err != nil {
			s.app.log.Debug("a system did not close cleanly", "system", name, "error", err)
		}
	}
	clear(s.opened)
}

// closeSoon closes a System, Source or Sink, even after the command was interrupted.
func closeSoon(c interface{ Close(context.Context) error }) error {
	ctx, cancel := context.WithTimeout(context.Background(), brokerTimeout)
	defer cancel()
	return c.Close(ctx)
}
