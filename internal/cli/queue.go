package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/ops"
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
		RunE:              func(cmd *cobra.Command, args []string) error { return a.addQueue(cmd.Context(), args[0], o) },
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

func (a *app) addQueue(ctx context.Context, name string, o queueAddOptions) error {
	if _, err := a.load(); err != nil {
		return err
	}
	entry, err := o.entry(name)
	if err != nil {
		return err
	}
	planned, err := config.Add(a.configPath, a.Kinds, entry, o.file)
	if err != nil {
		return refusedEdit(err)
	}
	return a.finishQueueEdit(ctx, planned, "added", []string{name}, o.dryRun, nil)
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

// refusedEdit keeps only the text of err. Printed as config.Problems, it would seem to be about the file on disk.
func refusedEdit(err error) error { return usageErrorf("%s", err.Error()) }

type queueRemoveOptions struct {
	collection    string
	quietFor      time.Duration
	force, dryRun bool
}

func (a *app) queueRemoveCommand() *cobra.Command {
	var o queueRemoveOptions
	cmd := &cobra.Command{
		Use:   "remove [QUEUE|GLOB...]",
		Short: "Take queues out of the catalog",
		Long: `Takes queues out of the catalog and out of its exchanges, once nothing needs their stand-ins. It refuses while one holds
messages, has a consumer or a delay queue that feeds it, or is not proved to have been quiet, and while the queue has dead letters.
It deletes nothing on any broker: what is sent to a stand-in afterwards stays there.`,
		Example:           "  qbridge queue remove orders\n  qbridge queue remove --collection billing --quiet-for 24h",
		ValidArgsFunction: a.completeQueues,
		RunE:              a.withEngine(func(in invocation) error { return a.removeQueues(in, o) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.collection, "collection", "", "every queue of this `collection`")
	addQuietFor(cmd, &o.quietFor)
	flags.BoolVar(&o.force, "force", false, "remove it without any check")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the edit, and change nothing")
	return cmd
}

func (a *app) removeQueues(in invocation, o queueRemoveOptions) error {
	ctx := in.Context()
	queues, err := ops.ChooseQueues(in.file, in.args, o.collection)
	if err != nil {
		return err
	}
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	planned, err := config.Remove(a.configPath, a.Kinds, names)
	if err != nil {
		return refusedEdit(err)
	}
	if o.force {
		return a.finishQueueEdit(ctx, planned, "removed", names, o.dryRun, nil)
	}
	env := a.retirementEnv(in.file, in.engine)
	if err := a.printFindings(env.CheckQueues(ctx, queues, o.quietFor), "Nothing was removed. --force skips these checks"); err != nil {
		return err
	}
	return a.finishQueueEdit(ctx, planned, "removed", names, o.dryRun, func() error {
		late, err := env.ReleaseQueues(ctx, queues, planned)
		return cmp.Or(err, a.printFindings(late, "The edit was taken back, so nothing was removed"))
	})
}

// queueEdit is the result of queue add and queue remove.
type queueEdit struct {
	Action   string   `json:"action"`
	Queues   []string `json:"queues"`
	Files    []string `json:"files"`
	Written  bool     `json:"written"`
	Reloaded bool     `json:"reloaded"`
	Diff     string   `json:"diff"`
}

// finishQueueEdit calls confirm, unless that is nil, once the edit is written.
func (a *app) finishQueueEdit(ctx context.Context, planned *config.Edit, action string, names []string, dryRun bool, confirm func() error) error {
	var err error
	result := queueEdit{Action: action, Queues: names}
	if !dryRun {
		err = planned.Write()
		result.Written = err == nil
	}
	if errors.Is(err, config.ErrReadOnly) {
		err = fmt.Errorf("%w; make the edit above where the file comes from, and the bridge will reload it", err)
	} else if err != nil {
		return err
	}
	if result.Written {
		result.Reloaded, err = a.reloadBridge(ctx, planned.File)
		if err != nil {
			result.Reloaded, err = false, fmt.Errorf("the file is changed, but the bridge did not confirm its reload: %w", err)
		}
	}
	if result.Written && confirm != nil {
		if err := confirm(); err != nil {
			return err
		}
	}
	result.Files, result.Diff = planned.Paths(), planned.Diff()

	switch {
	case a.json:
		return errors.Join(err, a.printJSON(result))
	case !result.Written:
		fmt.Fprint(a.Stdout, safeLines(result.Diff))
	case result.Reloaded:
		a.printf("%s: %s %s; the bridge has reloaded", strings.Join(result.Files, ", "), action, strings.Join(names, ", "))
	default:
		a.printf("%s: %s %s", strings.Join(result.Files, ", "), action, strings.Join(names, ", "))
	}
	return err
}
