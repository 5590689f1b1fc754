package cli

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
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
		RunE: a.withEngine(func(in invocation) error { return a.send(in, &o) }),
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
	to, args, err := o.destination(in.file, in.args)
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

	out := &client.Sender{System: in.engine.System(to.System), To: to.Address, Timeout: o.timeout}
	defer out.Close()
	if o.lines {
		err = out.SendLines(in.Context(), input, func(line []byte) *message.Message { return o.fill(template, line) })
	} else {
		err = o.sendCopies(in, out, template, input)
	}
	if err != nil && out.Confirmed() > 0 {
		err = fmt.Errorf("%w (after %s)", err, count(out.Confirmed(), "confirmed message"))
	}
	if err != nil {
		return to.Failed("send to", err)
	}
	if a.json {
		return a.printJSON(struct {
			Queue  string `json:"queue"`
			System string `json:"system"`
			Sent   int    `json:"sent"`
		}{to.Name, to.System, out.Confirmed()})
	}
	a.printf("sent %s to %s on %s", count(out.Confirmed(), "message"), to.Name, to.System)
	return nil
}

// destination returns where to send, and the arguments that remain.
func (o *sendOptions) destination(file *config.File, args []string) (client.Endpoint, []string, error) {
	if o.queueType != "" {
		queue, err := file.Catalog.LocateOne(foreignq.Query{Type: o.queueType, Label: o.Label})
		if err != nil {
			return client.Endpoint{}, nil, usageErrorf("%w", err)
		}
		o.Label = ""
		to, err := client.QueueEndpoint(file, queue, o.on)
		return to, args, err
	}
	if topic := file.Catalog.Topic(args[0]); topic != nil {
		to, err := client.TopicEndpoint(topic, o.on)
		return to, args[1:], err
	}
	to, err := client.FindEndpoint(file, args[0], o.on)
	return to, args[1:], err
}

func (o *sendOptions) sendCopies(in invocation, out *client.Sender, template *message.Message, input io.Reader) error {
	ctx, numbered := in.Context(), in.Flags().Changed("count")
	body, err := client.ReadBody(ctx, input)
	if err != nil {
		return err
	}
	for n := 1; n <= o.copies; n++ {
		m := o.fill(template, body)
		if number := strconv.Itoa(n); numbered {
			m.Body = bytes.ReplaceAll(body, []byte(numberPlaceholder), []byte(number))
			m.ID = strings.ReplaceAll(m.ID, numberPlaceholder, number)
		}
		if err := out.Add(ctx, m); err != nil {
			return err
		}
	}
	return out.Flush(ctx)
}
