package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops"
)

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Have the running bridge read its configuration again",
		Long: `Check the configuration, and return once the running bridge has put it in force.
It does what SIGHUP does, on any operating system, and fails if the bridge keeps the old one.`,
		Example: "  qbridge reload",
		Args:    cobra.NoArgs,
		RunE: a.withFile(func(in invocation) error {
			switch err := in.Running.Reload(in.Context()); {
			case errors.Is(err, ops.ErrNoBridge) && in.File.HTTP.Listen == "":
				return fmt.Errorf("%w\nA bridge that runs still reloads by itself when its files change", err)
			case err != nil:
				return err
			}
			return a.printResult(map[string]bool{"reloaded": true}, "reloaded %s", in.File.Path)
		}),
	}
}
