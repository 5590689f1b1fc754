package cli

import (
	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/client"
)

func (a *app) receiveCommand() *cobra.Command {
	var (
		on, reply string
		out       = printer{app: a}
		take      = client.Receiver{Handle: out.printDelivery}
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
		RunE: a.withEnv(func(in invocation) error {
			from, err := client.FindEndpoint(in.Env, in.args[0], on)
			if err != nil {
				return err
			}
			if in.Flags().Changed("reply") {
				return from.Receive(in.Context(), take, &reply)
			}
			return from.Receive(in.Context(), take, nil)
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
