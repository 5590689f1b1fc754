package ops

import (
	"context"
	"errors"
	"log/slog"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/state"
)

// Env is what an operation works with, in a command or in the running bridge.
type Env struct {
	File    *config.File
	Bridge  *bridge.Bridge // of File. It lends its systems, and need not be started. Nil will do for With, SetPaused and AddQueue
	State   *state.State
	Running Running
	Log     *slog.Logger

	// Notef tells the operator what is no part of a result, and stops nothing.
	Notef func(format string, args ...any)
}

// Running is the bridge that runs the configuration on this machine.
type Running interface {
	Pipes(ctx context.Context) ([]bridge.PipeStatus, error)

	// Reload returns once the files on disk are in force.
	Reload(ctx context.Context) error

	// SetPaused returns the chosen names once their pipes have paused or resumed, for this run and later ones.
	SetPaused(ctx context.Context, chosen Queues, paused bool) ([]string, error)
}

// ErrNoBridge is the error of a Running that does not run, or cannot be asked.
var ErrNoBridge = errors.New("no bridge answers")

// With returns the Env of a file that keeps its state in the same place. Its Bridge is not started, and has
// connections of its own. The caller stops it.
func (e Env) With(file *config.File) (Env, error) {
	b, err := bridge.New(file.BridgeConfig(), e.State.Services())
	e.File, e.Bridge = file, b
	return e, err
}

// Pipes returns those that run now: on all instances if they share their state, or else on this machine.
// It reports false if no bridge answers.
func (e Env) Pipes(ctx context.Context) ([]bridge.PipeStatus, bool) {
	if pipes, answered := e.State.PeerPipes(ctx); answered {
		return pipes, true
	}
	pipes, err := e.Running.Pipes(ctx)
	return pipes, err == nil
}

// SetPaused asks the running bridge, or else writes to the state, where any bridge will find it. It returns the chosen names.
func (e Env) SetPaused(ctx context.Context, chosen Queues, paused bool) ([]string, error) {
	names, noBridge := e.Running.SetPaused(ctx, chosen, paused)
	if !errors.Is(noBridge, ErrNoBridge) {
		return names, noBridge
	}
	names, err := chosen.Resolve(e.File.Catalog)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout+e.File.DrainTimeout)
	defer cancel()
	if _, err := e.State.SetPaused(ctx, chosen.ToPause(names), paused); err != nil {
		return nil, err
	}
	if err := e.State.AwaitPaused(ctx, chosen.ToPause(names), paused); err != nil {
		return nil, err
	}
	e.Notef("recorded in the state; %v", noBridge)
	if e.File.HTTP.Listen == "" && e.File.State.System == "" {
		e.Notef("if a bridge runs, it follows within a second and then drains its pipes; its log says when that is done")
	}
	return names, nil
}
