package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/client"
)

func (a *app) receiveCommand() *cobra.Command {
	var (
		on, reply string
		take      client.Receiver
		out       = printer{app: a}
	)
	cmd := &cobra.Command{
		Use:   "receive QUEUE",
		Short: "Take messages as an application would",
		Long:  "Wait for a message, print it, and only then remove it from the queue.",
		Example: `  qbridge receive orders
  qbridge receive orders --count 0 --timeout 2s --json
  qbridge receive prices --count 0 --reply 9.99`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArgument(a.completeQueues),
		PreRunE: func(*cobra.Command, []string) error {
			if take.Count < 0 || take.Timeout < 0 {
				return usageErrorf("--count and --timeout cannot be negative")
			}
			return nil
		},
		RunE: a.withEngine(func(in invocation) error {
			from, err := client.FindEndpoint(in.file, in.args[0], on)
			if err != nil {
				return err
			}
			system := in.engine.System(from.System)
			replies := &client.Sender{System: system, Timeout: ops.Timeout}
			defer replies.Close()

			var taken int64
			take.Handle = func(d connectors.Delivery) error {
				err := out.printDelivery(d)
				if err == nil && in.Flags().Changed("reply") {
					err = replies.Reply(context.WithoutCancel(in.Context()), in.file.Systems[from.System].Settings, d, []byte(reply))
				}
				if errors.Is(err, client.ErrUnanswerable) { // the request is still removed
					a.notef("qbridge: %v", err)
				} else if err != nil {
					return err
				}
				taken++
				return nil
			}
			source, err := client.Open(in.Context(), system, from.Address)
			if err == nil {
				a.log.Debug("waiting for messages", "queue", from.Name, "system", from.System)
				err = take.Run(in.Context(), source)
			}
			if err := migrationEnv(in.file, in.engine).NoteReceived(in.Context(), in.file.Catalog.Queue(from.Name), from.System, taken); err != nil {
				a.notef("qbridge: verify will not know that these were consumed: %v", err)
			}
			if err != nil {
				return from.Failed("receive from", err)
			}
			return nil
		}),
	}
	addOnFlag(cmd, &on)
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.IntVarP(&take.Count, "count", "n", 1, "take this many; 0 goes on until interrupted, or until --timeout")
	flags.DurationVar(&take.Timeout, "timeout", 0, "stop after waiting this long for a message (default: no limit)")
	flags.StringVar(&reply, "reply", "", "answer each message with this `text`")
	return cmd
}
