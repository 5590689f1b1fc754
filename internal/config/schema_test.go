package config

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// validator returns a function that checks YAML text against the schema.
func validator(t *testing.T, kinds []connectors.Kind) func(text string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema(kinds)))
	noError(t, err)
	compiler := jsonschema.NewCompiler()
	noError(t, compiler.AddResource("schema.json", document))
	compiled, err := compiler.Compile("schema.json")
	noError(t, err)
	return func(text string) error {
		node, problem := parse("text", text)
		if problem != nil {
			return Problems{*problem}
		}
		var tree any
		if err := keysAsText(node).Decode(&tree); err != nil {
			return err
		}
		data, err := json.Marshal(tree)
		if err != nil {
			return err
		}
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		if err != nil {
			return err
		}
		return compiled.Validate(instance)
	}
}

// keysAsText makes a tree fit JSON, where a table's key cannot be a number.
func keysAsText(node *yaml.Node) *yaml.Node {
	for key := range yamlnode.Entries(node) {
		if key.Tag != "!!merge" {
			key.Tag = "!!str"
		}
	}
	for _, child := range node.Content {
		keysAsText(child)
	}
	return node
}

func TestSchemaAndLoaderAgree(t *testing.T) {
	validate := validator(t, fakeKinds)
	t.Setenv("N", "1")
	for text, good := range map[string]bool{
		"http: off":                           true,
		"http: {listen: ':1', token: t}":      true,
		"x-mine: [anything]":                  true,
		"drain_timeout: 1m30s":                true,
		"max_in_flight: 1.5GB":                true,
		"  s: {kind: nats, url: [a, b]}":      true,
		"mappings: {m: [{drop: headers.a}]}":  true,
		"queues: {q: {home: host, label: 7}}": true,
		"queues: {q: {home: host, foreign_in: cloud, window: '${N}', linger: 0}}":           true,
		"queues: {q: {home: host, addresses: {host: {arguments: {a: [1]}}, cloud: other}}}": true,

		"htp: off":                                   false,
		"http: {port: 1}":                            false,
		"drain_timeout: 25":                          false,
		"max_in_flight: lots":                        false,
		"  s: {url: a}":                              false,
		"  s: {kind: kafka}":                         false,
		"  s: {kind: nats, url: a, uri: a}":          false,
		"  s: {kind: nats, url: a, tls: 1}":          false,
		"mappings: {m: [{dorp: a}]}":                 false,
		"queues: [q]":                                false,
		"queues: {q: {home: [host]}}":                false,
		"queues: {q: {home: host, window: -1}}":      false,
		"queues: {q: {home: host, journal: 2}}":      false,
		"queues: {q: {home: host, type: orders}}":    false,
		"queues: {q: {home: host, delivery: twice}}": false,
		"queues: {q: {home: host, addresses: {host: {queue_type: x}}}}": false,
		"topics: {t: {home: host}}":                                     false,
	} {
		_, loaded := Load(writeFiles(t, systems+text), fakeKinds)
		if validated := validate(systems + text); (validated == nil) != good || (loaded == nil) != good {
			t.Errorf("%s: want good = %t\nthe schema says %v\nthe loader says %v", text, good, validated, loaded)
		}
	}
	if validate("version: 2") == nil {
		t.Error("the schema accepts a later version")
	}
}
