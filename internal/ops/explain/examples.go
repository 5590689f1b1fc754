package explain

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

// Example is one entry under "tests".
type Example struct {
	pipe     *Pipe
	name, at string
	given    *message.Message
	want     message.Fields

	wantError, wantDiscard string // parts of a reason
}

// ReadExamples reads the files at paths or, with none, what is in and beside the configuration.
func (e *Explainer) ReadExamples(paths []string) ([]Example, error) {
	var fragments []config.Fragment
	if len(paths) == 0 {
		fragments, paths = slices.Clone(e.file.Tests), examplesBeside(e.file.Files)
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
	var examples []Example
	var problems config.Problems
	for _, fragment := range fragments {
		example, err := e.readExample(fragment.Node)
		example.at = fmt.Sprintf("%s:%d", fragment.File, fragment.Node.Line)
		examples, problems = append(examples, example), append(problems, problemsIn(fragment.File, err)...)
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
		return nil, problemsIn(path, sample.Mistake(node, `expected a list of examples, alone or under "tests"`))
	}
	return node.Content, nil
}

var exampleKeys = []string{"name", "queue", "from", "given", "want", "want_error", "want_discard"}

// readExample returns each mistake as a *sample.Error, joined.
func (e *Explainer) readExample(node *yaml.Node) (example Example, err error) {
	if node.Kind != yaml.MappingNode {
		return example, sample.Mistake(node, "an example has the keys %s", strings.Join(exampleKeys, ", "))
	}
	var mistakes []error
	var from string
	var queueNode *yaml.Node
	example.given = &message.Message{}
	for key, value := range yamlnode.Entries(node) {
		var err error
		switch key.Value {
		case "name":
			example.name = value.Value
		case "queue":
			queueNode = value
		case "from":
			from = value.Value
		case "given":
			example.given, err = e.samples.Message(value)
		case "want":
			example.want, err = e.samples.Read(value)
		case "want_error":
			example.wantError = value.Value
		case "want_discard":
			example.wantDiscard = value.Value
		default:
			err = sample.Mistake(key, "unknown key %q in an example%s", key.Value, config.Hint(key.Value, exampleKeys))
		}
		mistakes = append(mistakes, err)
	}
	wants := []bool{len(example.want) > 0, example.wantError != "", example.wantDiscard != ""}
	if first := slices.Index(wants, true); errors.Join(mistakes...) == nil && (first < 0 || slices.Contains(wants[first+1:], true)) {
		mistakes = append(mistakes, sample.Mistake(node, `an example needs either "want", "want_error" or "want_discard"`))
	}
	if queueNode == nil {
		return example, errors.Join(append(mistakes, sample.Mistake(node, `an example needs "queue"`))...)
	}
	example.name = cmp.Or(example.name, queueNode.Value)
	example.pipe, err = e.Pipe(queueNode.Value, from)
	if err != nil {
		mistakes = append(mistakes, sample.Mistake(queueNode, "%v", err))
	}
	return example, errors.Join(mistakes...)
}

// Result says whether an example passed.
type Result struct {
	Name        string       `json:"name"`
	At          string       `json:"at"`
	Passed      bool         `json:"passed"`
	Differences []Difference `json:"differences,omitempty"`
}

// Difference is a field that is not as an example wants it.
type Difference struct {
	Field string `json:"field"`
	Want  string `json:"want"`
	Got   string `json:"got"`
}

// Run takes the example's message along its pipe.
func (e Example) Run() Result {
	differences := e.differences()
	return Result{e.name, e.at, len(differences) == 0, differences}
}

func compareReason(outcome, want string, got error) []Difference {
	const none = "none"
	switch {
	case got == nil && want != "":
		return []Difference{{outcome, want, none}}
	case got != nil && (want == "" || !strings.Contains(got.Error(), want)):
		return []Difference{{outcome, cmp.Or(want, none), got.Error()}}
	default:
		return nil
	}
}

func (e Example) differences() (found []Difference) {
	const absent = "absent"
	c := e.pipe.convert(e.given)
	var failure, discard error
	if errors.Is(c.stopped, message.ErrDiscarded) {
		discard = c.stopped
	} else {
		failure = c.stopped
	}
	found = append(compareReason("error", e.wantError, failure), compareReason("discard", e.wantDiscard, discard)...)
	if c.stopped != nil {
		return found
	}
	names, wanted := e.want.ByName()
	_, delivered := c.delivered().ByName()
	for _, name := range names {
		want, got := wanted[name], delivered[name]
		if len(want) == 1 && want[0].Kind() == message.KindNull {
			want = nil
		}
		if !slices.EqualFunc(want, got, message.Value.Equal) {
			found = append(found, Difference{name, cmp.Or(formatValues(name, want), absent), cmp.Or(formatValues(name, got), absent)})
		}
	}
	return found
}
