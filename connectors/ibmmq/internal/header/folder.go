package header

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

const space = " \t\r\n"

// ParseFolder reads a folder's name and properties. A group of properties is a
// table, and a value that is not of its stated type is text. The syntax only
// resembles XML: prefixes are undeclared, and any byte may occur in a value.
func ParseFolder(folder string) (name string, properties message.Fields, err error) {
	p := parser{rest: strings.TrimLeft(folder, space)}
	root, err := p.element(message.MaxDepth)
	switch {
	case err != nil:
	case strings.Trim(p.rest, space) != "":
		err = errors.New("text follows the end tag")
	case strings.Trim(root.text, space) != "":
		err = errors.New("it holds text, not properties")
	}
	if err != nil {
		return "", nil, fmt.Errorf("an MQRFH2 folder is malformed at byte %d: %w", len(folder)-len(p.rest), err)
	}
	return root.name, root.children, nil
}

// FolderName returns a folder's name without reading the rest of it.
func FolderName(folder string) string {
	p := parser{rest: strings.TrimLeft(folder, space)}
	p.skip("<")
	return p.until(space + "/>")
}

// IsMarked reports whether a folder's start tag says that it holds properties.
func IsMarked(folder string) bool {
	p := parser{rest: strings.TrimLeft(folder, space)}
	e, _, err := p.startTag()
	return err == nil && e.marked
}

type element struct {
	name, dataType, text string
	null, marked         bool
	children             message.Fields
}

type parser struct{ rest string }

func (p *parser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) until(delimiters string) string {
	end := strings.IndexAny(p.rest, delimiters)
	if end < 0 {
		end = len(p.rest)
	}
	text := p.rest[:end]
	p.rest = p.rest[end:]
	return text
}

func (p *parser) skipSpace() { p.rest = strings.TrimLeft(p.rest, space) }

func (p *parser) element(depth int) (element, error) {
	e, closed, err := p.startTag()
	if err != nil || closed {
		return e, err
	}
	for {
		text := p.until("<")
		if p.skip("</") {
			name := p.until(space + ">")
			p.skipSpace()
			if name != e.name || !p.skip(">") {
				return e, fmt.Errorf("%.40q is not closed", e.name)
			}
			e.text = text
			return e, nil
		}
		if depth == 0 {
			return e, fmt.Errorf("groups nest more than %d deep", message.MaxDepth)
		}
		child, err := p.element(depth - 1)
		if err != nil {
			return e, err
		}
		e.children.Add(child.name, child.value())
	}
}

func (p *parser) startTag() (e element, closed bool, err error) {
	if !p.skip("<") {
		return e, false, errors.New("a tag is missing")
	}
	e.name = p.until(space + "/>")
	if e.name == "" {
		return e, false, errors.New("a tag has no name")
	}
	for {
		p.skipSpace()
		closed = p.skip("/>")
		if closed || p.skip(">") {
			return e, closed, nil
		}
		attribute := p.until(space + "=>")
		p.skipSpace()
		assigned := p.skip("=")
		p.skipSpace()
		quote := p.rest[:min(1, len(p.rest))]
		if !assigned || quote != `"` && quote != `'` {
			return e, false, fmt.Errorf("an attribute of %.40q has no quoted value", e.name)
		}
		p.skip(quote)
		value := p.until(quote)
		p.skip(quote)
		switch attribute {
		case "dt":
			e.dataType = value
		case "content":
			e.marked = value == "properties"
		case "xsi:nil":
			e.null = value == "true" || value == "1"
		}
	}
}

func (e *element) value() message.Value {
	switch {
	case e.null:
		return message.Value{}
	case len(e.children) > 0:
		return message.Table(e.children...)
	default:
		return typed(e.dataType, unescape(e.text))
	}
}

var entities = map[string]rune{"lt": '<', "gt": '>', "amp": '&', "quot": '"', "apos": '\''}

// unescape leaves alone an ampersand that begins no reference.
func unescape(text string) string {
	if !strings.Contains(text, "&") {
		return text
	}
	var plain strings.Builder
	for {
		before, after, found := strings.Cut(text, "&")
		plain.WriteString(before)
		if !found {
			return plain.String()
		}
		r, size := reference(after)
		plain.WriteRune(r)
		text = after[size:]
	}
}

func reference(text string) (r rune, size int) {
	const longest = len("#x0010FFFF;")
	name, _, found := strings.Cut(text[:min(len(text), longest)], ";")
	if r, ok := entities[name]; ok && found {
		return r, len(name) + 1
	}
	digits, numeric := strings.CutPrefix(name, "#")
	base := 10
	if rest, ok := strings.CutPrefix(digits, "x"); ok {
		digits, base = rest, 16
	}
	if n, err := strconv.ParseInt(digits, base, 32); found && numeric && err == nil && utf8.ValidRune(rune(n)) {
		return rune(n), len(name) + 1
	}
	return '&', 0
}

var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// Folder writes a folder. Its properties must have legal names, and be as FitValue returns
// them or else tables of such.
func Folder(name string, properties message.Fields) string {
	return string(appendGroup(make([]byte, 0, 256), name, "", properties))
}

// MarkedFolder is like Folder, for one that MQ would not otherwise take for properties.
func MarkedFolder(name string, properties message.Fields) string {
	return string(appendGroup(nil, name, " content='properties'", properties))
}

func appendGroup(b []byte, name, attributes string, properties message.Fields) []byte {
	b = append(append(append(append(b, '<'), name...), attributes...), '>')
	for _, p := range properties {
		if p.Value.Kind() == message.KindTable {
			b = appendGroup(b, p.Name, "", p.Value.Fields())
			continue
		}
		b = append(append(b, '<'), p.Name...)
		dataType, text := untyped(p.Value)
		switch {
		case p.Value.Kind() == message.KindNull:
			b = append(b, " xsi:nil='true'"...)
		case dataType != "":
			b = append(append(append(b, " dt='"...), dataType...), '\'')
		}
		b = append(append(b, '>'), escaper.Replace(text)...)
		b = append(append(append(b, "</"...), p.Name...), '>')
	}
	return append(append(append(b, "</"...), name...), '>')
}
