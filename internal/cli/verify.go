package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

func (a *app) verifyCommand() *cobra.Command {
	var collection string
	cmd := &cobra.Command{
		Use:   "verify [QUEUE|GLOB...]",
		Short: "Account for every message of a queue",
		Long: `Adds up a queue's journal, over restarts and moves: taken = delivered + parked + expired + in flight.
Each delivered message must be in the home, or consumed by the broker's own count.

The verdict is ok, failed (something is waiting, parked or lost) or unproven, which says what would settle it.
Only ok exits 0. The queue needs a journal, which move turns on.`,
		Example:           "  qbridge verify orders\n  qbridge verify '*' --json",
		ValidArgsFunction: a.completeQueues,
		RunE:              a.withEnv(func(in invocation) error { return a.verify(in, collection) }),
	}
	cmd.Flags().StringVar(&collection, "collection", "", "every queue of this `collection`")
	return cmd
}

func (a *app) verify(in invocation, collection string) error {
	queues, err := ops.ChooseQueues(in.File, in.args, collection)
	if err != nil {
		return err
	}

	var outcome error
	for _, report := range (migrate.Env{Env: in.Env}).Verify(in.Context(), queues) {
		if !report.OK {
			outcome = errReported
		}
		if !a.json {
			a.printReport(report)
		} else if err := a.printJSON(report); err != nil {
			return err
		}
	}
	return outcome
}

func (a *app) printReport(r *migrate.Report) {
	a.printf("%s: %s", r.Queue, r.Verdict)
	a.printf("  %s", equation(r.Account))
	if len(r.Routes) > 1 {
		for _, route := range r.Routes {
			a.printf("    %s -> %s: %s", route.From, route.To, equation(route))
		}
	}
	for _, system := range slices.Sorted(maps.Keys(r.Waiting)) {
		if n := r.Waiting[system]; n != connectors.Unknown {
			a.printf("  stand-in on %s: %d waiting", system, n)
		}
	}
	if r.Home != nil {
		var unknown string
		if r.Home.Unknown > 0 {
			unknown = fmt.Sprintf(", %d unknown", r.Home.Unknown)
		}
		a.printf("  home: %d found, %d consumed, %d missing%s", r.Home.Found, r.Home.Consumed, r.Home.Missing, unknown)
	}
	for _, note := range r.Notes {
		a.printf("  note: %s", note)
	}
	for _, doubt := range r.Doubts {
		a.printf("  unproven: %s", doubt)
	}
	for _, problem := range r.Problems {
		a.printf("  problem: %s", problem)
	}
}

func equation(a migrate.Account) string {
	text := fmt.Sprintf("taken %d = delivered %d + parked %d + expired %d + in flight %d", a.Taken, a.Delivered, a.Parked, a.Expired, a.InFlight)
	for _, rare := range []struct {
		name string
		n    int64
	}{{"dropped", a.Dropped}, {"discarded", a.Discarded}, {"given back", a.Returned}, {"unaccounted for", a.Unaccounted}} {
		if rare.n > 0 {
			text += fmt.Sprintf(" + %s %d", rare.name, rare.n)
		}
	}
	return text
}
