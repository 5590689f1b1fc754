package sample

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/text/coerce"
	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

// Error is a mistake at one place in a document.
type Error struct {
	Line, Column int
	Message      string
}

func (e *Error) Error() string { return fmt.Sprintf("%d:%d: %s", e.Line, e.Column, e.Message) }

// Mistake returns an *Error at node.
func Mistake(node *yaml.Node, format string, args ...any) error {
	return &Error{Line: node.Line, Column: node.Column, Message: fmt.Sprintf(format, args...)}
}

// Mistakes lists each *Error in err, which may be nil or joined.
func Mistakes(err error) (mistakes []*Error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			mistakes = append(mistakes, Mistakes(err)...)
		}
	} else if mistake, ok := errors.AsType[*Error](err); ok {
		mistakes = append(mistakes, mistake)
	}
	return mistakes
}

// Value reads a typed value. A tag gives a type that YAML lacks: !int32 5, or
// !hex 00ff. JSON, which has no tags, writes {"!int32": 5}. Errors are of type *Error.
func Value(node *yaml.Node) (message.Value, error) { return value(node, message.MaxDepth) }

func value(node *yaml.Node, depth int) (message.Value, error) {
	if tag, scalar, ok := typed(node); ok {
		v, err := parse(tag, scalar.Value)
		if err != nil {
			return v, Mistake(node, "%v", err)
		}
		return v, nil
	}
	if node.Kind == yaml.ScalarNode {
		return untagged(node), nil
	}
	if depth == 0 {
		return message.Value{}, Mistake(node, "a value may nest %d arrays and tables at most", message.MaxDepth)
	}
	if node.Kind == yaml.MappingNode {
		fields, err := table(node, depth-1)
		return message.Table(fields...), err
	}
	items := make([]message.Value, len(node.Content))
	for i, item := range node.Content {
		var err error
		if items[i], err = value(item, depth-1); err != nil {
			return message.Value{}, err
		}
	}
	return message.Array(items...), nil
}

func table(node *yaml.Node, depth int) (fields message.Fields, err error) {
	for key, member := range yamlnode.Entries(node) {
		v, err := value(member, depth)
		if err != nil {
			return nil, err
		}
		fields.Add(key.Value, v)
	}
	return fields, nil
}

// tagged returns the tag of a node, written in either way, and what it applies to.
func tagged(node *yaml.Node) (tag string, content *yaml.Node) {
	tag, content = node.Tag, node
	if node.Kind == yaml.MappingNode && len(node.Content) == 2 && strings.HasPrefix(node.Content[0].Value, "!") {
		tag, content = node.Content[0].Value, node.Content[1]
	}
	switch {
	case tag == "!!binary":
		return "bytes", content
	case strings.HasPrefix(tag, "!!"):
		return "", node
	default:
		return strings.TrimPrefix(tag, "!"), content
	}
}

func typed(node *yaml.Node) (tag string, scalar *yaml.Node, ok bool) {
	tag, scalar = tagged(node)
	return tag, scalar, tag != "" && scalar.Kind == yaml.ScalarNode
}

func parse(tag, text string) (message.Value, error) {
	var data []byte
	var err error
	switch compact := strings.Join(strings.Fields(text), ""); tag {
	case "hex":
		data, err = hex.DecodeString(compact)
	case "bytes", "base64":
		tag = "base64"
		data, err = base64.StdEncoding.DecodeString(compact)
	default:
		kind, ok := coerce.KindNamed(tag)
		if !ok {
			return message.Value{}, fmt.Errorf("unknown type %q%s", tag, spelling.Hint(tag, append(coerce.KindNames(), "hex", "base64")))
		}
		return coerce.To(message.String(text), kind)
	}
	if err != nil {
		return message.Value{}, fmt.Errorf("%.40q is not %s", text, tag)
	}
	return message.Bytes(data), nil
}

// untagged keeps as text the scalars that would not be written back the same if they
// were read as numbers or dates: 007, 0x1F, 2024-01-31.
func untagged(node *yaml.Node) message.Value {
	text := node.Value
	switch node.ShortTag() {
	case "!!null":
		return message.Value{}
	case "!!bool":
		return message.Bool(strings.EqualFold(text, "true"))
	case "!!int":
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) == text {
			return message.Int64(n)
		}
		if n, err := strconv.ParseUint(text, 10, 64); err == nil && strconv.FormatUint(n, 10) == text {
			return message.Uint64(n)
		}
	case "!!float":
		if f, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
			return message.Float64(f)
		}
	case "!!timestamp":
		if at, err := time.Parse(time.RFC3339Nano, text); err == nil {
			return message.Timestamp(at)
		}
	}
	return message.String(text)
}
