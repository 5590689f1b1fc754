package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

type discoverOptions struct {
	match, foreignIn []string
	dump, collection string
	timeout          time.Duration
}

func (a *app) discoverCommand() *cobra.Command {
	var o discoverOptions
	cmd := &cobra.Command{
		Use:   "discover SYSTEM",
		Short: "Print catalog entries for the queues that exist on a system",
		Long: `Prints a "queues:" section with the system's queues that the catalog lacks, each at home where it is now.
Save it as a file that the configuration includes. Comments say what will not carry over to another system.
A queue that has no consumer by design, because it delays messages or collects dead letters, is commented out.

It asks the broker (RabbitMQ through its management_url), or reads a file: RabbitMQ's exported
definitions, or an MQSC dump.`,
		Example: `  qbridge discover legacy --foreign-in cloud > queues/legacy.yaml
  qbridge discover legacy --match 'billing.*' --file definitions.json
  dmpmqcfg -m QM1 -a | qbridge discover host --file -`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArgument(a.completeSystems),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.discover(cmd.Context(), args[0], o) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.match, "match", nil, "only queues whose names match this `glob`; may be repeated")
	flags.StringSliceVar(&o.foreignIn, "foreign-in", nil, "make each queue foreign in this `system`; may be repeated")
	flags.StringVar(&o.collection, "collection", "", "put the queues in this `collection`")
	flags.StringVar(&o.dump, "file", "", "read this `file`, or - for standard input, instead of asking the broker")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait for the broker's list")
	_ = cmd.RegisterFlagCompletionFunc("foreign-in", a.completeSystems)
	return cmd
}

func (a *app) discover(ctx context.Context, system string, o discoverOptions) error {
	file, err := a.load()
	if err != nil {
		return err
	}
	if err := o.check(file, system); err != nil {
		return err
	}
	found, err := a.listQueues(ctx, file, system, o)
	if err != nil {
		return fmt.Errorf("discover %s: %w", system, err)
	}
	found = slices.DeleteFunc(found, func(d connectors.Discovered) bool { return !o.matches(d.Name) })
	proposals := newProposer(file, system, o).propose(found)
	if err := a.printProposals(proposals); err != nil {
		return err
	}

	enabled := 0
	for _, p := range proposals {
		if p.leftOut == "" {
			enabled++
		}
	}
	a.notef("Found %s on %s: %d written, %d commented out, %d in the catalog already.",
		count(len(found), "queue"), system, enabled, len(proposals)-enabled, len(found)-len(proposals))
	return nil
}

func (o discoverOptions) check(file *config.File, system string) error {
	systems := append([]string{system}, o.foreignIn...)
	for i, name := range systems {
		if _, err := findSystem(file, name); err != nil {
			return err
		}
		if slices.Contains(systems[:i], name) {
			return usageErrorf("--foreign-in: the queues are on %s already", name)
		}
	}
	for _, glob := range o.match {
		if _, err := path.Match(glob, ""); err != nil {
			return usageErrorf("--match: %q is not a valid glob", glob)
		}
	}
	if o.collection != "" && config.CheckName(o.collection+"/queue") != nil {
		return usageErrorf("--collection: %q cannot be the part of a queue's name before the slash", o.collection)
	}
	return nil
}

func (o discoverOptions) matches(name string) bool {
	return len(o.match) == 0 || slices.ContainsFunc(o.match, func(glob string) bool {
		matched, _ := matchGlob(glob, name)
		return matched
	})
}

func (a *app) listQueues(ctx context.Context, file *config.File, system string, o discoverOptions) ([]connectors.Discovered, error) {
	engine, err := a.openEngine(file)
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	discoverer, ok := engine.System(system).(connectors.Discoverer)
	if !ok {
		return nil, usageErrorf("a system of kind %s cannot list its queues", file.Systems[system].Kind)
	}
	var dump io.Reader
	if o.dump == "-" {
		dump = a.Stdin
	} else if o.dump != "" {
		opened, err := os.Open(o.dump)
		if err != nil {
			return nil, usageErrorf("--file: %w", err)
		}
		defer opened.Close()
		dump = opened
	}
	if dump != nil { // PowerShell saves a command's output as UTF-16
		dump = transform.NewReader(dump, unicode.BOMOverride(transform.Nop))
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	return discoverer.Discover(ctx, dump)
}

func (a *app) printProposals(proposals []proposal) error {
	if a.json {
		for _, p := range proposals {
			if err := a.printJSON(p.object()); err != nil {
				return err
			}
		}
		return nil
	}
	lines := []string{"queues:"}
	for _, p := range proposals {
		for _, line := range p.lines() {
			lines = append(lines, "  "+safe(line))
		}
	}
	_, err := fmt.Fprintln(a.Stdout, strings.Join(lines, "\n"))
	return err
}
