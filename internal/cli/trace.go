package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/trace"
)

func (a *app) traceCommand() *cobra.Command {
	var queue string
	cmd := &cobra.Command{
		Use:   "trace ID",
		Short: "Find a message in the journal, by its id, correlation id or trace id",
		Long: `Shows each crossing of the messages that have this id, correlation id or W3C trace id, on queues and topics with
journal: true. A binary id is given in hexadecimal. It exits 1 if there is none.`,
		Example:           "  qbridge trace order-1042\n  qbridge trace order-1042 --queue orders --json\n  qbridge trace 4bf92f3577b34da6a3ce929d0e0e4736",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(_ *cobra.Command, args []string) error {
			if args[0] == "" {
				return usageErrorf("the id is empty")
			}
			return nil
		},
		RunE: a.withEnv(func(in invocation) error { return a.trace(in, in.args[0], queue) }),
	}
	cmd.Flags().StringVar(&queue, "queue", "", "look only in this `queue`'s journal")
	return cmd
}

func (a *app) trace(in invocation, id, queue string) error {
	found, err := trace.Find(in.Context(), in.Env, id, queue)
	if err != nil {
		return err
	}
	if a.json {
		return printEach(a, found)
	}
	t := newTable(a.Stdout, "TAKEN", "QUEUE", "FROM", "TO", "ID", "CORRELATION ID", "FATE", "AFTER", "REASON")
	for _, c := range found {
		t.row(c.TakenAt.Format("2006-01-02T15:04:05.000Z07:00"), c.Queue, c.From, c.To, c.ID, c.CorrelationID,
			string(c.Fate), c.DoneAt.Sub(c.TakenAt).Round(100*time.Microsecond).String(), c.Reason)
	}
	return t.flush()
}
