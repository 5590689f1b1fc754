package config

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/mapping"
)

// schema is the part of JSON Schema, draft 7, that the format needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Const       int                `json:"const,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterned   map[string]*schema `json:"patternProperties,omitempty"`
	Others      json.RawMessage    `json:"additionalProperties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	AllOf       []*schema          `json:"allOf,omitempty"`
	If          *schema            `json:"if,omitempty"`
	Then        *schema            `json:"then,omitempty"`
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

// Schema returns a JSON Schema for the main file and for included ones. It knows
// the keys and the forms of their values, in their usual spelling. Whatever depends
// on other values, only Load can check.
func Schema(kinds []connectors.Kind) []byte {
	root := schemaOf(reflect.TypeFor[mainKeys]())
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "qbridge configuration"
	root.Patterned = map[string]*schema{"^" + extensionPrefix: {Description: "Ignored: a place for anchors."}}

	system := schemaOf(reflect.TypeFor[kindKey]())
	system.Type, system.Required, system.Others = []string{"object"}, []string{"kind"}, nil
	system.Properties["kind"].AnyOf = enumSchema(kindNames(kinds)).AnyOf
	address := anyOf(schemaOf(reflect.TypeFor[string]()))
	root.Definitions = map[string]*schema{
		"variable":  {Type: []string{"string"}, Pattern: `\$\{[A-Za-z_]`},
		"version":   {Const: Version},
		"http":      anyOf(schemaOf(reflect.TypeFor[string]()), schemaOf(reflect.TypeFor[httpKeys]())),
		"systems":   mapOf(ref("system")),
		"system":    system,
		"queues":    mapOf(ref("queue")),
		"queue":     schemaOf(reflect.TypeFor[queueKeys]()),
		"exchanges": mapOf(ref("exchange")),
		"exchange":  schemaOf(reflect.TypeFor[exchangeKeys]()),
		"bindings":  mapOf(schemaOf(reflect.TypeFor[[]string]())),
		"topics":    mapOf(ref("topic")),
		"topic":     schemaOf(reflect.TypeFor[topicKeys]()),
		"addresses": mapOf(ref("address")),
		"address":   address,
		"mappings":  mapOf(oneOrList(ref("rule"))),
		"rule":      schemaOf(reflect.TypeFor[mapping.Rule]()),
		"tests":     oneOrList(&schema{Type: []string{"object", "null"}}),
	}
	for _, kind := range kinds {
		settings := schemaOf(reflect.TypeOf(kind.NewSettings()))
		settings.Properties["kind"] = &schema{}
		root.Definitions["system."+kind.Name] = settings
		system.AllOf = append(system.AllOf, &schema{
			If:   &schema{Required: []string{"kind"}, Properties: map[string]*schema{"kind": {Enum: []string{kind.Name}}}},
			Then: ref("system." + kind.Name),
		})
		for _, t := range addressTypes(kind) {
			form := schemaOf(t)
			form.Title = "An address of kind " + kind.Name
			address.AnyOf = append(address.AnyOf, form)
		}
	}
	text, _ := json.MarshalIndent(root, "", "  ") // a schema holds nothing that JSON cannot
	return append(text, '\n')
}

// addressTypes returns the structs behind a kind's addresses, in all their uses.
func addressTypes(kind connectors.Kind) []reflect.Type {
	settings := kind.NewSettings()
	connectors.Validate(settings)
	var types []reflect.Type
	for _, use := range []connectors.Use{connectors.UseHome, connectors.UseStandIn, connectors.UseTopic} {
		if t := reflect.TypeOf(settings.NewAddress(use)); !slices.Contains(types, t) {
			types = append(types, t)
		}
	}
	if exchanges, ok := settings.(connectors.ExchangeSettings); ok {
		types = append(types, reflect.TypeOf(exchanges.NewExchangeAddress(connectors.ExchangeTopic)))
	}
	return types
}

// schemaOf mirrors decodeValue. Any value may be empty, or be a variable.
func schemaOf(t reflect.Type) *schema {
	text := func(pattern string) *schema { return &schema{Type: []string{"string", "null"}, Pattern: pattern} }
	switch {
	case t == valueType:
		return &schema{}
	case t == fieldsType:
		return &schema{Type: []string{"object", "null"}}
	case t == durationType:
		zero := &schema{Type: []string{"integer"}, Minimum: new(0), Maximum: new(0)}
		return anyOf(text(`^(0|([0-9.]+ ?(ns|us|µs|ms|s|m|h|d) ?)+)$`), zero, ref("variable"))
	case t == byteSizeType:
		return anyOf(text(`^[0-9.]+ ?([KMGTkmgt]i?)?[Bb]?$`), &schema{Type: []string{"integer"}, Minimum: new(0)}, ref("variable"))
	case t == guidType:
		return anyOf(text(`^\{?[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}\}?$`), ref("variable"))
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Slice:
		return oneOrList(schemaOf(t.Elem()))
	case t.Kind() == reflect.Struct:
		return structSchema(t)
	case t.Kind() == reflect.String:
		return &schema{Type: []string{"string", "number", "boolean", "null"}}
	case t.Kind() == reflect.Bool:
		return anyOf(&schema{Type: []string{"boolean", "null"}}, ref("variable"))
	case reflect.Zero(t).CanUint():
		return anyOf(&schema{Type: []string{"integer", "null"}, Minimum: new(0)}, ref("variable"))
	default:
		return anyOf(&schema{Type: []string{"integer", "null"}}, ref("variable"))
	}
}

func structSchema(t reflect.Type) *schema {
	object := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: json.RawMessage("false")}
	for _, f := range fieldsOf(t) {
		var property *schema
		switch {
		case f.shape != "":
			property = &schema{AllOf: []*schema{ref(f.shape)}} // draft 7 ignores a description beside $ref
		case len(f.enum) > 0 && f.typ.Kind() == reflect.Slice:
			property = oneOrList(enumSchema(f.enum))
		case f.typ == replyModeType:
			property = anyOf(&schema{Type: []string{"boolean"}}, enumSchema(f.enum))
		case len(f.enum) > 0:
			property = enumSchema(f.enum)
		default:
			property = schemaOf(f.typ)
		}
		property.Description = f.doc
		object.Properties[f.key] = property
	}
	return object
}

func enumSchema(choices []string) *schema {
	return anyOf(&schema{Enum: choices}, &schema{Type: []string{"null"}}, ref("variable"))
}

func ref(definition string) *schema { return &schema{Ref: "#/definitions/" + definition} }

func anyOf(forms ...*schema) *schema { return &schema{AnyOf: forms} }

func oneOrList(item *schema) *schema {
	return anyOf(&schema{Type: []string{"array"}, Items: item}, item)
}

func mapOf(value *schema) *schema {
	others, _ := json.Marshal(value)
	return &schema{Type: []string{"object", "null"}, Others: others}
}
