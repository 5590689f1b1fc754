package config

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/text"
)

// document is one file that is being read.
type document struct {
	*report
	path    string
	data    []byte
	text    string
	written *yaml.Node // as in the file; nil if that is empty
	root    *yaml.Node // flattened

	deferred map[*yaml.Node]excerpt // by the empty node in its place; see parseDeferring

	secrets []*yaml.Node // passwords, tokens, and URLs with a login

	unreadable bool // parts are missing, so that further complaints would mislead

	// A faulty value, or a key that seems misspelt, is reported once. Whatever
	// follows from its absence is not.
	faulty   map[*yaml.Node]bool
	misspelt map[misspelling]bool
}

type misspelling struct {
	in  *yaml.Node
	key string // as it was meant
}

// ReadYAML reads a file with the same tolerance and bounds as a configuration. It
// returns the top node with aliases expanded, or nil if the file is empty. The error
// is Problems, unless the file cannot be read.
func ReadYAML(path string) (*yaml.Node, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	r := &report{}
	root := r.open(path, joinSurrogates(data)).root
	if err := r.err(); err != nil {
		return nil, err
	}
	return root, nil
}

// readFile stops once it has more than any configuration may hold.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxBytes+1))
}

func (r *report) open(path string, data []byte) *document {
	d := &document{
		report: r, path: path, data: data,
		faulty: map[*yaml.Node]bool{}, misspelt: map[misspelling]bool{},
	}
	r.files = append(r.files, path)
	if problem := d.parse(); problem != nil {
		r.add(*problem)
		d.unreadable = true
	} else if d.written != nil {
		d.root = d.flatten(d.written)
	}
	return d
}

func (d *document) parse() (problem *Problem) {
	d.bytes += len(d.data)
	if d.bytes > maxBytes {
		return &Problem{d.at(nil), fmt.Sprintf("a configuration may hold at most %d MiB, included files and all", maxBytes>>20)}
	}
	d.text = text.Decode(d.data)
	if d.readOnly {
		d.data = nil
	}
	room := MaxQueues - d.entries
	if start, found := overfullStart(d.text, room); found {
		root, _ := parse(d.path, start) // the whole text shows any mistake
		if excess, _ := excessEntry(root, room); excess != nil {
			d.entries = MaxQueues + 1
			return &Problem{d.at(excess), tooManyQueues}
		}
	}
	if d.readOnly && len(d.text) > largeFile {
		d.written = d.parseDeferring()
	}
	if d.written == nil {
		d.written, problem = parse(d.path, d.text)
	}
	excess, entries := excessEntry(d.written, room)
	d.entries += entries
	if excess != nil {
		return &Problem{d.at(excess), tooManyQueues}
	}
	return problem
}

// at returns the position of a node, or of the file's beginning for nil.
func (d *document) at(node *yaml.Node) Position {
	if node == nil {
		return Position{d.path, 1, 1}
	}
	return Position{d.path, node.Line, node.Column}
}

func (d *document) failf(node *yaml.Node, format string, args ...any) {
	d.faulty[node] = true
	d.add(Problem{d.at(node), fmt.Sprintf(format, args...)})
}

// failKey reports what a check found wrong with a dotted key under node, unless
// that key's own mistake is reported already. An absent key is reported at owner.
func (d *document) failKey(owner, node *yaml.Node, key, message string) {
	last, missing := yamlnode.Descend(node, key)
	if d.isFaulty(last) && (missing == "" || last.Kind != yaml.MappingNode) || d.misspelt[misspelling{last, missing}] {
		return
	}
	if last == node {
		last = owner
	}
	d.add(Problem{d.at(last), message})
}

// isFaulty reports whether there is a mistake in node or under it.
func (d *document) isFaulty(node *yaml.Node) bool {
	if node == nil || len(d.faulty) == 0 {
		return false
	}
	return d.faulty[node] || slices.ContainsFunc(node.Content, d.isFaulty)
}

// countRepeat accounts for repeating a part of the file, and reports the repeat that first exceeds the limit.
func (d *document) countRepeat(at *yaml.Node, weight int) {
	if d.repeatsTooMuch() {
		return
	}
	d.copied += weight
	if d.repeatsTooMuch() {
		d.failf(at, "aliases and collections' defaults repeat more than %d MiB of the configuration", maxCopied>>20)
	}
}

func (d *document) repeatsTooMuch() bool { return d.copied > maxCopied }

// quote shows what the user wrote, except for a login that strayed into it.
func quote(text string) string {
	const longest = 80
	if strings.Contains(text, ":") && strings.ContainsAny(text, "@/") {
		text = connectors.URL(text).String()
	}
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "..."
	}
	return strconv.Quote(text)
}
