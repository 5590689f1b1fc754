package cli

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/client"
	"github.com/qbridge/qbridge/message"
)

const numberPlaceholder = "{n}"

type sendOptions struct {
	messageFlags
	on, queueType string
	copies        int
	lines         bool
	timeout       time.Duration
}

func (a *app) sendCommand() *cobra.Command {
	var o sendOptions
	cmd := &cobra.Command{
		Use:   "send QUEUE [BODY]",
		Short: "Send a message as an application would",
		Long: `Send a message as an application on that system would, and wait until the system has confirmed it.
The body is the argument, or else --file, or else standard input.

With --type, leave QUEUE out: the catalog finds the queue by that type, and by --label if given.`,
		Example: `  qbridge send orders --on legacy '{"sku": 7}' -H tenant=acme
  qbridge send orders --count 100 'order {n}'
  qbridge send orders --lines < orders.jsonl
  qbridge send --type 7c9e6679-7425-40de-944b-e07fc1f90ae7 --label 'Invoices EMEA' --file invoice.xml`,
		Args: func(cmd *cobra.Command, args []string) error {
			if o.queueType != "" {
				return cobra.MaximumNArgs(1)(cmd, args)
			}
			return cobra.RangeArgs(1, 2)(cmd, args)
		},
		ValidArgsFunction: firstArgument(a.completeQueues),
		PreRunE: func(*cobra.Command, []string) error {
			if o.copies < 1 || o.timeout <= 0 {
				return usageErrorf("--count and --timeout must be positive")
			}
			return nil
		},
		RunE: a.withEnv(func(in invocation) error { return a.send(in, &o) }),
	}
	addOnFlag(cmd, &o.on)
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.Lookup("label").Usage = "its label; with --type, the queue's label instead"
	flags.StringVar(&o.ReplyTo, "reply-to", "", "its reply `address`, in the system's own form")
	flags.StringVar(&o.queueType, "type", "", "send to the queue with this type `GUID`")
	flags.IntVarP(&o.copies, "count", "n", 1, "send this many, with {n} in the body and the id counting from 1")
	flags.BoolVar(&o.lines, "lines", false, "send each line as a message")
	flags.DurationVar(&o.timeout, "timeout", ops.Timeout, "how long to wait for a confirmation")
	cmd.MarkFlagsMutuallyExclusive("count", "lines")
	return cmd
}

func (a *app) send(in invocation, o *sendOptions) error {
	to, args, err := o.destination(in.Env, in.args)
	if err != nil {
		return err
	}
	template, err := o.template(in.Command)
	if err != nil {
		return err
	}
	input, err := o.openBody(a.Stdin, args)
	if err != nil {
		return err
	}
	defer input.Close()

	var sent int
	if o.lines {
		sent, err = to.SendLines(in.Context(), input, o.timeout, func(line []byte) *message.Message { return o.fill(template, line) })
	} else {
		numbered := in.Flags().Changed("count")
		sent, err = to.SendCopies(in.Context(), input, o.copies, o.timeout, func(body []byte, n int) *message.Message {
			m := o.fill(template, body)
			if number := strconv.Itoa(n); numbered {
				m.Body = bytes.ReplaceAll(body, []byte(numberPlaceholder), []byte(number))
				m.ID = strings.ReplaceAll(m.ID, numberPlaceholder, number)
			}
			return m
		})
	}
	if err != nil {
		return err
	}
	result := struct {
		Queue  string `json:"queue"`
		System string `json:"system"`
		Sent   int    `json:"sent"`
	}{to.Name, to.System, sent}
	return a.printResult(result, "sent %s to %s on %s", count(sent, "message"), to.Name, to.System)
}

// destination returns where to send, and the arguments that remain.
func (o *sendOptions) destination(env ops.Env, args []string) (client.Endpoint, []string, error) {
	if o.queueType != "" {
		to, err := client.LocateEndpoint(env, foreignq.Query{Type: o.queueType, Label: o.Label}, o.on)
		o.Label = ""
		return to, args, err
	}
	to, err := client.FindDestination(env, args[0], o.on)
	return to, args[1:], err
}
