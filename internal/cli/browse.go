package cli

import (
	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/client"
)

func (a *app) browseCommand() *cobra.Command {
	var (
		on   string
		most int
		out  = printer{app: a}
	)
	cmd := &cobra.Command{
		Use:   "browse QUEUE",
		Short: "Look at a queue's messages without taking them",
		Long: `Print the messages that are in a queue now, oldest first, and leave them there.
Where the broker cannot do that harmlessly, browse says so and touches nothing.`,
		Example: `  qbridge browse orders
  qbridge browse orders --on legacy --count 5 --json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArgument(a.completeQueues),
		PreRunE: func(*cobra.Command, []string) error {
			if most < 0 {
				return usageErrorf("--count cannot be negative")
			}
			return nil
		},
		RunE: a.withEnv(func(in invocation) error {
			at, err := client.FindEndpoint(in.Env, in.args[0], on)
			if err != nil {
				return err
			}

			if at.Address.Traits().PushOnly {
				a.notef("qbridge: a queue on %s cannot be read, so this shows only what senders have pushed to the bridge", at.System)
			}
			err = at.Browse(in.Context(), most, out.printDelivery)
			if err == nil && out.printed == 0 {
				a.notef("%s on %s has no message waiting", at.Name, at.System)
			}
			return err
		}),
	}
	addOnFlag(cmd, &on)
	out.addFlags(cmd)
	cmd.Flags().IntVarP(&most, "count", "n", 0, "print at most this many (default: all)")
	return cmd
}
