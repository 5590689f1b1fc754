package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/ops/discover"
)

type discoverOptions struct {
	discover.Options
	file    string
	timeout time.Duration
}

func (a *app) discoverCommand() *cobra.Command {
	var o discoverOptions
	cmd := &cobra.Command{
		Use:   "discover SYSTEM",
		Short: "Print catalog entries for the queues and exchanges that exist on a system",
		Long: `Prints a "queues:" section with the system's queues that the catalog lacks, each at home where it is now.
Save it as a file that the configuration includes. Comments say what will not carry over to another system.
A queue that has no consumer by design, because it delays messages or collects dead letters, is commented out.
What gets no entry at all, such as a temporary queue or another virtual host, is named on standard error.

With --foreign-in it also prints an "exchanges:" section for RabbitMQ. An exchange that would not route exactly
the same elsewhere is commented out, with what to do instead. Celery's exchange for commands becomes a topic.

It asks the broker (RabbitMQ through its management_url), or reads a file: RabbitMQ's exported
definitions, or an MQSC dump.`,
		Example: `  qbridge discover legacy --foreign-in cloud > queues/legacy.yaml
  qbridge discover legacy --match 'billing.*' --file definitions.json
  dmpmqcfg -m QM1 -a | qbridge discover host --file -`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArgument(a.completeSystems),
		RunE:              a.withEnv(func(in invocation) error { return a.discover(in, in.args[0], o) }),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.Match, "match", nil, "only queues whose names match this `glob`; may be repeated")
	flags.StringSliceVar(&o.ForeignIn, "foreign-in", nil, "make each queue foreign in this `system`; may be repeated")
	flags.StringVar(&o.Collection, "collection", "", "put the queues in this `collection`")
	flags.StringVar(&o.file, "file", "", "read this `file`, or - for standard input, instead of asking the broker")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait for the broker's list")
	return cmd
}

func (a *app) discover(in invocation, system string, o discoverOptions) error {
	if o.file == "-" {
		o.Dump = a.Stdin
	} else if o.file != "" {
		opened, err := os.Open(o.file)
		if err != nil {
			return usageErrorf("discover %s: --file: %w", system, err)
		}
		defer opened.Close()
		o.Dump = opened
	}
	ctx, cancel := context.WithTimeout(in.Context(), o.timeout)
	defer cancel()
	found, err := discover.Run(ctx, in.File, system, in.Bridge.System(system), o.Options)
	if err != nil {
		return err
	}
	proposals := found.Proposals
	if err := a.printProposals(found); err != nil {
		return err
	}

	for _, skipped := range found.Skipped {
		a.notef("Passed over %s", describeSkipped(skipped))
	}
	enabled := 0
	for _, p := range proposals {
		if p.LeftOut == "" {
			enabled++
		}
	}
	a.notef("Found %s on %s: %d written, %d commented out, %d in the catalog already.",
		count(len(proposals)+found.Known, "queue"), system, enabled, len(proposals)-enabled, found.Known)
	a.summarizeExchanges(found, system)
	return nil
}

func (a *app) summarizeExchanges(found discover.Result, system string) {
	leftOut := 0
	for _, e := range found.Exchanges {
		if len(e.LeftOut) > 0 {
			leftOut++
			a.notef("Left out exchange %s: %s", e.Entry.Name, strings.Join(e.LeftOut, "; and "))
		}
	}
	for _, sentence := range found.Unlisted {
		a.notef("Note that %s", sentence)
	}
	if all := len(found.Exchanges) + len(found.Topics) + found.KnownExchanges; all > 0 {
		a.notef("Found %s on %s: %d written, %d commented out, %d in the catalog already.",
			count(all, "exchange"), system, all-found.KnownExchanges-leftOut, leftOut, found.KnownExchanges)
	}
}

func describeSkipped(s discover.Skipped) string {
	const mostNames = 20
	switch {
	case len(s.Names) == 0:
		return s.Reason
	case s.Exchanges:
		return fmt.Sprintf("%s (%s): %s", count(len(s.Names), "exchange"), s.Reason, strings.Join(s.Names, ", "))
	}
	names := strings.Join(s.Names[:min(len(s.Names), mostNames)], ", ")
	if more := len(s.Names) - mostNames; more > 0 {
		names += fmt.Sprintf(" and %d more, which --match can select", more)
	}
	return fmt.Sprintf("%s (%s): %s", count(len(s.Names), "queue"), s.Reason, names)
}

