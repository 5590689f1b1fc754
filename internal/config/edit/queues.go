package edit

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

// notationOf follows the style of a map's keys.
func notationOf(node *yaml.Node) notation {
	return notation{quoteAll: isFlow(node) && len(node.Content) > 0 && node.Content[0].Style == yaml.DoubleQuotedStyle}
}

// Placement is what a move changes in a queue's entry.
type Placement struct {
	Home      string
	ForeignIn []string
	Journal   bool
}

// Equal reports whether two placements need no edit between them.
func (p Placement) Equal(q Placement) bool {
	return p.Home == q.Home && slices.Equal(p.ForeignIn, q.ForeignIn) && p.Journal == q.Journal
}

// Place rewrites one queue's entry, where was is what the entry amounts to now.
func (s *Text) Place(key, value *yaml.Node, was, want Placement) {
	var changes message.Fields
	if was.Home != want.Home {
		changes.Add("home", message.String(want.Home))
	}
	if !slices.Equal(was.ForeignIn, want.ForeignIn) {
		changes.Add("foreign_in", listOf(want.ForeignIn))
	}
	if was.Journal != want.Journal {
		changes.Add("journal", message.Bool(want.Journal))
	}
	if value.Kind != yaml.MappingNode {
		pairs := notation{}.pairs(changes)
		if value.Kind == yaml.AliasNode {
			pairs = slices.Insert(pairs, 0, "<<: *"+value.Value)
		}
		s.replaceValue(key, value, braces(pairs))
		return
	}
	style := notationOf(value)
	var added message.Fields
	for _, change := range changes {
		switch key, old := yamlnode.Entry(value, change.Name); {
		case key == nil:
			added = append(added, change)
		case change.Name == "home":
			s.setName(key, old, want.Home, style)
		case change.Name == "journal":
			s.replaceValue(key, old, style.value(change.Value))
		default:
			s.setList(key, old, was.ForeignIn, want.ForeignIn, style)
		}
	}
	if len(added) > 0 {
		s.appendPairs(value, style.pairs(added))
	}
}

// replaceValue writes text in the place of a key's whole value.
func (s *Text) replaceValue(key, value *yaml.Node, text string) {
	if !isEmpty(value) {
		s.replace(s.content(value), s.end(value), text)
		return
	}
	end := s.entryEnd(key, value)
	if end == s.end(key) {
		text = ": " + text
	} else {
		text = " " + text
	}
	s.replace(end, end, text)
}

func (s *Text) setName(key, value *yaml.Node, name string, style notation) {
	s.replaceValue(key, value, quotedLike(value, name, style))
}

// quotedLike writes a system's name with the quotation marks of the value that it replaces.
func quotedLike(old *yaml.Node, name string, style notation) string {
	switch {
	case old.Style&yaml.SingleQuotedStyle != 0:
		return "'" + name + "'"
	case old.Style&yaml.DoubleQuotedStyle != 0:
		return `"` + name + `"`
	default:
		return style.text(name)
	}
}

// setList changes only the items that differ, so that the others keep their comments.
func (s *Text) setList(key, value *yaml.Node, was, want []string, style notation) {
	switch list := value.Content; {
	case value.Kind == yaml.ScalarNode && !yamlnode.IsNull(value) && len(want) == 1:
		s.setName(key, value, want[0], style)
	case value.Kind == yaml.SequenceNode && len(list) > 0 && len(list) == len(was) && len(want) >= len(was):
		for i, item := range list {
			if was[i] != want[i] {
				s.replace(s.content(item), s.end(item), quotedLike(item, want[i], style))
			}
		}
		last := list[len(list)-1]
		for _, name := range want[len(was):] {
			if end := s.end(last); isFlow(value) {
				s.replace(end, end, ", "+quotedLike(last, name, style))
			} else {
				dash := s.content(value)
				s.insertLines(end, dash-s.lineStart(dash), "- "+quotedLike(last, name, style))
			}
		}
	default:
		s.replaceValue(key, value, style.value(listOf(want)))
	}
}

// appendPairs adds entries of one line each to a map.
func (s *Text) appendPairs(node *yaml.Node, pairs []string) {
	if len(node.Content) == 0 {
		at := s.content(node) + 1
		s.replace(at, at, strings.Join(pairs, ", "))
		return
	}
	end, lastKey := s.lastChildEnd(node, 0), node.Content[len(node.Content)-2]
	if !isFlow(node) {
		s.insertLines(s.afterInnerComments(end, lastKey), indentOf(node), pairs...)
		return
	}
	separator := ", "
	if start := s.start(lastKey); s.beginsLine(start) {
		separator = "," + s.newline + string(s.text[s.lineStart(start):start])
	}
	if s.at(end-1) == ':' {
		separator = " " + separator // or the comma would become part of the key
	}
	s.replace(end, end, separator+strings.Join(pairs, separator))
}

func indentOf(block *yaml.Node) int { return block.Content[0].Column - 1 }

// afterInnerComments passes the comment lines that follow an entry and are indented
// under its key, and so belong to it.
func (s *Text) afterInnerComments(end int, key *yaml.Node) int {
	for {
		line := s.nextLine(end)
		first := s.skip(line, func(r rune) bool { return r == ' ' })
		if s.at(first) != '#' || first-line < key.Column {
			return end
		}
		end = s.lineEnd(first)
	}
}

// AddQueue appends an entry to the file's queues, in the style of the last one.
func (s *Text) AddQueue(root *yaml.Node, e Entry) {
	key, queues := yamlnode.Entry(root, "queues")
	if root == nil {
		s.replace(len(s.text), len(s.text), s.newline+strings.Join(section(e, 2), s.newline)+s.newline)
		return
	}
	style, step := notationOf(root), stepOf(root)
	oneLine := style.key(e.Name) + ": " + braces(style.pairs(e.fields()))
	switch {
	case key == nil && isFlow(root):
		s.appendPairs(root, []string{style.key("queues") + ": {" + oneLine + "}"})
	case key == nil:
		s.appendPairs(root, section(e, step))
	case len(queues.Content) > 0:
		if last := queues.Content[len(queues.Content)-1]; isFlow(queues) || isFlow(last) {
			s.appendPairs(queues, []string{oneLine})
		} else {
			s.appendPairs(queues, e.Lines(step))
		}
	case isFlow(root):
		s.replaceValue(key, queues, "{"+oneLine+"}")
	default:
		end := s.entryEnd(key, queues)
		s.replace(s.afterColon(key), end, "")
		s.insertLines(end, indentOf(root)+step, e.Lines(step)...)
	}
}

// section returns the key "queues" with one entry.
func section(e Entry, step int) []string {
	lines := []string{"queues:"}
	for _, line := range e.Lines(step) {
		lines = append(lines, strings.Repeat(" ", step)+line)
	}
	return lines
}

// stepOf returns by how many spaces the file indents.
func stepOf(root *yaml.Node) int {
	for _, value := range yamlnode.Entries(root) {
		if value.Kind == yaml.MappingNode && !isFlow(value) {
			return max(indentOf(value)-indentOf(root), 1)
		}
	}
	return 2
}
