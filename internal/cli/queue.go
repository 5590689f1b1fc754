package cli

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/retire"
	"github.com/qbridge/qbridge/message"
)

func (a *app) queueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "Define or retire a queue, also while the bridge runs",
		Long: `Edits the configuration, keeping its comments and layout, and has the running bridge reload it.
Where the file is read-only, it prints the edit instead and exits 1.`,
	}
	cmd.AddCommand(a.queueAddCommand(), a.queueRemoveCommand())
	return cmd
}

type queueAddOptions struct {
	home, queueType, label, file   string
	foreignIn, addresses, settings []string
	dryRun                         bool
}

func (a *app) queueAddCommand() *cobra.Command {
	var o queueAddOptions
	cmd := &cobra.Command{
		Use:   "add QUEUE",
		Short: "Add a queue to the catalog",
		Long:  "Adds a queue to the catalog. The bridge creates its stand-ins; 'qbridge provision' creates a missing home.",
		Example: `  qbridge queue add orders --home cloud --foreign-in legacy
  qbridge queue add billing/invoices --address cloud=invoices.new --set delivery=exactly-once`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withState(func(in invocation) error {
			entry, err := o.entry(in.args[0])
			if err != nil {
				return err
			}
			return a.printQueueEdit(in.AddQueue(in.Context(), entry, o.file, o.dryRun))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.home, "home", "", "the `system` where it lives (default: its collection's)")
	flags.StringSliceVar(&o.foreignIn, "foreign-in", nil, "a `system` on which it has a stand-in; may be repeated")
	flags.StringArrayVar(&o.addresses, "address", nil, "its native address, as `system=address`; may be repeated")
	flags.StringVar(&o.queueType, "type", "", "its type, a `GUID`")
	flags.StringVar(&o.label, "label", "", "its `label`")
	flags.StringArrayVar(&o.settings, "set", nil, "any other setting, as `key=value`; may be repeated")
	flags.StringVar(&o.file, "file", "", "the included `file` to add it to (default: that of its collection's queues, or the main one)")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the edit, and change nothing")
	return cmd
}

func (o queueAddOptions) entry(name string) (edit.Entry, error) {
	entry := edit.Entry{Name: name, Home: o.home, ForeignIn: o.foreignIn}
	for _, pair := range o.addresses {
		system, address, ok := strings.Cut(pair, "=")
		if !ok {
			return entry, usageErrorf("--address takes SYSTEM=ADDRESS, not %q", pair)
		}
		entry.Addresses.Add(system, message.String(address))
	}
	if o.queueType != "" {
		entry.Settings.Add("type", message.String(o.queueType))
	}
	if o.label != "" {
		entry.Settings.Add("label", message.String(o.label))
	}
	for _, pair := range o.settings {
		key, text, ok := strings.Cut(pair, "=")
		if !ok {
			return entry, usageErrorf("--set takes KEY=VALUE, not %q", pair)
		}
		entry.Settings.Add(key, settingValue(text))
	}
	return entry, nil
}

// settingValue keeps quotes off numbers and booleans.
func settingValue(text string) message.Value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) == text {
		return message.Int64(n)
	}
	if text == "true" || text == "false" {
		return message.Bool(text == "true")
	}
	return message.String(text)
}

func (a *app) queueRemoveCommand() *cobra.Command {
	var collection string
	var force bool
	o := retire.Options{Found: a.printFindings}
	cmd := &cobra.Command{
		Use:   "remove [QUEUE|GLOB...]",
		Short: "Take queues out of the catalog",
		Long: `Takes queues out of the catalog and out of its exchanges, once nothing needs their stand-ins. It refuses while one holds
messages, has a consumer or a delay queue that feeds it, or is not proved to have been quiet, and while the queue has dead letters.
It deletes nothing on any broker: what is sent to a stand-in afterwards stays there.`,
		Example:           "  qbridge queue remove orders\n  qbridge queue remove --collection billing --quiet-for 24h",
		ValidArgsFunction: a.completeQueues,
		RunE: a.withEnv(func(in invocation) error {
			queues, err := ops.ChooseQueues(in.File, in.args, collection)
			if err != nil {
				return err
			}
			return a.printQueueEdit(retire.Queues(in.Context(), in.Env, queues, force, o))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&collection, "collection", "", "every queue of this `collection`")
	addQuietFor(cmd, &o.QuietFor)
	flags.BoolVar(&force, "force", false, "remove it without any check")
	flags.BoolVar(&o.DryRun, "dry-run", false, "print the edit, and change nothing")
	return cmd
}

// printQueueEdit prints the result, if there is one, and passes its error on.
func (a *app) printQueueEdit(result *ops.QueueEdit, err error) error {
	switch {
	case result == nil:
	case a.json:
		return errors.Join(err, a.printJSON(result))
	case !result.Written:
		a.sayLines(result.Diff)
	case result.Reloaded:
		a.printf("%s: %s %s; the bridge has reloaded", strings.Join(result.Files, ", "), result.Action, strings.Join(result.Queues, ", "))
	default:
		a.printf("%s: %s %s", strings.Join(result.Files, ", "), result.Action, strings.Join(result.Queues, ", "))
	}
	return err
}
