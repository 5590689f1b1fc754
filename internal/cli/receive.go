package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (a *app) receiveCommand() *cobra.Command {
	var (
		on, reply string
		take      taker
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
		RunE: func(cmd *cobra.Command, args []string) error {
			if take.wanted < 0 || take.timeout < 0 {
				return usageErrorf("--count and --timeout cannot be negative")
			}
			file, err := a.load()
			if err != nil {
				return err
			}
			from, err := findEndpoint(file, args[0], on)
			if err != nil {
				return err
			}
			engine, err := a.openEngine(file)
			if err != nil {
				return err
			}
			defer engine.Close()
			system := engine.System(from.system)

			take.handle = out.printDelivery
			if cmd.Flags().Changed("reply") {
				r := responder{a, file.Systems[from.system].Settings, &sender{system: system, timeout: brokerTimeout}, []byte(reply)}
				defer r.out.close()
				take.handle = func(d connectors.Delivery) error {
					if err := out.printDelivery(d); err != nil {
						return err
					}
					return r.answer(context.WithoutCancel(cmd.Context()), d)
				}
			}
			opening, cancel := context.WithTimeout(cmd.Context(), brokerTimeout)
			defer cancel()
			source, err := system.OpenSource(opening, from.address, connectors.SourceOptions{Application: true})
			if err == nil {
				a.log.Debug("waiting for messages", "queue", from.name, "system", from.system)
				err = take.run(cmd.Context(), source)
			}
			if err != nil {
				return from.failed("receive from", err)
			}
			return nil
		},
	}
	a.addOnFlag(cmd, &on)
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.IntVarP(&take.wanted, "count", "n", 1, "take this many; 0 goes on until interrupted, or until --timeout")
	flags.DurationVar(&take.timeout, "timeout", 0, "stop after waiting this long for a message (default: no limit)")
	flags.StringVar(&reply, "reply", "", "answer each message with this `text`")
	return cmd
}

// taker hands messages to handle, and removes each one that it has handled.
type taker struct {
	wanted  int           // 0 for no limit
	timeout time.Duration // for each wait; 0 for no limit
	handle  func(connectors.Delivery) error
}

// run closes the source.
func (t taker) run(ctx context.Context, source connectors.Source) (err error) {
	defer func() { err = cmp.Or(err, closeSoon(source)) }()
	for taken := 0; t.wanted == 0 || taken < t.wanted; {
		most := commandWindow
		if t.wanted > 0 {
			most = min(most, t.wanted-taken)
		}
		deliveries, err := t.next(ctx, source, most)
		switch ended := errors.Is(err, errInterrupted) || errors.Is(err, errNothingArrived); {
		case ended && t.wanted == 0:
			return nil
		case ended && taken > 0:
			return fmt.Errorf("%w, after %d of %d messages", err, taken, t.wanted)
		case err != nil:
			return err
		}
		if err := t.handleAll(ctx, source, deliveries); err != nil {
			return err
		}
		taken += len(deliveries)
	}
	return nil
}

var errNothingArrived = errors.New("nothing arrived")

func (t taker) next(ctx context.Context, source connectors.Source, most int) ([]connectors.Delivery, error) {
	waiting := ctx
	if t.timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, t.timeout)
		defer cancel()
	}
	deliveries, err := source.Receive(waiting, connectors.Demand{
		Messages: most, Bytes: commandWindowBytes, Window: most, WindowBytes: commandWindowBytes,
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, errInterrupted
	case err != nil && waiting.Err() != nil:
		return nil, fmt.Errorf("%w within %v", errNothingArrived, t.timeout)
	default:
		return deliveries, err
	}
}

func (t taker) handleAll(ctx context.Context, source connectors.Source, deliveries []connectors.Delivery) (err error) {
	handled := 0
	for _, d := range deliveries {
		if err = t.handle(d); err != nil {
			break
		}
		handled++
	}
	if handled == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), brokerTimeout)
	defer cancel()
	return errors.Join(err, source.Settle(ctx, handled))
}

// responder answers requests in their system's ordinary way.
type responder struct {
	*app
	settings connectors.Settings
	out      *sender
	body     []byte
}

// answer fails only if another attempt could succeed, so that a request whose caller has gone is still removed.
func (r responder) answer(ctx context.Context, d connectors.Delivery) error {
	request := d.Message
	if request.ReplyTo == "" {
		r.notef("qbridge: not answered: the message has no reply address")
		return nil
	}
	to, err := connectors.ReplyAddress(r.settings, request.ReplyTo)
	if err != nil {
		r.notef("qbridge: not answered: %v", err)
		return nil
	}
	reply := &message.Message{Body: r.body}
	reply.CorrelationID = cmp.Or(request.CorrelationID, request.ID)
	reply.Persistent = request.Persistent && !to.Traits().Temporary
	if d.Answer != nil {
		reply.CorrelationID = cmp.Or(d.Answer.CorrelationID, reply.CorrelationID)
		reply.ID, reply.Native = d.Answer.ID, d.Answer.Native
	}
	r.out.to = to
	switch err := r.out.sendOne(ctx, reply); {
	case errors.Is(err, connectors.ErrNoQueue), errors.Is(err, connectors.ErrRejected):
		r.notef("qbridge: not answered: %v", err)
	case err != nil:
		return fmt.Errorf("answer to %s: %w", to, err)
	}
	return nil
}
