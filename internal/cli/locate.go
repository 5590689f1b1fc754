package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/ops"
)

func (a *app) locateCommand() *cobra.Command {
	var query foreignq.Query
	cmd := &cobra.Command{
		Use:   "locate [QUEUE]",
		Short: "Search the catalog, and show the address to use on each system",
		Long:  "Searches the catalog, with no broker. Exits 1 if no queue matches a search.",
		Example: `  qbridge locate orders
  qbridge locate --type 7c9e6679-7425-40de-944b-e07fc1f90ae7 --label "Invoices EMEA"
  qbridge locate --collection billing --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: firstArgument(a.completeQueues),
		RunE: a.withFile(func(in invocation) error {
			found, err := ops.Locate(in.File, query, in.args)
			if err != nil {
				return err
			}
			return a.printLocations(found)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Type, "type", "", "only queues of the type with this `GUID`")
	flags.StringVar(&query.Label, "label", "", "only queues with this `label`")
	flags.StringVar(&query.Collection, "collection", "", "only queues in this `collection`")
	flags.StringVar(&query.System, "on", "", "only queues that are at home or foreign in this `system`")
	return cmd
}

func (a *app) printLocations(queues []*foreignq.Queue) error {
	if a.json {
		return printEachAs(a, queues, view.NewQueue)
	}
	t := newTable(a.Stdout, "QUEUE", "SYSTEM", "ROLE", "ADDRESS", "TYPE", "LABEL")
	for _, q := range queues {
		role := "home"
		for _, system := range q.Systems() {
			t.row(q.Name, system, role, q.Addresses[system].String(), cmp.Or(q.Type, "-"), cmp.Or(q.Label, "-"))
			role = "foreign"
		}
	}
	return t.flush()
}
