package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

type moveOptions struct {
	migrate.Allowed
	to, collection string
	dryRun         bool
	timeout        time.Duration
}

func (a *app) moveCommand() *cobra.Command {
	var o moveOptions
	cmd := &cobra.Command{
		Use:   "move [QUEUE|GLOB...] --to SYSTEM",
		Short: "Give queues a new home, and follow their backlog there",
		Long: `The cutover. It checks both homes, rewrites home and foreign_in in the configuration, has the running bridge
reload, and exits 0 when what was waiting has arrived. The old home becomes a stand-in, so producers go on as they are.

Nothing changes unless every chosen queue can move. Moving back is the same command, and so is going on
after an interruption. Where the file is read-only, it prints the edit instead and exits 1.`,
		Example: `  qbridge move orders --to cloud --provision
  qbridge move 'billing.*' --to cloud --wait
  qbridge move --collection billing --to legacy --dry-run`,
		ValidArgsFunction: a.completeQueues,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.move(cmd.Context(), args, o) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.to, "to", "", "the new home's `system`")
	flags.StringVar(&o.collection, "collection", "", "every queue of this `collection`")
	flags.BoolVar(&o.Provision, "provision", false, "create the new home if it is missing")
	flags.BoolVar(&o.Wait, "wait", false, "wait for applications to stop consuming at the old home")
	flags.BoolVar(&o.Force, "force", false, "move although the old home has consumers, or has none by design")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the plan and the edit, and change nothing")
	flags.DurationVar(&o.timeout, "timeout", 0, "give up waiting after this long (default: never)")
	_ = cmd.RegisterFlagCompletionFunc("to", a.completeSystems)
	_ = cmd.RegisterFlagCompletionFunc("collection", a.completeCollections)
	return cmd
}

func (a *app) move(ctx context.Context, patterns []string, o moveOptions) error {
	file, err := a.load()
	if err != nil {
		return err
	}
	if o.to == "" {
		return usageErrorf("name the new home with --to")
	}
	if _, err := findSystem(file, o.to); err != nil {
		return err
	}
	queues, err := chooseQueues(file, patterns, o.collection)
	if err != nil {
		return err
	}
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	edit, err := config.Move(a.configPath, a.Kinds, names, o.to)
	if err != nil {
		return refusedEdit(err)
	}
	engine, err := a.openEngine(edit.File)
	if err != nil {
		return err
	}
	defer engine.Close()
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("not done within %v", o.timeout))
		defer cancel()
	}

	moves := migrate.Plan(names, file.Catalog, edit.File.Catalog)
	migrate.Check(ctx, engine, moves)
	if err := a.printMoves(moves, o); err != nil {
		return err
	}
	if o.dryRun && !a.json {
		fmt.Fprint(a.Stdout, safeLines(edit.Diff()))
	}
	if err := refusals(moves, o.Allowed); err != nil || o.dryRun {
		return err
	}
	if err := a.readyHomes(ctx, engine, moves, o.Allowed); err != nil {
		return err
	}
	drain := migrate.NewDrain(ctx, engine, runningPipes(file, engine), moves)
	if err := a.cutOver(ctx, names, o.to); err != nil {
		return err
	}
	migrate.Describe(ctx, engine.Bridge, moves)
	return a.followDrain(ctx, drain, file.HTTP.Listen != "" || file.State.System != "")
}

func (a *app) printMoves(moves []*migrate.Move, o moveOptions) error {
	if a.json {
		return printEach(a, moves)
	}
	for _, m := range moves {
		plan := fmt.Sprintf("%s: %s -> %s, %s", m.Queue, m.From, m.To, m.Guarantee)
		if m.From == m.To {
			plan = fmt.Sprintf("%s: at home on %s already", m.Queue, m.To)
		}
		if m.Backlog != connectors.Unknown {
			plan += fmt.Sprintf(", %d waiting", m.Backlog)
		}
		if m.HomeMissing && o.Provision {
			plan += "; the new home is to be created"
		}
		a.printf("%s", plan)
		for _, note := range m.Notes {
			a.printf("  note: %s", note)
		}
	}
	return nil
}

func refusals(moves []*migrate.Move, allowed migrate.Allowed) error {
	var all []error
	for _, m := range moves {
		for _, refusal := range m.Refusals(allowed) {
			all = append(all, fmt.Errorf("cannot move %s: %s", m.Queue, refusal))
		}
	}
	if all == nil {
		return nil
	}
	return fmt.Errorf("%w\nNothing was moved", errors.Join(all...))
}

// readyHomes creates the new homes, so that consumers have somewhere to go, and waits for them to leave the old.
func (a *app) readyHomes(ctx context.Context, engine *daemon.Engine, moves []*migrate.Move, allowed migrate.Allowed) error {
	migrate.Provision(ctx, engine.Bridge, moves)
	var said string
	for {
		if err := refusals(moves, allowed); err != nil {
			return err
		}
		attended := slices.DeleteFunc(slices.Clone(moves), func(m *migrate.Move) bool { return len(m.Consumers) == 0 })
		if len(attended) == 0 || !allowed.Wait {
			return nil
		}
		first := attended[0]
		news := fmt.Sprintf("waiting for the consumers of %s to leave %s (%s)", first.Queue, first.From, strings.Join(first.Consumers, ", "))
		if len(attended) > 1 {
			news += fmt.Sprintf(", and of %d more", len(attended)-1)
		}
		if news != said {
			a.notef("%s", news)
			said = news
		}
		select {
		case <-time.After(500 * time.Millisecond):
			migrate.Check(ctx, engine, moves)
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w\nNothing was moved", context.Cause(ctx))
		}
	}
}

// cutOver plans its edit anew, since the file may have changed during a long wait.
func (a *app) cutOver(ctx context.Context, names []string, to string) error {
	edit, err := config.Move(a.configPath, a.Kinds, names, to)
	if err != nil {
		return refusedEdit(err)
	}
	if err := edit.Write(); errors.Is(err, config.ErrReadOnly) {
		out := a.Stdout
		if a.json {
			out = a.Stderr
		}
		fmt.Fprint(out, safeLines(edit.Diff()))
		return fmt.Errorf("%w; make the edit above where the file comes from, and the bridge will reload it."+
			" Then run this command again to follow the backlog", err)
	} else if err != nil {
		return err
	}
	if !edit.Empty() && !a.json {
		a.printf("changed %s", strings.Join(edit.Paths(), ", "))
	}
	if _, err := a.reloadBridge(ctx, edit.File); err != nil {
		a.notef("qbridge: the bridge did not confirm its reload, and will notice the change by itself: %v", err)
	}
	return nil
}
