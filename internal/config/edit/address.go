package edit

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

// Addition is keys to add to a queue's address on one system.
type Addition struct {
	System  string
	NameKey string // the key for which an address that is a string stands
	Keys    message.Fields

	// These are as the loader sees them, through anchors. Either may be nil.
	Addresses *yaml.Node // the entry's own
	Address   *yaml.Node // the entry's, or its collection's
}

// AddToAddress edits a queue's entry, which must be a map. What the address took from a
// collection or an anchor is written out, since a map of the entry's own hides that.
func (s *Text) AddToAddress(entry *yaml.Node, a Addition) {
	style := notationOf(entry)
	key, addresses := yamlnode.Entry(entry, "addresses")
	systemKey, address := yamlnode.Entry(addresses, a.System)
	whole := a.whole(style)
	switch {
	case address != nil && address.Kind == yaml.MappingNode:
		s.appendPairs(address, style.pairs(a.Keys))
	case address != nil:
		s.replaceValue(systemKey, address, whole)
	case addresses != nil && addresses.Kind == yaml.MappingNode:
		s.appendPairs(addresses, []string{style.key(a.System) + ": " + whole})
	default:
		all := braces(append(style.nodePairs(a.Addresses, a.System), style.key(a.System)+": "+whole))
		if key == nil {
			s.appendPairs(entry, []string{style.key("addresses") + ": " + all})
		} else {
			s.replaceValue(key, addresses, all)
		}
	}
}

func (a Addition) whole(style notation) string {
	switch {
	case a.Address == nil && len(a.Keys) == 1 && a.Keys[0].Name == a.NameKey:
		return style.value(a.Keys[0].Value)
	case a.Address != nil && a.Address.Kind == yaml.ScalarNode:
		return braces(append([]string{style.key(a.NameKey) + ": " + style.node(a.Address)}, style.pairs(a.Keys)...))
	default:
		return braces(append(style.nodePairs(a.Address, ""), style.pairs(a.Keys)...))
	}
}

func (s notation) nodePairs(node *yaml.Node, except string) (pairs []string) {
	for key, value := range yamlnode.Entries(node) {
		if key.Value != except {
			pairs = append(pairs, s.key(key.Value)+": "+s.node(value))
		}
	}
	return pairs
}

// node writes a tree that has no aliases, and leaves its variables as they are.
func (s notation) node(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return braces(s.nodePairs(node, ""))
	case node.Kind == yaml.SequenceNode:
		var items []string
		for _, item := range node.Content {
			items = append(items, s.node(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case yamlnode.IsNull(node):
		return "null"
	case node.Style == 0 && (node.Tag != "!!str" || strings.HasPrefix(node.Value, "${") && strings.HasSuffix(node.Value, "}")):
		return node.Value // quotes would make it text
	case node.Tag == "!!str":
		return s.key(node.Value)
	default:
		return strconv.Quote(node.Value)
	}
}
