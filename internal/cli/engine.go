package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
)

// openEngine returns the configuration's bridge, not started, through which a command reaches the systems and the
// state. It touches them only when asked to.
func (a *app) openEngine(file *config.File) (*daemon.Engine, error) {
	return daemon.Open(file, a.log)
}

// invocation is one run of a command, with its configuration loaded and its engine open.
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
		engine, err := a.openEngine(file)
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
	if _, err := client.Status(ctx, admin.Queues{}); err != nil {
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
