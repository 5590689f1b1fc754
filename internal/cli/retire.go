package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/retire"
)

func (a *app) retireCommand() *cobra.Command {
	o := retire.Options{Found: a.printFindings, Written: a.printChanged}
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
		RunE:              a.withState(func(in invocation) error { return a.retire(in, in.args[0], o) }),
	}
	addQuietFor(cmd, &o.QuietFor)
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "check, print the edit, and change nothing")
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

func (a *app) retire(in invocation, system string, o retire.Options) error {
	result, err := retire.System(in.Context(), in.Env, system, o)
	verb, verdict := "would delete", "nothing needs "+system
	if result.Written {
		verb, verdict = "deleted", system+" is retired: nothing needs it, and the bridge no longer connects to it"
	}
	a.sayLines(result.Diff)
	for _, what := range result.Leftovers {
		a.sayf("%s %s", verb, what)
	}
	if result.Unneeded {
		a.sayf("%s", verdict)
	}
	return err
}

func (a *app) printFindings(found retire.Findings) {
	for _, need := range found.Needs {
		_ = a.printResult(need, "%s: %s", cmp.Or(need.Queue, need.System), need.Problem) // the exit code still tells
	}
	for _, note := range found.Notes {
		a.notef("note: %s", note)
	}
}
