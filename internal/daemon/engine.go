package daemon

import (
	"log/slog"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/state"
)

// Engine is a configuration's bridge and state. Commands use one without starting it, even beside a running daemon.
type Engine struct {
	*bridge.Bridge
	State *state.State
}

// Open touches no system and no file.
func Open(file *config.File, kinds []connectors.Kind, log *slog.Logger) (*Engine, error) {
	options := state.Options{
		Bridge: file.Name, Instance: file.Instance, Dir: file.State.Dir, Log: log,
		Shared: file.Systems[file.State.System].Settings, SharedName: file.State.System,
		JournalMaxAge: file.State.JournalMaxAge, JournalMaxBytes: file.State.JournalMaxBytes,
	}
	for _, kind := range kinds {
		if kind.Name == "nats" {
			options.NATS = kind
		}
	}
	st, err := state.New(options)
	if err != nil {
		return nil, err
	}
	b, err := bridge.New(bridgeConfig(file), st.Services())
	if err != nil {
		st.Close()
		return nil, err
	}
	return &Engine{b, st}, nil
}

// Close stops the bridge, and then the state.
func (e *Engine) Close() {
	e.Stop()
	e.State.Close()
}

func bridgeConfig(file *config.File) bridge.Config {
	systems := map[string]bridge.System{}
	for name, system := range file.Systems {
		systems[name] = bridge.System{Kind: system.Kind, Settings: system.Settings, Revision: system.Revision}
	}
	return bridge.Config{
		Name: file.Name, Instance: file.Instance, Systems: systems, Catalog: file.Catalog,
		DrainTimeout: file.DrainTimeout, ConfirmTimeout: file.ConfirmTimeout, MaxInFlight: file.MaxInFlight,
	}
}
