package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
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
It turns the journal on, and no flag makes it take a step that would destroy messages.

A RabbitMQ queue keeps its name, type and arguments on another RabbitMQ, and its time and length limits on NATS.
What cannot be kept is listed first, and needs --accept-changes.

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
	flags.BoolVar(&o.Wait, "wait", false, "make way for consumers at the new home, and wait for those at the old one to stop")
	flags.BoolVar(&o.AcceptChanges, "accept-changes", false, "move although the new home will behave differently, or the old one is a delay queue or collects dead letters")
	flags.BoolVar(&o.Force, "force", false, "move although the old home has consumers, or a killed bridge has left copies; implies --accept-changes")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the plan and the edit, and change nothing")
	flags.DurationVar(&o.timeout, "timeout", 0, "give up waiting after this long (default: never)")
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
	if err := ops.CheckSystem(file, o.to); err != nil {
		return err
	}
	queues, err := ops.ChooseQueues(file, patterns, o.collection)
	if err != nil {
		return err
	}
	cutover, err := migrate.Plan(file, a.Kinds, queues, o.to, o.Allowed)
	if err != nil {
		return refusedEdit(err)
	}
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("not done within %v", o.timeout))
		defer cancel()
	}
	engine, err := a.openCutover(ctx, file, cutover)
	if err != nil {
		return err
	}
	defer engine.Close()

	env := migrationEnv(file, engine)
	refusal := cutover.Check(ctx, env)
	if err := a.printMoves(cutover.Moves, o); err != nil {
		return err
	}
	if o.dryRun && !a.json {
		fmt.Fprint(a.Stdout, safeLines(cutover.Edit.Diff()))
	}
	if refusal != nil || o.dryRun {
		return refusal
	}

	vacancy, err := cutover.Vacate(ctx, env, a.pauseFrom)
	endVacancy := func(moved bool) {
		if err := vacancy.End(ctx, moved); err != nil {
			a.notef("qbridge: %v", err)
		}
	}
	defer endVacancy(false)
	if err != nil {
		return err
	}
	bar := progressBar{app: a}
	defer bar.end()
	err = cutover.Run(ctx, env, migrate.Hooks{
		Waiting:  func(what string) { a.notef("%s", what) },
		Written:  func(edit *config.Edit) { a.putInForce(ctx, edit); endVacancy(true) },
		Progress: bar.show,
	})
	if errors.Is(err, config.ErrReadOnly) {
		out := a.Stdout
		if a.json {
			out = a.Stderr
		}
		fmt.Fprint(out, safeLines(cutover.Edit.Diff()))
	}
	return err
}

// openCutover completes the edit with what the brokers tell, and returns the engine of the result.
func (a *app) openCutover(ctx context.Context, file *config.File, cutover *migrate.Cutover) (*daemon.Engine, error) {
	engine, err := daemon.Open(cutover.Edit.File, a.log)
	if err != nil {
		return nil, err
	}
	changed, err := cutover.Adopt(ctx, migrationEnv(file, engine))
	if err == nil && !changed {
		return engine, nil
	}
	engine.Close()
	if err != nil {
		return nil, refusedEdit(err)
	}
	return daemon.Open(cutover.Edit.File, a.log)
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
		for _, change := range m.Changes {
			a.printf("  change: %s", change)
		}
		for _, note := range m.Notes {
			a.printf("  note: %s", note)
		}
	}
	return nil
}

func (a *app) putInForce(ctx context.Context, edit *config.Edit) {
	if !edit.Empty() && !a.json {
		a.printf("changed %s", strings.Join(edit.Paths(), ", "))
	}
	if _, err := a.reloadBridge(ctx, edit.File); err != nil {
		a.notef("qbridge: the bridge did not confirm its reload, and will notice the change by itself: %v", err)
	}
}
