package config

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// A file's tree takes up to 25 times its size, and most of a large file is rules. So each
// mapping of such a file is parsed by itself when it is needed, and is not kept.

const largeFile = 1 << 20

// excerpt is the text of one entry in a section.
type excerpt struct {
	text string
	line int // of its start in the file
}

// parseDeferring returns a tree with an empty node for each mapping, or nil if the text must
// be parsed whole: it has a mistake, or a mapping cannot be read without the rest.
func (d *document) parseDeferring() *yaml.Node {
	heading, excerpts, rest := cutMappings(d.text)
	if len(excerpts) == 0 {
		return nil
	}
	root, _ := parse(d.path, rest)
	key, section := yamlnode.Entry(root, "mappings")
	if key == nil || key.Line != heading || !yamlnode.IsNull(section) {
		return nil
	}
	*section = yaml.Node{Kind: yaml.MappingNode, Line: heading, Column: 1}
	deferred := make(map[*yaml.Node]excerpt, len(excerpts))
	for _, e := range excerpts {
		name, _ := e.parse()
		if name == nil {
			return nil
		}
		empty := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: name.Line, Column: name.Column}
		section.Content, deferred[empty] = append(section.Content, name, empty), e
	}
	d.deferred = deferred
	return root
}

// cutMappings goes by indentation. It returns the line of the section's key, its entries, and the text with those blanked.
func cutMappings(text string) (heading int, excerpts []excerpt, rest string) {
	if strings.ContainsAny(text, "\u0085\u2028\u2029") || strings.Count(text, "\r") != strings.Count(text, "\r\n") {
		return 0, nil, text // YAML would count other lines
	}
	var first, start, end, number, entryIndent int
	for line := range strings.Lines(text) {
		number++
		indent, content := splitIndent(line)
		if heading > 0 && indent == 0 && content != "" {
			break
		}
		switch {
		case heading == 0 && indent == 0 && content == "mappings:":
			heading, first = number, end+len(line)
		case heading > 0 && content != "" && !strings.HasPrefix(content, "- ") && (entryIndent == 0 || indent == entryIndent):
			excerpts, start, entryIndent = append(excerpts, excerpt{line: number}), end, indent
		case heading > 0 && content != "" && len(excerpts) == 0:
			return 0, nil, text
		}
		end += len(line)
		if len(excerpts) > 0 {
			excerpts[len(excerpts)-1].text = text[start:end]
		}
	}
	return heading, excerpts, text[:first] + strings.Repeat("\n", strings.Count(text[first:end], "\n")) + text[end:]
}

// splitIndent gives no content for a comment.
func splitIndent(line string) (indent int, content string) {
	content = strings.TrimLeft(line, " ")
	indent, content = len(line)-len(content), strings.TrimSpace(content)
	if strings.HasPrefix(content, "#") {
		content = ""
	}
	return indent, content
}

// parse returns nils unless the excerpt is one plain entry with no anchor.
func (e excerpt) parse() (key, value *yaml.Node) {
	root, _ := parse("", e.text)
	if root == nil || root.Kind != yaml.MappingNode || root.Style != 0 || len(root.Content) != 2 || !moveDown(root, e.line-1) {
		return nil, nil
	}
	key = root.Content[0]
	if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
		return nil, nil
	}
	return key, root.Content[1]
}

// moveDown reports false if it meets an anchor.
func moveDown(node *yaml.Node, lines int) bool {
	node.Line += lines
	for _, child := range node.Content {
		if !moveDown(child, lines) {
			return false
		}
	}
	return node.Anchor == ""
}

// whole returns the definition with its value parsed, if that was deferred.
func (d definition) whole() definition {
	if e, ok := d.deferred[d.value]; ok {
		_, value := e.parse()
		d.value = d.flatten(value)
	}
	return d
}
