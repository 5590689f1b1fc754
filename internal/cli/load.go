package cli

import (
	"context"
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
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

// newEnv returns an Env that has no Bridge yet.
func (a *app) newEnv(file *config.File, st *state.State) ops.Env {
	notef := func(format string, args ...any) { a.notef("qbridge: "+format, args...) }
	return ops.Env{File: file, State: st, Running: admin.NewClient(file), Log: a.log, Notef: notef}
}

// invocation is one run of a command, with its configuration loaded.
type invocation struct {
	*cobra.Command
	ops.Env
	args []string
}

// withFile returns a RunE that loads the configuration. The Env has no State and no Bridge.
func (a *app) withFile(run func(invocation) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		file, err := a.load()
		if err != nil {
			return err
		}
		return run(invocation{cmd, a.newEnv(file, nil), args})
	}
}

// withEnv is withFile that also opens the State and the Bridge, for as long as run takes.
func (a *app) withEnv(run func(invocation) error) func(*cobra.Command, []string) error {
	return a.withFile(func(in invocation) error {
		engine, err := daemon.Open(in.File, a.log)
		if err != nil {
			return err
		}
		defer engine.Close()
		in.State, in.Bridge = engine.State, engine.Bridge
		return run(in)
	})
}

// withState is withEnv for an operation that needs no Bridge, or opens its own. One for a large catalog takes much memory.
func (a *app) withState(run func(invocation) error) func(*cobra.Command, []string) error {
	return a.withFile(func(in invocation) (err error) {
		if in.State, err = daemon.OpenState(in.File, a.log); err != nil {
			return err
		}
		defer in.State.Close()
		return run(in)
	})
}

// clientForBrokenConfig returns a client of the running bridge where the configuration failed to load, or else that failure.
func (a *app) clientForBrokenConfig(ctx context.Context, failure error) (*admin.Client, error) {
	contact := config.ReadContact(a.configPath)
	if contact == nil {
		return nil, failure
	}
	client := admin.NewClient(contact)
	if _, err := client.Pipes(ctx); err != nil {
		return nil, failure
	}
	return client, nil
}
