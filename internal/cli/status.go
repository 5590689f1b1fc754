package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/wait"
)

type statusOptions struct {
	chosen     ops.Queues
	all, watch bool
	interval   time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [QUEUE...]",
		Short: "Show what each pipe of the running bridge is doing",
		Long: `Show each pipe's state, its counts since the bridge started, and what the brokers hold now: the backlog at its
source and the age of the oldest message there, what is unread at the home, the home's consumers, and dead letters.
A dash means that the broker does not tell. For each pipe that waits, it says why and what to do about it.
The exit code is 0 if the bridge answers.`,
		Example: `  qbridge status
  qbridge status --collection billing --watch
  qbridge status orders --json`,
		ValidArgsFunction: a.completeQueues,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.interval <= 0 {
				return usageErrorf("--interval must be positive")
			}
			var client *admin.Client
			if file, err := a.load(); err == nil {
				client = admin.NewClient(file)
			} else if client, err = a.clientForBrokenConfig(cmd.Context(), err); err != nil {
				return err
			}
			o.chosen.Names = args
			if o.watch {
				return a.watchStatus(cmd.Context(), client, o)
			}
			return a.printStatus(cmd.Context(), client, o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.chosen.Collection, "collection", "", "show the queues of this `collection`")
	flags.BoolVar(&o.all, "all", false, "also show the bridge's own pipes while they are idle")
	flags.BoolVarP(&o.watch, "watch", "w", false, "keep it live until interrupted")
	flags.DurationVar(&o.interval, "interval", time.Second, "how often --watch looks")
	return cmd
}

func (a *app) printStatus(ctx context.Context, client *admin.Client, o statusOptions) error {
	status, err := client.Flows(ctx, o.chosen)
	if err != nil {
		return asUsageIfUnknown(err)
	}
	if a.json {
		writeFaults(a.Stderr, status)
		return printEach(a, status.Pipes)
	}
	return writeStatus(a.Stdout, status, o.all)
}

// asUsageIfUnknown makes the bridge's "no such queue" a usage error.
func asUsageIfUnknown(err error) error {
	if refusal, ok := errors.AsType[*admin.Error](err); ok && refusal.Status == http.StatusNotFound {
		return usageErrorf("%w", err)
	}
	return err
}

// watchStatus redraws a terminal, and elsewhere prints each change. It outlasts a restart of the bridge.
func (a *app) watchStatus(ctx context.Context, client *admin.Client, o statusOptions) error {
	const clearScreen = "\x1b[H\x1b[2J"
	var previous string
	for {
		var frame bytes.Buffer
		buffered := *a
		buffered.Stdout, buffered.Stderr = &frame, io.Discard // a fault in each frame would flood it
		err := buffered.printStatus(ctx, client, o)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, ops.ErrUsage) {
			return err
		}
		out, text := a.Stdout, frame.String()
		if err != nil {
			out, text = a.Stderr, safeLines(err.Error())+"\n"
		}
		size, onScreen := a.screen()
		onScreen = onScreen && !a.json
		if onScreen {
			text = size.fit(text)
		}
		if text != previous {
			if onScreen {
				fmt.Fprint(a.Stdout, clearScreen)
			} else if previous != "" && !a.json {
				fmt.Fprintln(out)
			}
			fmt.Fprint(out, text)
			previous = text
		}
		if !wait.Sleep(ctx, o.interval) {
			return nil
		}
	}
}
