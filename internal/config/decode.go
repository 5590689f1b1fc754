package config

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

var (
	nodeType   = reflect.TypeFor[*yaml.Node]()
	valueType  = reflect.TypeFor[message.Value]()
	fieldsType = reflect.TypeFor[message.Fields]()
	secretType = reflect.TypeFor[connectors.Secret]()
	urlType    = reflect.TypeFor[connectors.URL]()
	guidType   = reflect.TypeFor[guid]()
)

// decode fills the struct that target points to from a map, and reports what is
// wrong with that. Keys that are absent or empty leave their fields as they are.
// what names the map in messages, and others are keys that the caller reads itself.
func (d *document) decode(node *yaml.Node, target any, what string, others ...string) {
	d.decodeStruct(node, reflect.ValueOf(target).Elem(), what, others)
}

func (d *document) decodeStruct(node *yaml.Node, target reflect.Value, what string, others []string) {
	if !d.isMap(node, what) {
		return
	}
	fields := fieldsOf(target.Type())
	afterSecret := false
	for key, value := range yamlnode.Entries(node) {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == key.Value })
		switch {
		case i >= 0:
			d.decodeValue(value, target.FieldByIndex(fields[i].index), fields[i])
			afterSecret = isSecret(fields[i].typ)
		case slices.Contains(others, key.Value):
		case afterSecret && node.Style == yaml.FlowStyle && yamlnode.IsNull(value):
			d.failf(key, "the value before this holds a comma, so it needs quotes")
		default:
			d.unknownKey(node, key, what, slices.Concat(others, keysOf(fields)))
		}
	}
}

// isMap reports whether node is a map, and complains unless it is that or empty.
func (d *document) isMap(node *yaml.Node, what string) bool {
	if !yamlnode.IsNull(node) && node.Kind != yaml.MappingNode {
		d.failf(node, `%s must be a map of "key: value", not %s`, what, yamlnode.Describe(node))
	}
	return node != nil && node.Kind == yaml.MappingNode
}

func (d *document) unknownKey(in, key *yaml.Node, what string, valid []string) {
	// In "password:secret" or "password=secret", the key has swallowed its value.
	if end := strings.IndexAny(key.Value, ":= "); end > 0 {
		if meant := spelling.Nearest(key.Value[:end], valid); meant != "" && spelling.Nearest(key.Value, valid) == "" || key.Value[end] != ' ' {
			d.misspelt[misspelling{in, meant}] = true
			d.failf(key, "the key %s needs a colon and a space after it", quote(key.Value[:end]))
			return
		}
	}
	d.misspelt[misspelling{in, spelling.Nearest(key.Value, valid)}] = true
	d.failf(key, "unknown key %s in %s%s", quote(key.Value), what, Hint(key.Value, valid))
}

func isSecret(t reflect.Type) bool {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t == secretType || t == urlType
}

func (d *document) decodeValue(node *yaml.Node, target reflect.Value, f field) {
	switch t := target.Type(); {
	case t == nodeType:
		target.Set(reflect.ValueOf(node))
	case yamlnode.IsNull(node):
		if node.Anchor != "" && isSecret(t) {
			d.failf(node, `%s: a value that begins with "&" needs quotes`, f.key)
		}
	case t == valueType:
		target.Set(reflect.ValueOf(d.typedValue(node, f.key)))
	case t == fieldsType:
		target.Set(reflect.ValueOf(d.typedFields(node, f.key)))
	case t.Kind() == reflect.Pointer:
		if target.IsNil() {
			target.Set(reflect.New(t.Elem()))
		}
		d.decodeValue(node, target.Elem(), f)
	case t.Kind() == reflect.Slice:
		list := yamlnode.Items(node)
		target.Set(reflect.MakeSlice(t, len(list), len(list)))
		for i, item := range list {
			if yamlnode.IsNull(item) {
				d.failf(item, "%s has an empty item", f.key)
			}
			d.decodeValue(item, target.Index(i), f)
		}
	case t.Kind() == reflect.Struct:
		d.decodeStruct(node, target, f.key, nil)
	default:
		if text, ok := d.scalar(node, f.key, t == urlType); ok {
			if t == secretType || t == urlType && connectors.URL(node.Value).String() != node.Value {
				d.secrets = append(d.secrets, node)
			}
			if err := d.setScalar(target, text, f); err != nil {
				d.failf(node, "%s: %s %v", f.key, quote(node.Value), err)
			} else if t == pathType && text != "" && strings.HasSuffix(f.key, "_file") {
				d.references = append(d.references, Reference{f.key, target.String(), d.at(node)})
			}
		}
	}
}

// scalar returns a single value as it is written, with its variables expanded. So
// "no" and "007" stay what they are.
func (d *document) scalar(node *yaml.Node, key string, inURL bool) (string, bool) {
	if node.Style == yaml.FlowStyle && node.Kind == yaml.MappingNode && len(node.Content) == 2 && yamlnode.IsNull(node.Content[1]) {
		d.failf(node, `%s: a value that begins with "{" needs quotes`, key)
		return "", false
	}
	if node.Kind != yaml.ScalarNode {
		d.failf(node, "%s must be a single value, not %s", key, yamlnode.Describe(node))
		return "", false
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		d.failf(node, `%s: a value that begins with "!" needs quotes`, key)
		return "", false
	}
	if node.Style == 0 && (strings.TrimSpace(node.Value) != node.Value || strings.IndexAny(node.Value, "“„‘") == 0) {
		d.failf(node, "%s: the value has typographic quotation marks, or a no-break space at one end; retype it, or put it in plain quotes", key)
		return "", false
	}
	text, err := expand(node.Value, inURL)
	if err != nil {
		d.failf(node, "%s: %v", key, err)
	}
	return text, err == nil
}

func (d *document) typedFields(node *yaml.Node, what string) message.Fields {
	fields := message.Fields{}
	if d.isMap(node, what) {
		for key, value := range yamlnode.Entries(node) {
			fields.Add(key.Value, d.typedValue(value, what))
		}
	}
	return fields
}

func (d *document) typedValue(node *yaml.Node, key string) message.Value {
	value, err := sample.Value(d.expanded(node, key))
	if mistake, ok := errors.AsType[*sample.Error](err); ok {
		d.faulty[node] = true
		d.add(Problem{Position{d.path, mistake.Line, mistake.Column}, key + ": " + mistake.Message})
	}
	return value
}

// expanded returns a copy of a tree with its variables expanded. A value without
// quotes then has the type that it would have if it were written there.
func (d *document) expanded(node *yaml.Node, key string) *yaml.Node {
	copied := *node
	copied.Content = make([]*yaml.Node, len(node.Content))
	for i, child := range node.Content {
		copied.Content[i] = d.expanded(child, key)
	}
	if text, err := expand(node.Value, false); err != nil {
		d.failf(node, "%s: %v", key, err)
	} else {
		copied.Value = text
		if text != node.Value && text != "" && node.Style == 0 {
			copied.Tag = ""
			copied.Tag = copied.ShortTag()
		}
	}
	return &copied
}
