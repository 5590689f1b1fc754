package daemon

import (
	"fmt"
	"log/slog"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon/tracing"
	"github.com/qbridge/qbridge/internal/spill"
	"github.com/qbridge/qbridge/internal/state"
)

// Engine is a configuration's bridge and state. Commands use one without starting it, even beside a running daemon.
type Engine struct {
	*bridge.Bridge
	State *state.State

	spans *tracing.Exporter
}

// OpenState touches no system and writes no file.
func OpenState(file *config.File, log *slog.Logger) (*state.State, error) {
	options := state.Options{
		Bridge: file.Name, Instance: file.Instance, Dir: file.State.Dir, Log: log,
		JournalMaxAge: file.State.JournalMaxAge, JournalMaxBytes: file.State.JournalMaxBytes,
	}
	if name := file.State.System; name != "" {
		shared, ok := file.Systems[name].Settings.(nats.JetStreamSettings)
		if !ok {
			return nil, fmt.Errorf("state.system: %s cannot hold the state, because its connector's settings are not nats.JetStreamSettings", name)
		}
		options.Shared, options.SharedName = shared, name
	}
	spill.SetFallback(file.State.Dir)
	return state.New(options), nil
}

// Open touches no system and writes no file.
func Open(file *config.File, log *slog.Logger) (*Engine, error) {
	st, err := OpenState(file, log)
	if err != nil {
		return nil, err
	}
	spans, err := tracing.Open(file.Name, file.Instance, log)
	if err != nil {
		log.Warn("no spans are exported", "error", err)
	}
	services := st.Services()
	services.Tracing = spans.Provider()
	b, err := bridge.New(file.BridgeConfig(), services)
	if err != nil {
		spans.Close()
		st.Close()
		return nil, err
	}
	return &Engine{b, st, spans}, nil
}

// Close stops the bridge, and then the state.
func (e *Engine) Close() {
	e.Stop()
	e.State.Close()
	e.spans.Close()
}
