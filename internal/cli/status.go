package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin"
)

type statusOptions struct {
	chosen     admin.Queues
	all, watch bool
	interval   time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [QUEUE...]",
		Short: "Show what each pipe of the running bridge is doing",
		Long: `Show each pipe's state and its counts since the bridge started, and for each pipe that waits,
why and what to do about it. The exit code is 0 if the bridge answers.`,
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
	status, err := client.Status(ctx, o.chosen)
	if err != nil {
		return asUsageIfUnknown(err)
	}
	if a.json {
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
		buffered.Stdout = &frame
		err := buffered.printStatus(ctx, client, o)
		if ctx.Err() != nil {
			return nil
		}
		if errors.As(err, new(*exitError)) {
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
		select {
		case <-time.After(o.interval):
		case <-ctx.Done():
			return nil
		}
	}
}

// countColumns add up to the first. The rare ones are shown only once some pipe has any.
var countColumns = []countColumn{
	{"TAKEN", false, func(p bridge.PipeStatus) int64 { return p.Taken }},
	{"DELIVERED", false, func(p bridge.PipeStatus) int64 { return p.Delivered }},
	{"PARKED", false, func(p bridge.PipeStatus) int64 { return p.Parked }},
	{"EXPIRED", false, func(p bridge.PipeStatus) int64 { return p.Expired }},
	{"DUPLICATES", true, func(p bridge.PipeStatus) int64 { return p.Duplicates }},
	{"DROPPED", true, func(p bridge.PipeStatus) int64 { return p.Dropped }},
	{"DISCARDED", true, func(p bridge.PipeStatus) int64 { return p.Discarded }},
	{"RETURNED", true, func(p bridge.PipeStatus) int64 { return p.Returned }},
	{"IN FLIGHT", false, func(p bridge.PipeStatus) int64 { return p.InFlight }},
}

type countColumn struct {
	title string
	rare  bool
	of    func(bridge.PipeStatus) int64
}

func writeStatus(w io.Writer, status admin.Status, all bool) error {
	columns := slices.DeleteFunc(slices.Clone(countColumns), func(c countColumn) bool {
		return c.rare && !slices.ContainsFunc(status.Pipes, func(p bridge.PipeStatus) bool { return c.of(p) > 0 })
	})
	titles := []string{"QUEUE", "FROM", "TO", "STATE"}
	for _, c := range columns {
		titles = append(titles, c.title)
	}
	t := newTable(w, titles...)
	var rows int
	var parked int64
	for _, p := range status.Pipes {
		if idleAndOwn := p.To == "" && p.Taken == 0 && p.State != bridge.Waiting; idleAndOwn && !all {
			continue
		}
		rows++
		parked += p.Parked
		cells := []string{p.Queue, p.From, cmp.Or(p.To, "(any)"), string(p.State)}
		for _, c := range columns {
			cells = append(cells, strconv.FormatInt(c.of(p), 10))
		}
		t.row(cells...)
	}
	if rows == 0 {
		fmt.Fprintln(w, "The bridge runs, but has no pipe to show: a queue is bridged once its foreign_in names a system.")
	} else if err := t.flush(); err != nil {
		return err
	}
	writeWaitReasons(w, status.Pipes)
	if parked > 0 {
		fmt.Fprintf(w, "\n%s parked since the start: see 'qbridge dead list'\n", count(parked, "message"))
	}
	if status.ReloadError != "" {
		fmt.Fprintf(w, "\nThe last reload failed, so an older configuration is in force:\n%s\n", safeLines(status.ReloadError))
	}
	return nil
}

// writeWaitReasons gives each reason once, because one outage stops many pipes.
func writeWaitReasons(w io.Writer, pipes []bridge.PipeStatus) {
	const mostNamed = 3
	var reasons []string
	held := map[string][]bridge.PipeStatus{}
	for _, p := range pipes {
		if p.State == bridge.Waiting {
			if held[p.Reason] == nil {
				reasons = append(reasons, p.Reason)
			}
			held[p.Reason] = append(held[p.Reason], p)
		}
	}
	for _, reason := range reasons {
		var names []string
		for _, p := range held[reason][:min(len(held[reason]), mostNamed)] {
			names = append(names, p.Queue+" from "+p.From)
		}
		if others := len(held[reason]) - len(names); others > 0 {
			names = append(names, count(others, "other"))
		}
		first := slices.MinFunc(held[reason], func(a, b bridge.PipeStatus) int { return a.Since.Compare(b.Since) })
		fmt.Fprintf(w, "\nWaiting since %s: %s\n", first.Since.Local().Format(time.DateTime), safe(strings.Join(names, ", ")))
		fmt.Fprintf(w, "  why:   %s\n", safe(reason))
		if first.Advice != "" {
			fmt.Fprintf(w, "  to do: %s\n", safe(first.Advice))
		}
	}
}
