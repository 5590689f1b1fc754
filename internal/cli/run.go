package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/daemon"
)

func (a *app) runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run the bridge",
		Long: `Run the bridge until SIGTERM or Ctrl-C, then finish what is in flight and exit 0.
A system that is down is no error: its pipes wait for it.

SIGHUP, or a change to the configuration's files, restarts only the pipes that changed.
A bad file is reported, and the old one stays in force.`,
		Example: `  qbridge run
  qbridge run -c /etc/qbridge/qbridge.yaml --log-format json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			signal.Ignore(syscall.SIGPIPE) // the bridge outlives a log collector
			daemon.TuneCollector()

			d, err := daemon.Start(ctx, daemon.Options{Path: a.configPath, Kinds: a.Kinds, Log: a.log})
			if bad, ok := errors.AsType[*daemon.LoadError](err); ok {
				return a.badConfiguration(bad.Cause)
			}
			if errors.Is(err, context.Canceled) { // told to stop while starting
				return nil
			}
			if err != nil {
				return err
			}
			file := d.File()
			a.log.Info("bridge started", "version", version(), "name", file.Name, "instance", file.Instance,
				"queues", len(file.Catalog.Queues()), "topics", len(file.Catalog.Topics()), "http", cmp.Or(d.HTTPAddr(), "off"))
			for {
				select {
				case <-hangups:
					go func() { _ = d.Reload(ctx) }() // it logs the outcome
				case <-ctx.Done():
					a.log.Info("bridge stopping", "drain_timeout", d.File().DrainTimeout.String())
					d.Stop()
					a.log.Info("bridge stopped")
					return nil
				}
			}
		},
	}
}
