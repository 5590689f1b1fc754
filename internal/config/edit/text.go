// Package edit changes the text of a configuration file in place, and keeps its comments and layout.
// It neither reads nor checks a configuration: package config does that before and after.
package edit

import (
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// Text finds nodes in a file's text, and changes that text in place. The parser
// tells only where a node begins. Offsets count characters, as its columns do.
type Text struct {
	text    []rune
	lines   []int  // the offset at which each line begins
	newline string // as the file has it
	splices []splice
}

// splice replaces the characters from start up to end.
type splice struct {
	start, end int
	text       string
}

// NewText takes the text from which the nodes were parsed.
func NewText(text string) *Text {
	s := &Text{text: []rune(text), lines: []int{0}, newline: "\n"}
	for i := range s.text {
		if isBreak(s.text[i]) && (s.text[i] != '\r' || s.at(i+1) != '\n') {
			s.lines = append(s.lines, i+1)
		}
	}
	if i := strings.IndexAny(text, "\r\n"); i >= 0 && text[i] == '\r' {
		s.newline = "\r"
		if strings.HasPrefix(text[i:], "\r\n") {
			s.newline = "\r\n"
		}
	}
	return s
}

// isBreak agrees with the parser, which also counts Unicode's line breaks.
func isBreak(r rune) bool {
	return r == '\n' || r == '\r' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

func isBlank(r rune) bool { return r == ' ' || r == '\t' || isBreak(r) }

// at returns the character at an offset, or 0 outside the text.
func (s *Text) at(i int) rune {
	if i < 0 || i >= len(s.text) {
		return 0
	}
	return s.text[i]
}

// skip returns the first offset from i on whose character does not satisfy keep.
func (s *Text) skip(i int, keep func(rune) bool) int {
	for i < len(s.text) && keep(s.text[i]) {
		i++
	}
	return min(i, len(s.text))
}

// skipSpace passes blanks and comments.
func (s *Text) skipSpace(i int) int {
	for i = s.skip(i, isBlank); s.at(i) == '#'; {
		i = s.skip(s.lineEnd(i), isBlank)
	}
	return i
}

// line returns the index of the line that holds an offset.
func (s *Text) line(i int) int {
	line, atStart := slices.BinarySearch(s.lines, i)
	if !atStart {
		line--
	}
	return line
}

func (s *Text) lineStart(i int) int { return s.lines[s.line(i)] }

func (s *Text) lineEnd(i int) int { return s.skip(i, func(r rune) bool { return !isBreak(r) }) }

// lineOffset returns where the line with an index begins, or the end of the text.
func (s *Text) lineOffset(line int) int {
	if line >= len(s.lines) {
		return len(s.text)
	}
	return s.lines[line]
}

func (s *Text) nextLine(i int) int { return s.lineOffset(s.line(i) + 1) }

// beginsLine reports whether only blanks stand before an offset on its line.
func (s *Text) beginsLine(i int) bool { return s.skip(s.lineStart(i), isBlank) >= i }

// start returns where a node begins, with its anchor and tag.
func (s *Text) start(node *yaml.Node) int {
	return min(s.lineOffset(node.Line-1)+node.Column-1, len(s.text))
}

// afterProperties returns where a node's anchor and tag end.
func (s *Text) afterProperties(node *yaml.Node) int {
	end := s.start(node)
	for i := end; s.at(i) == '&' || s.at(i) == '!'; i = s.skipSpace(end) {
		end = s.skip(i, func(r rune) bool { return !isBlank(r) && !strings.ContainsRune(",[]{}", r) })
		if isEmpty(node) {
			break
		}
	}
	return end
}

// content returns where a node's own text begins.
func (s *Text) content(node *yaml.Node) int { return s.skipSpace(s.afterProperties(node)) }

// isEmpty reports whether nothing at all is written for a value.
func isEmpty(node *yaml.Node) bool { return yamlnode.IsNull(node) && node.Value == "" }

func isFlow(node *yaml.Node) bool { return node.Style&yaml.FlowStyle != 0 }

// afterColon returns where the colon after a key ends, or the key if it has none.
func (s *Text) afterColon(key *yaml.Node) int {
	end := s.end(key)
	if colon := s.skipSpace(end); s.at(colon) == ':' {
		return colon + 1
	}
	return end
}

func (s *Text) entryEnd(key, value *yaml.Node) int {
	if isEmpty(value) && value.Anchor == "" {
		return s.afterColon(key)
	}
	return s.end(value)
}

// end returns the offset after a node's last character.
func (s *Text) end(node *yaml.Node) int {
	switch {
	case node.Kind == yaml.AliasNode:
		return s.start(node) + len("*") + len(node.Value)
	case isEmpty(node):
		return s.afterProperties(node)
	case node.Kind == yaml.ScalarNode:
		return s.scalarEnd(node)
	}
	opener := s.content(node)
	end := s.lastChildEnd(node, opener+1)
	if !isFlow(node) || s.at(opener) != '{' && s.at(opener) != '[' { // the map in [a: b] has no braces
		return end
	}
	for end = s.skipSpace(end); s.at(end) == ','; {
		end = s.skipSpace(end + 1)
	}
	return min(end+1, len(s.text))
}

func (s *Text) lastChildEnd(node *yaml.Node, ifNone int) int {
	switch n := len(node.Content); {
	case n == 0:
		return ifNone
	case node.Kind == yaml.MappingNode:
		return s.entryEnd(node.Content[n-2], node.Content[n-1])
	default:
		return s.end(node.Content[n-1])
	}
}

func (s *Text) scalarEnd(node *yaml.Node) int {
	i := s.content(node)
	if node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		mark := s.at(i)
		for i++; i < len(s.text); i++ {
			if mark == '"' && s.text[i] == '\\' || mark == '\'' && s.text[i] == mark && s.at(i+1) == mark {
				i++
			} else if s.text[i] == mark {
				break
			}
		}
		return min(i+1, len(s.text))
	}
	if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		i = s.lineEnd(i)
	}
	// The other styles change only the blanks in a value.
	for _, r := range node.Value {
		if !unicode.IsSpace(r) {
			i = s.skip(i, unicode.IsSpace) + 1
		}
	}
	return min(i, len(s.text))
}

func (s *Text) replace(start, end int, text string) {
	s.splices = append(s.splices, splice{start, end, text})
}

// Hide replaces a value with asterisks, and keeps the number of lines.
func (s *Text) Hide(node *yaml.Node) {
	start, end := s.content(node), s.end(node)
	s.replace(start, end, "***"+strings.Repeat("\n", s.line(end)-s.line(start)))
}

// insertLines adds lines after the one that holds an offset.
func (s *Text) insertLines(after, indent int, lines ...string) {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(s.newline + strings.Repeat(" ", indent) + line)
	}
	end := s.lineEnd(after)
	s.replace(end, end, text.String())
}

// String returns the text with its splices applied.
func (s *Text) String() string {
	slices.SortStableFunc(s.splices, func(a, b splice) int { return a.start - b.start })
	var text strings.Builder
	done := 0
	for _, splice := range s.splices {
		text.WriteString(string(s.text[done:max(done, splice.start)]))
		text.WriteString(splice.text)
		done = max(done, splice.end)
	}
	return text.String() + string(s.text[done:])
}
