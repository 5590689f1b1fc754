package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// invocation is one run of a command, with its configuration loaded. Its engine is not started, and touches a system only when asked to.
type invocation struct {
	*cobra.Command
	args   []string
	file   *config.File
	engine *daemon.Engine
}

// withEngine returns a RunE that loads the configuration and opens its engine, for as long as run takes.
func (a *app) withEngine(run func(invocation) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		file, err := a.load()
		if err != nil {
			return err
		}
		engine, err := daemon.Open(file, a.log)
		if err != nil {
			return err
		}
		defer engine.Close()
		return run(invocation{cmd, args, file, engine})
	}
}

// clientForBrokenConfig returns a client of the running bridge where the configuration failed to load, or else that failure.
func (a *app) clientForBrokenConfig(ctx context.Context, failure error) (*admin.Client, error) {
	contact := config.ReadContact(a.configPath)
	if contact == nil {
		return nil, failure
	}
	client := admin.NewClient(contact)
	if _, err := client.Status(ctx, ops.Queues{}); err != nil {
		return nil, failure
	}
	return client, nil
}

// reloadBridge has the running bridge, if there is one, put the file on disk in force.
func (a *app) reloadBridge(ctx context.Context, file *config.File) (running bool, err error) {
	err = admin.NewClient(file).Reload(ctx)
	if errors.Is(err, ops.ErrNoBridge) {
		return false, nil
	}
	return true, err
}

// runningPipes asks all instances if they share their state, or else the one on this machine.
func runningPipes(file *config.File, engine *daemon.Engine) migrate.Pipes {
	return func(ctx context.Context) ([]bridge.PipeStatus, bool) {
		if pipes, answered := engine.State.PeerPipes(ctx); answered {
			return pipes, true
		}
		status, err := admin.NewClient(file).Status(ctx, ops.Queues{})
		if err != nil {
			return nil, false
		}
		return status.Pipes, true
	}
}

func migrationEnv(file *config.File, engine *daemon.Engine) migrate.Env {
	return migrate.Env{Bridge: engine.Bridge, State: engine.State, Pipes: runningPipes(file, engine)}
}
