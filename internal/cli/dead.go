package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/ops/deadletters"
)

func (a *app) deadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, show, replay or drop dead letters",
		Long: `A message that can never be delivered is parked, whole, on the system that it came from.
These commands touch only this bridge's dead letters, and work with or without a running bridge.`,
	}
	cmd.AddCommand(a.deadListCommand(), a.deadShowCommand(), a.deadReplayCommand(), a.deadDropCommand())
	return cmd
}

// deadJob is one run of a subcommand.
type deadJob struct {
	ctx    context.Context
	bridge *bridge.Bridge
	chosen deadletters.Selection
}

// deadSubcommand adds to cmd the ways of choosing dead letters. work returns the ids that it did not find.
func (a *app) deadSubcommand(cmd *cobra.Command, chosen *deadletters.Selection, work func(deadJob) ([]string, error)) *cobra.Command {
	cmd.Flags().StringVar(&chosen.Queue, "queue", "", "choose the dead letters of this `queue`")
	cmd.Flags().BoolVar(&chosen.All, "all", false, "choose every dead letter")
	cmd.PreRunE = func(cmd *cobra.Command, ids []string) error {
		chosen.IDs = ids
		if cmd.Name() == "list" && len(ids) == 0 {
			chosen.All = true
		}
		if err := chosen.Validate(); err != nil {
			return usageErrorf("%w: give ids, --queue or --all", err)
		}
		return nil
	}
	cmd.RunE = a.withEnv(func(in invocation) error {
		if chosen.Queue != "" {
			if err := deadletters.CheckQueue(in.Context(), in.Env, chosen.Queue); err != nil {
				return err
			}
		}
		missing, err := work(deadJob{in.Context(), in.Bridge, *chosen})
		if len(missing) > 0 {
			err = errors.Join(err, fmt.Errorf("found no dead letter with the id %s", strings.Join(missing, ", ")))
		}
		return err
	})
	return cmd
}

// each prints the chosen dead letters, and returns how many there were.
func (job deadJob) each(print func(bridge.DeadLetter) error) (n int, missing []string, err error) {
	var printErr error
	missing, err = deadletters.Visit(job.ctx, job.bridge, job.chosen, func(letter bridge.DeadLetter) bool {
		n++
		printErr = print(letter)
		return printErr == nil
	})
	return n, missing, errors.Join(printErr, err)
}

func (a *app) deadListCommand() *cobra.Command {
	return a.deadSubcommand(&cobra.Command{
		Use:     "list [ID...]",
		Short:   "List dead letters, with their reasons",
		Example: "  qbridge dead list\n  qbridge dead list --queue orders --json",
	}, new(deadletters.Selection), func(job deadJob) ([]string, error) {
		t := newTable(a.Stdout, "ID", "QUEUE", "SYSTEM", "PARKED", "REASON")
		n, missing, err := job.each(func(letter bridge.DeadLetter) error {
			if a.json {
				return a.printJSON(letter)
			}
			t.row(letter.ID, letter.Queue, letter.System, letter.At.Local().Format(time.DateTime), letter.Reason)
			return nil
		})
		switch {
		case a.json:
		case n > 0:
			err = errors.Join(err, t.flush())
		case err == nil:
			a.notef("no dead letters")
		}
		return missing, err
	})
}

func (a *app) deadShowCommand() *cobra.Command {
	const mostShown = 64 << 10
	out := printer{app: a, mostBody: mostShown}
	cmd := a.deadSubcommand(&cobra.Command{
		Use:     "show [ID...]",
		Short:   "Print dead letters",
		Long:    "Print dead letters. Of a large body it shows the first 64 KiB; --raw and --json print all of it.",
		Example: "  qbridge dead show --queue orders\n  qbridge dead show ID --raw > body.bin",
	}, new(deadletters.Selection), func(job deadJob) ([]string, error) {
		_, missing, err := job.each(func(letter bridge.DeadLetter) error {
			if a.json {
				return a.printJSON(view.NewDeadLetter(letter, len(letter.Message.Body)))
			}
			return out.printText(letter.Message,
				fmt.Sprintf("dead letter %s of %s, parked on %s at %s", letter.ID, letter.Queue, letter.System, letter.At.Local().Format(time.DateTime)),
				"reason: "+letter.Reason)
		})
		return missing, err
	})
	out.addFlags(cmd)
	return cmd
}

func (a *app) deadReplayCommand() *cobra.Command {
	var chosen deadletters.Selection
	cmd := a.deadSubcommand(&cobra.Command{
		Use:   "replay [ID...]",
		Short: "Send dead letters on again",
		Long: `Convert dead letters by today's catalog and rules, and send them to their homes.
Each is removed once its home has confirmed it; one that fails again stays parked.
One that a discard rule now matches is removed, and not sent.`,
		Example: "  qbridge dead replay --queue orders\n  qbridge dead replay --all --expired",
	}, &chosen, func(job deadJob) ([]string, error) { return a.actOnDead(job, deadletters.Replay, deadletters.Replayed) })
	cmd.Flags().BoolVar(&chosen.Expired, "expired", false, "also replay those whose time ran out, with no time limit")
	return cmd
}

func (a *app) deadDropCommand() *cobra.Command {
	return a.deadSubcommand(&cobra.Command{
		Use:     "drop [ID...]",
		Short:   "Remove dead letters for good",
		Example: "  qbridge dead drop ID\n  qbridge dead drop --queue orders",
	}, new(deadletters.Selection), func(job deadJob) ([]string, error) { return a.actOnDead(job, deadletters.Drop, deadletters.Dropped) })
}

func (a *app) actOnDead(job deadJob, act deadletters.Action, success deadletters.Fate) ([]string, error) {
	failure := "stays parked"
	if success == deadletters.Dropped {
		failure = "may still be parked"
	}
	tally, bar := map[deadletters.Fate]int{}, a.newDeadProgress(&job)
	missing, err := act(job.ctx, job.bridge, job.chosen, func(result deadletters.Result) {
		tally[result.Fate]++
		if a.json {
			_ = a.printJSON(result) // it is done, whether or not anyone reads this
		} else if result.Fate == deadletters.Failed {
			bar.clear()
			a.notef("%s of %s %s: %s", result.ID, result.Queue, failure, result.Error)
		}
	})
	bar.clear()
	if !a.json {
		a.printf("%s %s", success, count(tally[success], "dead letter"))
	}
	if n := tally[deadletters.Discarded]; n > 0 && !a.json {
		a.printf("discarded %s, as the rules ask", count(n, "dead letter"))
	}
	if n := tally[deadletters.Skipped]; n > 0 {
		a.notef("skipped %s whose time ran out; --expired replays those too", count(n, "dead letter"))
	}
	if n := tally[deadletters.InDoubt]; n > 0 {
		err = errors.Join(err, fmt.Errorf("removed %s that may or may not have arrived, since at-most-once allows no second attempt", count(n, "dead letter")))
	}
	if n := tally[deadletters.Failed]; n > 0 {
		err = errors.Join(err, fmt.Errorf("%s could not be %s", count(n, "dead letter"), success))
	}
	return missing, err
}
