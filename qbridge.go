// Package qbridge runs the bridge inside another program, from the same
// configuration file as the command, and with that program's own connectors.
package qbridge

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/kinds"
)

// Options add to a configuration what a file cannot hold.
type Options struct {
	// Kinds join the built-in kinds of system, and replace any of the same name.
	Kinds []connectors.Kind
	// Log may be nil, for slog.Default.
	Log *slog.Logger
}

// Instance is what "qbridge run" runs: the pipes, the state, the HTTP server and
// the reloading of changed files. It leaves signals to its program.
type Instance struct{ daemon *daemon.Daemon }

// Start runs the configuration at path, and returns once its listeners are open.
// A system that is down is no error: its pipes wait for it. ctx bounds only the
// start; the instance runs until Stop.
func Start(ctx context.Context, path string, options Options) (*Instance, error) {
	builtIn := slices.DeleteFunc(kinds.All(), func(kind connectors.Kind) bool {
		return slices.ContainsFunc(options.Kinds, func(own connectors.Kind) bool { return own.Name == kind.Name })
	})
	d, err := daemon.Start(ctx, daemon.Options{
		Path: path, Kinds: slices.Concat(builtIn, options.Kinds), Log: cmp.Or(options.Log, slog.Default()),
	})
	if err != nil {
		return nil, err
	}
	return &Instance{d}, nil
}

// Bridge gives the pipes' status, the dead letters and the systems. The instance
// starts, updates and stops it.
func (i *Instance) Bridge() *bridge.Bridge { return i.daemon.Bridge() }

// Stop finishes what is in flight, within drain_timeout, and releases everything.
func (i *Instance) Stop() { i.daemon.Stop() }
