package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/daemon/winservice"
	"github.com/qbridge/qbridge/internal/ops"
)

func (a *app) runCommand() *cobra.Command {
	var asService bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the bridge",
		Long: `Run the bridge until SIGTERM or Ctrl-C, then finish what is in flight and exit 0.
A system that is down is no error: its pipes wait for it.

SIGHUP, "qbridge reload" or a change to the configuration's files restarts only the pipes that changed.
A bad file is reported, and the old one stays in force.

On Windows, "qbridge service install" sets this up as a service.`,
		Example: `  qbridge run
  qbridge run -c /etc/qbridge/qbridge.yaml --log-format json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asService || winservice.IsService() {
				return asUsageIfNotWindows(winservice.Run(a.logHandler, a.runAsService))
			}
			return a.run(cmd.Context(), winservice.Session{Started: func() {}})
		},
	}
	cmd.Flags().BoolVar(&asService, winservice.Flag, false, "answer Windows' service manager")
	_ = cmd.Flags().MarkHidden(winservice.Flag)
	return cmd
}

// runAsService logs what a command would print, since a service has no standard error.
func (a *app) runAsService(ctx context.Context, session winservice.Session) int {
	a.log = session.Log
	err := a.run(ctx, session)
	if err == nil {
		return exitSuccess
	}
	a.log.Error("bridge not started", "error", err)
	return exitCode(err)
}

// keepCrashReports gives a place to what Go prints as it crashes, which cannot go to the event log.
func (a *app) keepCrashReports(dir string) {
	file, err := os.OpenFile(filepath.Join(dir, "crash.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		err = errors.Join(debug.SetCrashOutput(file, debug.CrashOptions{}), file.Close())
	}
	if err != nil {
		a.log.Warn("a crash would leave no report", "error", err)
	}
}

func (a *app) run(ctx context.Context, session winservice.Session) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // the bridge outlives a log collector
	daemon.TuneCollector()

	d, err := daemon.Start(ctx, daemon.Options{Path: a.configPath, Kinds: a.Kinds, Log: a.log})
	if errors.Is(err, ops.ErrUsage) {
		return a.badConfiguration(err)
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
	if session.Log != nil {
		a.keepCrashReports(file.State.Dir)
	}
	session.Started()
	for {
		select {
		case <-hangups:
			go func() { _ = d.Reload(ctx) }() // it logs the outcome
		case <-session.Reloads:
			go func() { _ = d.Reload(ctx) }()
		case <-ctx.Done():
			a.log.Info("bridge stopping", "drain_timeout", d.File().DrainTimeout.String())
			d.Stop()
			a.log.Info("bridge stopped")
			return nil
		}
	}
}
