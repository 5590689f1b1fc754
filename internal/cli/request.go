package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (a *app) requestCommand() *cobra.Command {
	var (
		on   string
		d    draft
		out  = printer{app: a}
		take = taker{handle: out.printDelivery}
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
		RunE: func(cmd *cobra.Command, args []string) error {
			if take.wanted < 0 || take.timeout <= 0 {
				return usageErrorf("--replies cannot be negative, and --timeout must be positive")
			}
			file, err := a.load()
			if err != nil {
				return err
			}
			to, err := findEndpoint(file, args[0], on)
			if err != nil {
				return err
			}
			template, err := d.template(cmd)
			if err != nil {
				return err
			}
			input, err := d.openBody(a.Stdin, args[1:])
			if err != nil {
				return err
			}
			defer input.Close()
			body, err := interruptible(cmd.Context(), func() ([]byte, error) { return readBody(input) })
			if err != nil {
				return err
			}

			engine, err := a.openEngine(file)
			if err != nil {
				return err
			}
			defer engine.Close()
			replies, err := sendRequest(cmd.Context(), engine.System(to.system), to.address, d.fill(template, body))
			if err != nil {
				return to.failed("send a request to", err)
			}
			if err := take.run(cmd.Context(), replies); err != nil {
				return to.failed("get a reply from", err)
			}
			return nil
		},
	}
	a.addOnFlag(cmd, &on)
	d.addFlags(cmd)
	out.addFlags(cmd)
	cmd.Flags().IntVar(&take.wanted, "replies", 1, "wait for this many replies; 0 takes all that come before --timeout")
	cmd.Flags().DurationVar(&take.timeout, "timeout", 30*time.Second, "how long to wait for a reply")
	return cmd
}

// sendRequest returns the temporary queue on which the replies will arrive.
func sendRequest(ctx context.Context, system connectors.System, to connectors.Address, m *message.Message) (connectors.Source, error) {
	requester, ok := system.(connectors.Requester)
	if !ok {
		return nil, errors.New("this kind of system has no temporary queues; use 'qbridge send --reply-to'")
	}
	opening, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	replies, replyTo, err := requester.OpenTemporary(opening)
	if err != nil {
		return nil, err
	}
	m.ReplyTo, m.CorrelationID = replyTo, cmp.Or(m.CorrelationID, uuid.NewString())
	out := &sender{system: system, to: to, timeout: brokerTimeout}
	defer out.close()
	if err := out.sendOne(ctx, m); err != nil {
		return nil, errors.Join(err, closeSoon(replies))
	}
	return replies, nil
}
