package mapping

import "github.com/qbridge/qbridge/message"

// Rule is one rule as it is written. Exactly one of its first eight fields says
// what it does. The tags are those of connectors.Settings.
type Rule struct {
	Copy    string `yaml:"copy" doc:"The field whose value is copied to the field named by 'to'."`
	Move    string `yaml:"move" doc:"The field whose value is moved to the field named by 'to'."`
	Set     string `yaml:"set" doc:"The field that gets 'value', or the result of 'expr'."`
	Default string `yaml:"default" doc:"The field that gets 'value', or the result of 'expr', if it is absent."`
	Drop    string `yaml:"drop" doc:"The field to remove. In its name, * stands for any text and ? for one character."`
	Reject  string `yaml:"reject" doc:"The reason with which the message is parked."`
	Discard string `yaml:"discard" doc:"The reason with which the message is settled and not sent. It needs 'when'."`
	Include string `yaml:"include" doc:"Another mapping, whose rules run here."`

	To    string         `yaml:"to" doc:"The field that a copy or move writes."`
	Value *message.Value `yaml:"value" doc:"A constant."`
	Expr  string         `yaml:"expr" doc:"An expression that gives the value."`
	When  string         `yaml:"when" doc:"An expression that must be true for the rule to run."`

	Table    message.Fields `yaml:"table" doc:"Replaces the value with its entry here. The entry '*' is for all others."`
	As       string         `yaml:"as" doc:"Converts the value to this type, or to or from hex or base64."`
	Truncate *int           `yaml:"truncate" doc:"Cuts text to this many characters, or binary data to this many bytes."`

	// Origin is where the rule is written, such as "qbridge.yaml:12". It begins
	// the error of a message on which the rule fails.
	Origin string `yaml:"-"`
}

// Scope is what rules may name, besides properties and headers.
type Scope struct {
	// Fields are the system-only fields of every kind of system.
	Fields []message.FieldSpec

	// Systems are the names that source and destination can have. With none,
	// such names are not checked.
	Systems []string
}

// Problem is a mistake in a rule.
type Problem struct {
	Mapping string
	Rule    int    // its index in the mapping
	Key     string // the key at fault; "" for the whole rule
	Message string
}
