package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/cli/demo"
	"github.com/qbridge/qbridge/internal/ops/client"
)

func (a *app) demoCommand() *cobra.Command {
	var (
		rabbitMQ, listen string
		serve            bool
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show the bridge at work, with nothing installed",
		Long: `Start two embedded NATS systems and a simulated MSMQ computer, bridge messages between them,
and check what arrives and what is parked. It uses free loopback ports and a temporary directory,
and leaves nothing behind.`,
		Example: `  qbridge demo
  qbridge demo --rabbitmq amqp://guest:guest@localhost:5672/
  qbridge demo --serve`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rabbitMQ != "" && !strings.HasPrefix(rabbitMQ, "amqp://") && !strings.HasPrefix(rabbitMQ, "amqps://") {
				return usageErrorf("--rabbitmq takes a URL such as amqp://user:password@localhost:5672/")
			}
			options := demo.Options{Kinds: a.Kinds, Log: a.log, RabbitMQ: connectors.URL(rabbitMQ), Console: serve || listen != "", Listen: listen}
			if !cmd.Flags().Changed("log-level") {
				options.Log = slog.New(slog.DiscardHandler)
			}
			return a.runDemo(cmd.Context(), options)
		},
	}
	cmd.Flags().StringVar(&rabbitMQ, "rabbitmq", "", "put the RabbitMQ at this `URL` on one side; the demo deletes its queues afterwards")
	cmd.Flags().BoolVar(&serve, "serve", false, "keep running with live traffic, and serve the console")
	cmd.Flags().StringVar(&listen, "listen", "", "like --serve, with the console at this `host:port`")
	return cmd
}

func (a *app) runDemo(ctx context.Context, options demo.Options) (err error) {
	began, out := time.Now(), newDemoOutput(a)
	out.line("%s", out.styled(styleBold, "qbridge demo: three queuing systems, and one bridge between them"))
	starting, cancel := context.WithTimeout(ctx, demo.Timeout)
	defer cancel()
	d, err := demo.Start(starting, options)
	if err != nil {
		return fmt.Errorf("start the demo: %w", err)
	}
	defer func() { err = errors.Join(err, d.Close()) }()

	out.introduction(d.Systems)
	checks := 0
	passed := d.Tour(ctx, func(step demo.Step) {
		checks++
		if ctx.Err() == nil {
			out.step(step)
		}
	})
	switch {
	case ctx.Err() != nil:
		return client.ErrInterrupted
	case !passed:
		return errors.New("the demo failed; --log-level info shows the bridge's log")
	}
	out.line("\n%s in %.1f s.\n", out.styled(styleGood, fmt.Sprintf("All %d checks passed", checks)), time.Since(began).Seconds())
	if !options.Console {
		out.line("Next:\n  qbridge demo --serve   watch live traffic in the console\n  qbridge init           write a configuration of your own")
		return nil
	}
	out.consoleAddress(d)
	return d.Traffic(ctx)
}

// Styles, as the parameters of a terminal's escape sequence.
const (
	styleBold  = "1"
	styleFaint = "2"
	styleGood  = "1;32"
	styleNote  = "1;33"
	styleBad   = "1;31"
)

// demoOutput prints the demo as text or, with --json, as objects.
type demoOutput struct {
	*app
	colour bool
}

func newDemoOutput(a *app) demoOutput {
	// The older console of Windows prints escape sequences as they are.
	capable := os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
	return demoOutput{a, a.onTerminal() && capable && os.Getenv("NO_COLOR") == ""}
}

func (o demoOutput) styled(style, text string) string {
	if !o.colour {
		return safe(text)
	}
	return "\x1b[" + style + "m" + safe(text) + "\x1b[0m"
}

func (o demoOutput) line(format string, args ...any) {
	if !o.json {
		fmt.Fprintf(o.Stdout, format+"\n", args...)
	}
}

func (o demoOutput) object(object any) {
	if o.json {
		_ = o.printJSON(object) // as for a line of text, a failed write does not stop the demo
	}
}

func (o demoOutput) introduction(systems []demo.System) {
	o.line("")
	for _, s := range systems {
		o.object(s)
		o.line("  %s %-26s %s", o.styled(styleBold, fmt.Sprintf("%-8s", s.Name)), s.Kind, o.styled(styleFaint, s.Address))
	}
	o.line("\nThe catalog says where each queue lives, and where else applications may send to it:\n")
	for line := range strings.Lines(demo.Catalog) {
		o.line("  %s", o.styled(styleFaint, strings.TrimSuffix(line, "\n")))
	}
	o.line("\nEach application uses its own system's client, and knows nothing of the bridge:\n")
}

func (o demoOutput) step(step demo.Step) {
	o.object(step)
	style := styleGood
	if step.Failed() {
		style = styleBad
	} else if step.Outcome == "parked" {
		style = styleNote
	}
	outcome := o.styled(style, fmt.Sprintf("%-8s", step.Outcome))
	o.line("  %s  %-9s  %-15s  %s", outcome, step.Queue, step.From+" → "+step.To, safe(step.Seen))
	if step.Remark != "" {
		o.line("%40s%s", "", o.styled(styleFaint, step.Remark))
	}
}

func (o demoOutput) consoleAddress(d *demo.Demo) {
	file := d.Daemon.File()
	where := struct {
		Console   string `json:"console"`
		TokenFile string `json:"token_file"`
		Config    string `json:"config"`
	}{"http://" + d.Daemon.HTTPAddr() + "/", admin.TokenPath(file), file.Path}
	o.object(where)
	o.line("The demo keeps running, with live traffic, until Ctrl-C.\n")
	o.line("  Console    %s", o.styled(styleBold, where.Console))
	o.line("  Its token  cat %s", safe(where.TokenFile))
	o.line("  Commands   qbridge -c %s status --watch", safe(where.Config))
	o.line("             qbridge -c %s dead list", safe(where.Config))
}
