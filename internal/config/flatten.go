package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// flattener gives a tree without its aliases, merge keys and duplicate keys, and copies only
// what differs. What an alias names is shared too, but counts against maxCopied each
// time, because whoever walks the result visits it each time.
type flattener struct {
	*document
	anchors map[*yaml.Node]weighed // the node is nil while the anchor's own value is being read
}

type weighed struct {
	node   *yaml.Node
	weight int
}

func (d *document) flatten(root *yaml.Node) *yaml.Node {
	f := flattener{d, map[*yaml.Node]weighed{}}
	return f.visit(root).node
}

func (f flattener) visit(node *yaml.Node) weighed {
	if node.Kind == yaml.AliasNode {
		return f.follow(node)
	}
	result := weighed{node, nodeWeight + len(node.Value)}
	if node.Kind != yaml.ScalarNode {
		copied := *node
		copied.Content = make([]*yaml.Node, len(node.Content))
		for i, child := range node.Content {
			flat := f.visit(child)
			copied.Content[i] = flat.node
			result.weight += flat.weight
		}
		if node.Kind == yaml.MappingNode {
			copied.Content = f.merge(copied.Content)
		}
		if !slices.Equal(copied.Content, node.Content) {
			result.node = new(copied)
		}
	}
	if node.Anchor != "" {
		f.anchors[node] = result
	}
	return result
}

func (f flattener) follow(alias *yaml.Node) weighed {
	target := f.anchors[alias.Alias]
	if target.node == nil {
		f.failf(alias, "an alias cannot stand inside its own anchor")
	} else {
		f.countRepeat(alias, target.weight)
	}
	if target.node != nil && !f.repeatsTooMuch() {
		return target
	}
	empty := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: alias.Line, Column: alias.Column}
	f.unreadable = true
	return weighed{empty, nodeWeight}
}

// merge returns a map's own entries, then those that it takes from others with "<<".
func (f flattener) merge(entries []*yaml.Node) []*yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, Content: entries}
	var sources []*yaml.Node
	content := make([]*yaml.Node, 0, len(node.Content))
	seen := make(map[string]*yaml.Node, len(node.Content)/2)
	for key, value := range yamlnode.Entries(node) {
		switch first := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			f.failf(key, "a key must be a name, not %s", yamlnode.Describe(key))
		case key.Tag == "!!merge":
			sources = append(sources, yamlnode.Items(value)...)
		case first != nil:
			f.failf(key, "duplicate key %s; the first is on line %d", quote(key.Value), first.Line)
		default:
			seen[key.Value], content = key, append(content, key, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			f.failf(source, `"<<" merges maps, and this is %s`, yamlnode.Describe(source))
		}
		for key, value := range yamlnode.Entries(source) {
			if seen[key.Value] == nil {
				seen[key.Value], content = key, append(content, key, value)
			}
		}
	}
	return content
}

func weigh(node *yaml.Node) int {
	weight := nodeWeight + len(node.Value)
	for _, child := range node.Content {
		weight += weigh(child)
	}
	return weight
}
