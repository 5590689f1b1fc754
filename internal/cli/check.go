package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops/check"
)

// checkHeap is enough for the largest file, whose garbage would otherwise double it.
const checkHeap = 300 << 20

func (a *app) checkCommand() *cobra.Command {
	var connect bool
	run := a.withEnv(func(in invocation) error {
		if connect {
			return a.printCheck(in.File, check.Connect(in.Context(), in.File, in.Bridge), true)
		}
		return a.printCheck(in.File, check.Plan(in.File, in.Bridge), false)
	})
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, and print each pipe's guarantee",
		Long: `Report every mistake in the configuration as file:line:column, and exit 2 if there is any.
Otherwise print the guarantee that really holds on each pipe.

With --connect, also try each login, queue and right, and warn of broker settings that lose
messages. That changes nothing on any broker, and exits 1 if some pipe could not run.`,
		Example: `  qbridge check
  qbridge check --connect -c /etc/qbridge/qbridge.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			daemon.LimitHeap(checkHeap)
			err := run(cmd, args)
			if problems, ok := errors.AsType[config.Problems](err); ok && a.json {
				for _, p := range problems {
					_ = a.printJSON(check.Mistake(p)) // the exit code still tells
				}
				return usageErrorf("%w", errReported)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&connect, "connect", false, "also try the logins, queues and rights")
	return cmd
}

func (a *app) printCheck(file *config.File, report check.Report, connected bool) (outcome error) {
	pipes, findings := report.Pipes, report.Findings
	if report.Count(check.Error) > 0 {
		outcome = errReported
	}
	if a.json {
		return cmp.Or(printEach(a, pipes), printEach(a, findings), outcome)
	}

	if len(pipes) > 0 {
		t := newTable(a.Stdout, "QUEUE", "FROM", "TO", "GUARANTEE")
		for _, p := range pipes {
			t.row(p.Queue, p.From, p.To, string(p.Guarantee))
		}
		if err := t.flush(); err != nil {
			return err
		}
		a.printf("")
	}
	for _, f := range findings {
		a.printf("%s:%d:%d: %s: %s", f.File, f.Line, f.Column, f.Level, f.Message)
	}
	summary := fmt.Sprintf("%s, %s, %s", count(len(file.Systems), "system"), count(len(pipes), "pipe"), count(report.Count(check.Warning), "warning"))
	switch {
	case outcome != nil:
		a.printf("%s is valid, but not ready to run: %s", file.Path, count(report.Count(check.Error), "error"))
	case connected:
		a.printf("%s is valid and ready to run: %s", file.Path, summary)
	default:
		a.printf("%s is valid: %s", file.Path, summary)
	}
	return outcome
}
