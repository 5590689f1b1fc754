package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/retire"
)

type retireOptions struct {
	quietFor time.Duration
	dryRun   bool
}

func (a *app) retireCommand() *cobra.Command {
	var o retireOptions
	cmd := &cobra.Command{
		Use:   "retire SYSTEM",
		Short: "List what still needs a system, and take it out of use once nothing does",
		Long: `Lists all that still needs a system: homes, stand-ins that hold messages or had one lately, publishers, queues outside
the catalog, dead letters, reply addresses and the bridge's state. What it cannot see counts as a need.

It exits 0 only if there is none. It then takes the system out of every foreign_in, exchange and topic, has the running
bridge reload, and deletes the bridge's own queues there. Where the file is read-only, it prints the edit instead and exits 1.`,
		Example:           "  qbridge retire legacy --dry-run\n  qbridge retire legacy --quiet-for 24h",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArgument(a.completeSystems),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.retire(cmd.Context(), args[0], o) },
	}
	addQuietFor(cmd, &o.quietFor)
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "check, print the edit, and change nothing")
	return cmd
}

func addQuietFor(cmd *cobra.Command, quietFor *time.Duration) {
	*quietFor = retire.DefaultQuietFor
	cmd.Flags().Var(longDuration{quietFor}, "quiet-for", "for how long each stand-in must have had no message, such as 24h or 7d")
}

// longDuration is a flag that takes days too, as settings do.
type longDuration struct{ *time.Duration }

func (longDuration) Type() string { return "duration" }

func (d longDuration) Set(text string) (err error) {
	if *d.Duration, err = config.ParseDuration(text); err != nil {
		return fmt.Errorf("it %w", err)
	}
	return nil
}

func (a *app) retirementEnv(file *config.File, engine *daemon.Engine) retire.Env {
	return retire.Env{
		File: file, Bridge: engine.Bridge, State: engine.State, Pipes: runningPipes(file, engine),
		Reload: func(ctx context.Context) error { _, err := a.reloadBridge(ctx, file); return err },
	}
}

func (a *app) retire(ctx context.Context, system string, o retireOptions) error {
	file, err := a.load()
	if err != nil {
		return err
	}
	file = file.WithRetired(system)
	if err := ops.CheckSystem(file, system); err != nil {
		return err
	}
	engine, err := daemon.Open(file, a.log)
	if err != nil {
		return err
	}
	defer engine.Close()

	env := a.retirementEnv(file, engine)
	if err := a.printFindings(env.CheckSystem(ctx, system, o.quietFor), system+" is still needed, so nothing was changed"); err != nil {
		return err
	}
	planned, err := config.Retire(a.configPath, a.Kinds, system)
	if err != nil {
		return refusedEdit(err)
	}
	if o.dryRun {
		return a.previewRetirement(ctx, env, system, planned)
	}
	if err := planned.Write(); errors.Is(err, config.ErrReadOnly) {
		return errors.Join(a.previewRetirement(ctx, env, system, planned), fmt.Errorf(
			"%w; make the edit above where the file comes from. Then run this again to delete the bridge's queues on %s, and delete any subscription elsewhere by hand", err, system))
	} else if err != nil {
		return err
	}
	a.putInForce(ctx, planned)
	late, err := env.ReleaseSystem(ctx, system, planned)
	if err := cmp.Or(err, a.printFindings(late, system+" is still needed, so the edit was taken back")); err != nil {
		return err
	}
	if err := a.removeLeftovers(ctx, env, system, planned, false); err != nil {
		return fmt.Errorf("%s is out of the configuration, but not all that the bridge left is gone:\n%w\nKeep the broker, and run this again", system, err)
	}
	a.sayf("%s is retired: nothing needs it, and the bridge no longer connects to it", system)
	return nil
}

func (a *app) previewRetirement(ctx context.Context, env retire.Env, system string, planned *config.Edit) error {
	for line := range strings.Lines(safeLines(planned.Diff())) {
		a.sayf("%s", strings.TrimSuffix(line, "\n"))
	}
	if err := a.removeLeftovers(ctx, env, system, planned, true); err != nil {
		return err
	}
	a.sayf("nothing needs %s", system)
	return nil
}

func (a *app) removeLeftovers(ctx context.Context, env retire.Env, system string, planned *config.Edit, dryRun bool) error {
	after, err := daemon.Open(planned.File, a.log)
	if err != nil {
		return err
	}
	defer after.Close()
	removed, err := env.RemoveLeftovers(ctx, system, after.Bridge, dryRun)
	for _, what := range removed {
		if dryRun {
			a.sayf("would delete %s", what)
		} else {
			a.sayf("deleted %s", what)
		}
	}
	return err
}

// sayf is printf for what has no form in JSON, and then goes to standard error.
func (a *app) sayf(format string, args ...any) {
	if a.json {
		a.notef(format, args...)
	} else {
		a.printf(format, args...)
	}
}

// printFindings fails with the verdict if there is any need.
func (a *app) printFindings(found retire.Findings, verdict string) error {
	for _, need := range found.Needs {
		if !a.json {
			a.printf("%s: %s", cmp.Or(need.Queue, need.System), need.Problem)
		} else if err := a.printJSON(need); err != nil {
			return err
		}
	}
	for _, note := range found.Notes {
		a.notef("note: %s", note)
	}
	if len(found.Needs) > 0 {
		return errors.New(verdict)
	}
	return nil
}