func (a *app) printProposals(found discover.Result) error {
	if a.json {
		return errors.Join(printEachAs(a, found.Proposals, newProposalObject), printEachAs(a, found.Exchanges, newExchangeObject),
			printEachAs(a, found.Topics, newTopicObject))
	}
	lines := []string{"queues:"}
	for _, p := range found.Proposals {
		var leftOut []string
		if p.LeftOut != "" {
			leftOut = []string{p.LeftOut}
		}
		lines = append(lines, entryLines(p.Entry.Lines(entryStep), p.Notes, leftOut)...)
	}
	if len(found.Exchanges) > 0 {
		lines = append(lines, "exchanges:")
	}
	for _, e := range found.Exchanges {
		entry := e.Entry.Lines(entryStep)
		if e.Entry.Type == "" {
			entry = entry[:1]
		}
		lines = append(lines, entryLines(entry, e.Notes, e.LeftOut)...)
	}
	_, err := fmt.Fprintln(a.Stdout, strings.Join(append(lines, topicLines(found.Topics)...), "\n"))
	return err
}

func topicLines(proposals []discover.TopicProposal) []string {
	if len(proposals) == 0 {
		return nil
	}
	topics, mappings := []string{"topics:"}, []string{"mappings:"}
	for _, t := range proposals {
		entry := t.Entry.Lines(entryStep)
		topics = append(topics, entryLines(entry, t.Notes, nil)...)
		mappings = append(mappings, entryLines([]string{entry[0], strings.Repeat(" ", entryStep) + "- " + edit.FlowMap(t.Rule)}, nil, nil)...)
	}
	return append(topics, mappings...)
}

const entryStep = 2

// entryLines returns an entry with its notes inside, so that they go wherever it goes.
func entryLines(entry, notes, leftOut []string) (lines []string) {
	indent, comment := strings.Repeat(" ", entryStep), ""
	for _, reason := range leftOut {
		lines, comment = append(lines, indent+"# Left out: "+safe(reason)), "# "
	}
	for i, note := range notes {
		entry = slices.Insert(entry, 1+i, indent+"# "+note)
	}
	for _, line := range entry {
		lines = append(lines, indent+comment+safe(line))
	}
	return lines
}

type exchangeObject struct {
	Exchange  string              `json:"exchange"`
	Type      string              `json:"type,omitempty"`
	Addresses map[string]string   `json:"addresses"`
	Bindings  map[string][]string `json:"bindings"`
	Notes     []string            `json:"notes,omitempty"`
	LeftOut   string              `json:"left_out,omitempty"`
}

func newExchangeObject(e discover.ExchangeProposal) exchangeObject {
	bindings := map[string][]string{}
	for _, b := range e.Entry.Bindings {
		bindings[b.Queue] = append([]string{}, b.Keys...)
	}
	return exchangeObject{e.Entry.Name, e.Entry.Type, e.Addresses, bindings, e.Notes, strings.Join(e.LeftOut, "; and ")}
}

type topicObject struct {
	Topic     string            `json:"topic"`
	Exchange  string            `json:"exchange"`
	Addresses map[string]string `json:"addresses"`
	Notes     []string          `json:"notes,omitempty"`
}

func newTopicObject(t discover.TopicProposal) topicObject {
	return topicObject{t.Entry.Name, t.Entry.Name, t.Addresses, t.Notes}
}

type proposalObject struct {
	view.Queue
	Notes   []string `json:"notes,omitempty"`
	LeftOut string   `json:"left_out,omitempty"`
}

func newProposalObject(p discover.Proposal) proposalObject {
	at := view.Queue{Queue: p.Entry.Name, Home: p.Entry.Home, ForeignIn: append([]string{}, p.Entry.ForeignIn...), Addresses: p.Addresses}
	at.Type, at.Label = p.Type, p.Label
	return proposalObject{at, p.Notes, p.LeftOut}
}
