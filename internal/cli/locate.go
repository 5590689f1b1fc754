package cli

import (
	"cmp"
	"errors"
	"slices"

	"github.com/google/uuid"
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
		RunE:              func(_ *cobra.Command, args []string) error { return a.locate(query, args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Type, "type", "", "only queues of the type with this `GUID`")
	flags.StringVar(&query.Label, "label", "", "only queues with this `label`")
	flags.StringVar(&query.Collection, "collection", "", "only queues in this `collection`")
	flags.StringVar(&query.System, "on", "", "only queues that are at home or foreign in this `system`")
	return cmd
}

func (a *app) locate(query foreignq.Query, names []string) error {
	file, err := a.load()
	if err != nil {
		return err
	}
	if query.Type != "" {
		id, err := uuid.Parse(query.Type)
		if err != nil {
			return usageErrorf("--type: %q is not a GUID", query.Type)
		}
		query.Type = id.String()
	}
	if query.System != "" {
		if err := ops.CheckSystem(file, query.System); err != nil {
			return err
		}
	}
	if query.Collection != "" {
		if _, err := ops.ChooseQueues(file, nil, query.Collection); err != nil {
			return err
		}
	}
	found := file.Catalog.Locate(query)
	for _, name := range names {
		named, err := ops.FindQueue(file, name)
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(found, func(q *foreignq.Queue) bool { return q != named })
	}
	if len(found) == 0 && query != (foreignq.Query{}) {
		return errors.New("no queue matches")
	}
	return a.printLocations(found)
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
