package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

func (a *app) explainCommand() *cobra.Command {
	var from string
	var wide bool
	cmd := &cobra.Command{
		Use:   "explain QUEUE [SAMPLE]",
		Short: "Show how a message would be converted, field by field",
		Long: `Take a message from a stand-in to the queue's home, with no broker. Show each field at the
source, the rules that touch it, its native form at the home, and whether it rides in the
extension or is lost. Exit 1 if the message would not be delivered.

SAMPLE is a message in a YAML or JSON file; one is built in. For example:

  label: order
  expires_at: 30s
  headers: {tenant: acme, retries: !int32 3}
  body: '{"total": 12}'`,
		Example: `  qbridge explain orders --from legacy
  qbridge explain orders --from legacy order.yaml`,
		Args: cobra.RangeArgs(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault // the sample's file
			}
			return a.completeQueues(cmd, args, prefix)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			file, err := a.load()
			if err != nil {
				return err
			}
			queue, err := findRehearsed(file, args[0], from)
			if err != nil {
				return err
			}
			r, err := newRehearsal(file, a.sampleReader(), queue, from)
			if err != nil {
				return usageErrorf("--from: %w", err)
			}
			m := builtInSample(r.samples.Now)
			if len(args) > 1 {
				if m, err = readSample(r.samples, args[1]); err != nil {
					return usageErrorf("%w", err)
				}
			}
			return a.explain(r, r.try(m), wide)
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "the `system` that the message is sent on (default: the only one)")
	cmd.Flags().BoolVar(&wide, "wide", false, "do not shorten long values")
	_ = cmd.RegisterFlagCompletionFunc("from", a.completeSystems)
	return cmd
}

func builtInSample(now time.Time) *message.Message {
	return &message.Message{
		Properties: message.Properties{
			ID: "order-1042", CorrelationID: "cart-77", Label: "order.created", ContentType: "application/json",
			User: "alice", App: "shop", SentAt: now, ExpiresAt: now.Add(time.Hour), Priority: 5, HasPriority: true, Persistent: true,
		},
		Headers: message.Fields{
			{Name: "tenant", Value: message.String("acme")},
			{Name: "city", Value: message.String("Zürich")},
			{Name: "retries", Value: message.Int32(3)},
		},
		Body: []byte(`{"total": 12}`),
	}
}

func readSample(reader sample.Reader, path string) (*message.Message, error) {
	node, err := config.ReadYAML(path)
	if err != nil {
		return nil, err
	}
	if node == nil {
		return nil, errors.New(path + " is empty")
	}
	m, err := reader.Message(node)
	if err != nil {
		return nil, placed(path, err)
	}
	return m, nil
}

// What becomes of a field.
const (
	fateNative     = "native"
	fateExtension  = "extension"
	fateLost       = "lost"
	fateRemoved    = "removed"
	fateAdded      = "added"
	fateNotSent    = "not sent"
	fateTranslated = "translated"
)

// explainedField is one row of the table, and one line of JSON.
type explainedField struct {
	Field  string          `json:"field,omitempty"`
	Source string          `json:"source,omitempty"`
	Rules  []explainedRule `json:"rules,omitempty"`
	Result string          `json:"result,omitempty"` // after the rules
	Native []string        `json:"native,omitempty"`
	Fate   string          `json:"fate,omitempty"`
}

type explainedRule struct {
	At   string `json:"at"`
	Rule string `json:"rule"`
}

func (r rehearsal) explainFields(t *trial) (rows []explainedField) {
	source := slices.Concat(t.given.Arrival.Sorted(), sample.Flatten(&t.given))
	result := append(sample.Flatten(&t.converted), r.route(t)...)
	delivered := r.delivered(t)
	names := slices.DeleteFunc(distinctNames(slices.Concat(source, result)), func(name string) bool { return name == sample.Body })
	names = append(names, sample.Body)
	for _, name := range names {
		before, after := valuesNamed(source, name), valuesNamed(result, name)
		row := explainedField{Field: name, Source: spellValues(name, before), Rules: rulesTouching(t.steps, name), Result: spellValues(name, after)}
		for _, native := range t.preview.Native {
			if native.From == name {
				row.Native = append(row.Native, native.Name+": "+native.Value)
			}
		}
		if t.stopped == nil {
			row.Fate = t.fate(name, after, valuesNamed(delivered, name))
		}
		rows = append(rows, row)
	}
	for _, native := range t.preview.Native {
		if !slices.Contains(names, native.From) {
			rows = append(rows, explainedField{Field: native.From, Native: []string{native.Name + ": " + native.Value}, Fate: fateAdded})
		}
	}
	return rows
}

func (t *trial) fate(name string, sent, delivered []message.Value) string {
	switch _, arrival := t.given.Arrival.Get(name); {
	case len(sent) == 0 && arrival:
		return fateNotSent
	case len(sent) == 0:
		return fateRemoved
	case !slices.EqualFunc(sent, delivered, message.Value.Equal):
		return fateLost
	case name == message.PropertyReplyTo.String() && t.returnAddress:
		return fateTranslated
	case slices.Contains(t.preview.Carried, name):
		return fateExtension
	default:
		return fateNative
	}
}

func rulesTouching(steps []mapping.Step, name string) []explainedRule {
	return distinctRules(slices.DeleteFunc(slices.Clone(steps), func(step mapping.Step) bool { return step.From != name && step.To != name }))
}

func distinctRules(steps []mapping.Step) (rules []explainedRule) {
	for _, step := range steps {
		if rule := (explainedRule{step.Origin, step.Rule}); !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}

func (a *app) explain(r rehearsal, t trial, wide bool) error {
	rows := r.explainFields(&t)
	var err error
	if a.json {
		err = printEach(a, rows)
	} else {
		err = a.printExplanation(r, rows, distinctRules(t.steps), wide)
	}
	if t.stopped != nil {
		return fmt.Errorf("the message would not be delivered: %w", t.stopped)
	}
	return err
}

func (a *app) printExplanation(r rehearsal, rows []explainedField, rules []explainedRule, wide bool) error {
	const columnWidth = 40
	fit := func(text string) string {
		if !wide && len(text) > columnWidth {
			return clip.Text(text, columnWidth-len("...")) + "..."
		}
		return cmp.Or(text, "-")
	}
	c := r.crossing
	a.printf("%s: from %s (%s) to %s (%s)", c.Queue, c.Source, c.SourceKind, c.Destination, c.DestinationKind)
	a.printf("")
	fields := newTable(a.Stdout, "FIELD", "AT THE SOURCE", "RULES", "AT THE HOME", "FATE")
	for _, row := range rows {
		var marks []string
		for _, rule := range row.Rules {
			marks = append(marks, fmt.Sprintf("[%d]", slices.Index(rules, rule)+1))
		}
		home := strings.Join(row.Native, ", ")
		if home == "" && row.Fate == fateNative {
			home = row.Result
		}
		fields.row(fit(row.Field), fit(row.Source), fit(strings.Join(marks, "")), fit(home), row.Fate)
	}
	if err := fields.flush(); err != nil || len(rules) == 0 {
		return err
	}
	a.printf("")
	legend := newTable(a.Stdout)
	for i, rule := range rules {
		legend.row(fmt.Sprintf("[%d]", i+1), rule.At, rule.Rule)
	}
	return legend.flush()
}
