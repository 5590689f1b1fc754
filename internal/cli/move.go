package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

func (a *app) moveCommand() *cobra.Command {
	var request migrate.Request
	var collection string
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
		RunE:              a.withState(func(in invocation) error { return a.move(in, collection, request) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "the new home's `system`")
	flags.StringVar(&collection, "collection", "", "every queue of this `collection`")
	flags.BoolVar(&request.Provision, "provision", false, "create the new home if it is missing")
	flags.BoolVar(&request.Wait, "wait", false, "make way for consumers at the new home, and wait for those at the old one to stop")
	flags.BoolVar(&request.AcceptChanges, "accept-changes", false, "move although the new home will behave differently, or the old one is a delay queue or collects dead letters")
	flags.BoolVar(&request.Force, "force", false, "move although the old home has consumers, or a killed bridge has left copies; implies --accept-changes")
	flags.BoolVar(&request.DryRun, "dry-run", false, "print the plan and the edit, and change nothing")
	flags.DurationVar(&request.Timeout, "timeout", 0, "give up waiting after this long (default: never)")
	return cmd
}

func (a *app) move(in invocation, collection string, request migrate.Request) (err error) {
	if request.To == "" {
		return usageErrorf("name the new home with --to")
	}
	if err := ops.CheckSystem(in.File, request.To); err != nil {
		return err
	}
	if request.Queues, err = ops.ChooseQueues(in.File, in.args, collection); err != nil {
		return err
	}
	bar := progressBar{app: a}
	defer bar.end()
	return migrate.MoveQueues(in.Context(), in.Env, request, migrate.Hooks{
		Checked: func(moves []*migrate.Move, edit *config.Edit) error {
			err := a.printMoves(moves, request.Provision)
			if request.DryRun && !a.json {
				a.sayLines(edit.Diff())
			}
			return err
		},
		Waiting:  func(what string) { a.notef("%s", what) },
		ReadOnly: func(edit *config.Edit) { a.sayLines(edit.Diff()) },
		Written:  a.printChanged,
		Progress: bar.show,
	})
}

func (a *app) printMoves(moves []*migrate.Move, provision bool) error {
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
		if m.HomeMissing && provision {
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

func (a *app) printChanged(edit *config.Edit) {
	if !edit.Empty() && !a.json {
		a.printf("changed %s", strings.Join(edit.Paths(), ", "))
	}
}
