package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/client"
)

func (a *app) requestCommand() *cobra.Command {
	var (
		on   string
		d    messageFlags
		out  = printer{app: a}
		take = client.Receiver{Handle: out.printDelivery}
	)
	cmd := &cobra.Command{
		Use:   "request QUEUE [BODY]",
		Short: "Send a request and print the reply",
		Long: `Send a request as an application on that system would, wait on a temporary queue, and print the reply.
The body is the argument, or else --file, or else standard input.`,
		Example: `  qbridge request prices --on legacy 'sku 7'
  qbridge request prices --replies 3 --timeout 5s --file query.json`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: firstArgument(a.completeQueues),
		PreRunE: func(*cobra.Command, []string) error {
			if take.Count < 0 || take.Timeout <= 0 {
				return usageErrorf("--replies cannot be negative, and --timeout must be positive")
			}
			return nil
		},
		RunE: a.withEnv(func(in invocation) error {
			to, err := client.FindEndpoint(in.Env, in.args[0], on)
			if err != nil {
				return err
			}
			template, err := d.template(in.Command)
			if err != nil {
				return err
			}
			input, err := d.openBody(a.Stdin, in.args[1:])
			if err != nil {
				return err
			}
			defer input.Close()
			body, err := client.ReadBody(in.Context(), input)
			if err != nil {
				return err
			}
			return to.Request(in.Context(), d.fill(template, body), take)
		}),
	}
	addOnFlag(cmd, &on)
	d.addFlags(cmd)
	out.addFlags(cmd)
	cmd.Flags().IntVar(&take.Count, "replies", 1, "wait for this many replies; 0 takes all that come before --timeout")
	cmd.Flags().DurationVar(&take.Timeout, "timeout", 30*time.Second, "how long to wait for a reply")
	return cmd
}
