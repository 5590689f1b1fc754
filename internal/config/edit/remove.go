package edit

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// Remove deletes from a tree the entries whose keys are chosen, and the chosen items of lists. A
// single value counts as a list of one. Comments above an entry stay, since they may head a group.
func (s *Text) Remove(node *yaml.Node, chosen map[*yaml.Node]bool) {
	if node == nil {
		return
	}
	var members []member
	for key, value := range yamlnode.Entries(node) {
		switch {
		case chosen[key]:
		case chosen[value]:
			s.replaceValue(key, value, "[]")
		case value.Kind == yaml.SequenceNode && !isFlow(value) && !slices.ContainsFunc(value.Content, func(n *yaml.Node) bool { return !chosen[n] }):
			s.replace(s.afterColon(key), s.afterColon(key), " []") // a block list with no items would be no list
			fallthrough
		default:
			s.Remove(value, chosen)
		}
		members = append(members, member{key, s.entryEnd(key, value)})
	}
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			s.Remove(item, chosen)
			members = append(members, member{item, s.end(item)})
		}
	}
	s.removeMembers(node, members, chosen)
}

// member is an entry of a map, by its key, or an item of a list.
type member struct {
	first *yaml.Node
	end   int
}

func (s *Text) removeMembers(parent *yaml.Node, members []member, chosen map[*yaml.Node]bool) {
	keptEnd, lastRemoved := -1, false
	for _, m := range members {
		start, end := s.start(m.first), m.end
		lastRemoved = chosen[m.first]
		if !lastRemoved {
			keptEnd = end
			continue
		}
		if !isFlow(parent) {
			s.removeLines(start, s.afterInnerComments(end, m.first))
			continue
		}
		if comma := s.skipSpace(end); s.at(comma) == ',' {
			end = s.skip(comma+1, func(r rune) bool { return r == ' ' })
		}
		if s.beginsLine(start) && s.skip(end, isBlank) > s.lineEnd(end) {
			s.removeLines(start, end)
		} else {
			s.replace(start, end, "")
		}
	}
	if lastRemoved && keptEnd >= 0 && isFlow(parent) {
		comma := s.skipSpace(keptEnd)
		s.replace(comma, s.skip(comma+1, func(r rune) bool { return r == ' ' && s.at(s.skip(comma+1, isBlank)) != '#' }), "")
	}
}

// removeLines deletes whole lines with the break before them, which undoes insertLines.
func (s *Text) removeLines(start, end int) {
	s.replace(s.lineEnd(s.lineOffset(max(s.line(start)-1, 0))), s.lineEnd(end), "")
}

// SetList gives a top-level key a list of names, where was is what it has now.
func (s *Text) SetList(root *yaml.Node, name string, was, want []string) {
	style := notationOf(root)
	if key, value := yamlnode.Entry(root, name); key != nil {
		s.setList(key, value, was, want, style)
	} else {
		s.appendPairs(root, []string{style.key(name) + ": " + style.value(listOf(want))})
	}
}
