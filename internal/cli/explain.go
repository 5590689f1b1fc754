package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/explain"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

func (a *app) explainCommand() *cobra.Command {
	var from string
	var wide bool
	cmd := &cobra.Command{
		Use:   "explain QUEUE [SAMPLE]",
		Short: "Show how a message would be converted, field by field",
		Long: `Take a message from a stand-in to the queue's home, with no broker. Show each field at the
source, the rules that touch it, its native form at the home, and whether it rides in the
extension or is lost. Exit 1 if the message would not be delivered.

SAMPLE is a message in a YAML or JSON file; one is built in. For example:

  label: order
  expires_at: 30s
  headers: {tenant: acme, retries: !int32 3}
  body: '{"total": 12}'`,
		Example: `  qbridge explain orders --from legacy
  qbridge explain orders --from legacy order.yaml`,
		Args: cobra.RangeArgs(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault // the sample's file
			}
			return a.completeQueues(cmd, args, prefix)
		},
		RunE: a.withEnv(func(in invocation) error {
			e := explain.New(in.File, in.Bridge)
			pipe, err := e.Pipe(in.args[0], from)
			m := e.BuiltInSample()
			if err == nil && len(in.args) > 1 {
				m, err = e.ReadSample(in.args[1])
			}
			if err != nil {
				return usageErrorf("%w", err)
			}
			explanation := pipe.Explain(m)
			err = a.printExplanation(pipe.Crossing, explanation, wide)
			if explanation.Stopped != nil {
				return fmt.Errorf("the message would not be delivered: %w", explanation.Stopped)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "the `system` that the message is sent on (default: the only one)")
	cmd.Flags().BoolVar(&wide, "wide", false, "do not shorten long values")
	return cmd
}

func (a *app) printExplanation(c message.Crossing, e explain.Explanation, wide bool) error {
	if a.json {
		return printEach(a, e.Fields)
	}
	const columnWidth = 40
	fit := func(text string) string {
		if !wide && len(text) > columnWidth {
			return clip.Text(text, columnWidth-len("...")) + "..."
		}
		return cmp.Or(text, "-")
	}
	a.printf("%s: from %s (%s) to %s (%s)", c.Queue, c.Source, c.SourceKind, c.Destination, c.DestinationKind)
	a.printf("")
	fields := newTable(a.Stdout, "FIELD", "AT THE SOURCE", "RULES", "AT THE HOME", "FATE")
	for _, row := range e.Fields {
		var marks []string
		for _, rule := range row.Rules {
			marks = append(marks, fmt.Sprintf("[%d]", slices.Index(e.Rules, rule)+1))
		}
		home := strings.Join(row.Native, ", ")
		if home == "" && row.Fate == explain.FateNative {
			home = row.Result
		}
		fields.row(fit(row.Field), fit(row.Source), fit(strings.Join(marks, "")), fit(home), row.Fate)
	}
	if err := fields.flush(); err != nil || len(e.Rules) == 0 {
		return err
	}
	a.printf("")
	legend := newTable(a.Stdout)
	for i, rule := range e.Rules {
		legend.row(fmt.Sprintf("[%d]", i+1), rule.At, rule.Rule)
	}
	return legend.flush()
}
