package config

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entries yields the keys and values of a map. Any other node, or nil, has none.
func entries(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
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

// entry returns the key with the given name in a map, and its value, or nils.
func entry(node *yaml.Node, name string) (key, value *yaml.Node) {
	for key, value := range entries(node) {
		if key.Value == name && key.Kind == yaml.ScalarNode {
			return key, value
		}
	}
	return nil, nil
}

func child(node *yaml.Node, name string) *yaml.Node {
	_, value := entry(node, name)
	return value
}

// items returns the items of a list. One value counts as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	switch {
	case isNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	default:
		return []*yaml.Node{node}
	}
}

// descend follows a dotted key as far as it exists. It returns the last node, and
// the first key that this lacks, if any.
func descend(node *yaml.Node, dotted string) (last *yaml.Node, missing string) {
	for dotted != "" {
		if whole := child(node, dotted); whole != nil {
			return whole, ""
		}
		first, rest, _ := strings.Cut(dotted, ".")
		next := child(node, first)
		if next == nil {
			return node, first
		}
		node, dotted = next, rest
	}
	return node, ""
}

func isNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}

func weigh(node *yaml.Node) int {
	weight := nodeWeight + len(node.Value)
	for _, child := range node.Content {
		weight += weigh(child)
	}
	return weight
}
