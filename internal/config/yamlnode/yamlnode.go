// Package yamlnode walks a parsed YAML file. Its functions take nil for a node that is absent.
package yamlnode

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Entries yields the keys and values of a map. Any other node, or nil, has none.
func Entries(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node == nil || node.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

// Entry returns the key with the given name in a map, and its value, or nils.
func Entry(node *yaml.Node, name string) (key, value *yaml.Node) {
	for key, value := range Entries(node) {
		if key.Value == name && key.Kind == yaml.ScalarNode {
			return key, value
		}
	}
	return nil, nil
}

// Child returns the value of a key in a map, or nil.
func Child(node *yaml.Node, name string) *yaml.Node {
	_, value := Entry(node, name)
	return value
}

// Items returns the items of a list. One value counts as a list of one.
func Items(node *yaml.Node) []*yaml.Node {
	switch {
	case IsNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	default:
		return []*yaml.Node{node}
	}
}

// Descend follows a dotted key as far as it exists. It returns the last node, and
// the first key that this lacks, if any.
func Descend(node *yaml.Node, dotted string) (last *yaml.Node, missing string) {
	for dotted != "" {
		if whole := Child(node, dotted); whole != nil {
			return whole, ""
		}
		first, rest, _ := strings.Cut(dotted, ".")
		next := Child(node, first)
		if next == nil {
			return node, first
		}
		node, dotted = next, rest
	}
	return node, ""
}

// IsNull reports whether a node is absent or has no value.
func IsNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

// Describe names the kind of a node, which must be present, for a message.
func Describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}
