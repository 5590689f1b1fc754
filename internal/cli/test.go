package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/message"
)

func (a *app) testCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test [FILE...]",
		Short: "Run the examples of the mapping rules",
		Long: `Take each example from a stand-in to its queue's home, with no broker, and show how the result
differs from what it wants. Exit 1 if any fails.

Examples are under "tests" in the configuration, or beside it in qbridge.test.yaml, or in each FILE:

  tests:
    - name: the tenant becomes the label
      queue: orders
      from: legacy
      given: {headers: {tenant: acme, debug-sql: "1"}}
      want: {label: acme, headers: {debug-sql: null}}
    - {name: no tenant, queue: orders, from: legacy, given: {}, want_error: no tenant}`,
		Example: `  qbridge test
  qbridge test examples/*.yaml`,
		RunE: func(_ *cobra.Command, paths []string) error {
			file, err := a.load()
			if err != nil {
				return err
			}
			examples, err := readExamples(file, a.sampleReader(), paths)
			if err != nil {
				return usageErrorf("%w", err)
			}
			if len(examples) == 0 {
				return usageErrorf("there are no examples to run: 'qbridge test --help' shows how to write one")
			}
			return a.runExamples(examples)
		},
	}
}

// ruleExample is one entry under "tests".
type ruleExample struct {
	rehearsal
	name, at  string
	given     *message.Message
	want      message.Fields
	wantError string
}

// readExamples reads the files at paths or, with none, what is in and beside the configuration.
func readExamples(file *config.File, samples sample.Reader, paths []string) ([]ruleExample, error) {
	var fragments []config.Fragment
	if len(paths) == 0 {
		fragments, paths = slices.Clone(file.Tests), examplesBeside(file.Files)
	}
	for _, path := range paths {
		nodes, err := exampleNodes(path)
		if err != nil {
			return nil, err
		}
		for _, node := range nodes {
			fragments = append(fragments, config.Fragment{File: path, Node: node})
		}
	}
	var examples []ruleExample
	var problems config.Problems
	for _, fragment := range fragments {
		example, err := readExample(file, samples, fragment.Node)
		example.at = fmt.Sprintf("%s:%d", fragment.File, fragment.Node.Line)
		examples, problems = append(examples, example), append(problems, placed(fragment.File, err)...)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return examples, nil
}

func examplesBeside(configs []string) (paths []string) {
	for _, path := range configs {
		for _, suffix := range []string{".test.yaml", "_test.yaml"} {
			beside := strings.TrimSuffix(path, filepath.Ext(path)) + suffix
			if _, err := os.Stat(beside); !errors.Is(err, os.ErrNotExist) {
				paths = append(paths, beside)
			}
		}
	}
	return paths
}

// exampleNodes reads a list of examples, which may stand alone or under "tests".
func exampleNodes(path string) ([]*yaml.Node, error) {
	node, err := config.ReadYAML(path)
	if err != nil || node == nil {
		return nil, err
	}
	if node.Kind == yaml.MappingNode && len(node.Content) == 2 && node.Content[0].Value == "tests" {
		node = node.Content[1]
	}
	if node.Kind != yaml.SequenceNode {
		return nil, placed(path, sample.Mistake(node, `expected a list of examples, alone or under "tests"`))
	}
	return node.Content, nil
}

var exampleKeys = []string{"name", "queue", "from", "given", "want", "want_error"}

// readExample returns each mistake as a *sample.Error, joined.
func readExample(file *config.File, samples sample.Reader, node *yaml.Node) (e ruleExample, err error) {
	if node.Kind != yaml.MappingNode {
		return e, sample.Mistake(node, "an example has the keys %s", strings.Join(exampleKeys, ", "))
	}
	var mistakes []error
	var from string
	var queueNode *yaml.Node
	e.given = &message.Message{}
	for key, value := range sample.Pairs(node) {
		var err error
		switch key.Value {
		case "name":
			e.name = value.Value
		case "queue":
			queueNode = value
		case "from":
			from = value.Value
		case "given":
			e.given, err = samples.Message(value)
		case "want":
			e.want, err = samples.Read(value)
		case "want_error":
			e.wantError = value.Value
		default:
			err = sample.Mistake(key, "unknown key %q in an example%s", key.Value, config.Hint(key.Value, exampleKeys))
		}
		mistakes = append(mistakes, err)
	}
	if errors.Join(mistakes...) == nil && (len(e.want) == 0) == (e.wantError == "") {
		mistakes = append(mistakes, sample.Mistake(node, `an example needs either "want" or "want_error"`))
	}
	if queueNode == nil {
		return e, errors.Join(append(mistakes, sample.Mistake(node, `an example needs "queue"`))...)
	}
	queue, err := findRehearsed(file, queueNode.Value, from)
	if err == nil {
		e.name = cmp.Or(e.name, queue.Name)
		e.rehearsal, err = newRehearsal(file, samples, queue, from)
	}
	if err != nil {
		mistakes = append(mistakes, sample.Mistake(queueNode, "%v", err))
	}
	return e, errors.Join(mistakes...)
}

// exampleResult is one line of JSON.
type exampleResult struct {
	Name        string              `json:"name"`
	At          string              `json:"at"`
	Passed      bool                `json:"passed"`
	Differences []exampleDifference `json:"differences,omitempty"`
}

type exampleDifference struct {
	Field string `json:"field"`
	Want  string `json:"want"`
	Got   string `json:"got"`
}

func (e ruleExample) differences() (found []exampleDifference) {
	const outcome, none, absent = "error", "none", "absent"
	t := e.try(e.given)
	switch {
	case t.stopped != nil && (e.wantError == "" || !strings.Contains(t.stopped.Error(), e.wantError)):
		return []exampleDifference{{outcome, cmp.Or(e.wantError, none), t.stopped.Error()}}
	case t.stopped != nil:
		return nil
	case e.wantError != "":
		return []exampleDifference{{outcome, e.wantError, none}}
	}
	delivered := e.delivered(&t)
	for _, name := range distinctNames(e.want) {
		want, got := valuesNamed(e.want, name), valuesNamed(delivered, name)
		if len(want) == 1 && want[0].Kind() == message.KindNull {
			want = nil
		}
		if !slices.EqualFunc(want, got, message.Value.Equal) {
			found = append(found, exampleDifference{name, cmp.Or(spellValues(name, want), absent), cmp.Or(spellValues(name, got), absent)})
		}
	}
	return found
}

func (a *app) runExamples(examples []ruleExample) error {
	failed := 0
	for _, e := range examples {
		differences := e.differences()
		result := exampleResult{e.name, e.at, len(differences) == 0, differences}
		if !result.Passed {
			failed++
		}
		if err := a.printExample(result); err != nil {
			return err
		}
	}
	if !a.json {
		a.printf("%d passed, %d failed", len(examples)-failed, failed)
	}
	if failed > 0 {
		return errReported
	}
	return nil
}

func (a *app) printExample(result exampleResult) error {
	switch {
	case a.json:
		return a.printJSON(result)
	case result.Passed:
		a.printf("ok    %s", result.Name)
	default:
		a.printf("FAIL  %s (%s)", result.Name, result.At)
		for _, d := range result.Differences {
			a.printf("      - %s: %s", d.Field, d.Want)
			a.printf("      + %s: %s", d.Field, d.Got)
		}
	}
	return nil
}
