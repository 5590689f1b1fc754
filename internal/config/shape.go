package config

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
)

// The structs in this file are the format. The loader fills them and the schema is
// derived from them, both by the tags that connectors.Settings describes. A field
// that is a *yaml.Node is read by hand, and its `shape` tag names its schema.

// mainKeys are the top-level keys of the main file.
type mainKeys struct {
	Name           string              `yaml:"name" doc:"Prefixes all that the bridge creates for itself, so a new name starts afresh. Instances with one name cooperate. Default: qbridge."`
	Instance       string              `yaml:"instance" doc:"Tells this instance from others with the same name. Default: the host name at the first run, which the state directory remembers."`
	HTTP           *yaml.Node          `yaml:"http" shape:"http" doc:"Where health, metrics, the console and the admin API are served: an address, off, or a map. Default: 127.0.0.1:8484."`
	DrainTimeout   time.Duration       `yaml:"drain_timeout" doc:"How long a stopping bridge may take to finish what is in flight. Default: 25s."`
	ConfirmTimeout time.Duration       `yaml:"confirm_timeout" doc:"How long a destination may stay silent before the bridge reconnects and sends again. Default: 20s."`
	MaxInFlight    connectors.ByteSize `yaml:"max_in_flight" doc:"The most bytes of messages that the process holds in memory, besides one that is larger. Default: 64MiB, or less where its memory is limited to under 288MiB."`
	Include        []connectors.Path   `yaml:"include" doc:"Further files, as names or globs."`
	Retired        []string            `yaml:"retired" doc:"Systems that the bridge no longer connects to. The retire command adds to it."`
	State          stateKeys           `yaml:"state" doc:"Where the bridge keeps its own records."`

	Sections sectionKeys `yaml:",inline"`
}

// sectionKeys are the top-level keys that an included file may have too.
type sectionKeys struct {
	Version     *yaml.Node `yaml:"version" shape:"version" doc:"The version of this format."`
	Systems     *yaml.Node `yaml:"systems" shape:"systems" doc:"The brokers, clusters and queue managers, by name."`
	Queues      *yaml.Node `yaml:"queues" shape:"queues" doc:"The queues, by name or by collection/name."`
	Collections *yaml.Node `yaml:"collections" shape:"queues" doc:"Defaults for the queues of each collection."`
	Exchanges   *yaml.Node `yaml:"exchanges" shape:"exchanges" doc:"Routing from producers to queues that is the same on several systems, by name."`
	Topics      *yaml.Node `yaml:"topics" shape:"topics" doc:"Events that have subscribers on several systems, by name."`
	Mappings    *yaml.Node `yaml:"mappings" shape:"mappings" doc:"Lists of rules, by name."`
	Tests       *yaml.Node `yaml:"tests" shape:"tests" doc:"Examples for the test command."`
}

type httpKeys struct {
	Listen string            `yaml:"listen" doc:"The host and port. Default: 127.0.0.1:8484."`
	Token  connectors.Secret `yaml:"token" doc:"Guards all that changes something or shows a message. Default: one generated into the state directory."`
	TLS    *connectors.TLS   `yaml:"tls" doc:"Serves HTTPS. With ca_file, clients need a certificate."`
}

type stateKeys struct {
	Dir    connectors.Path `yaml:"dir" doc:"The directory of the embedded store. Default: $QBRIDGE_STATE_DIR, or else qbridge-state beside this file."`
	System string          `yaml:"system" doc:"A NATS system whose JetStream holds the records instead, so that several instances share them."`

	JournalMaxAge   time.Duration       `yaml:"journal_max_age" doc:"How long the journal keeps a record. Default: 7d."`
	JournalMaxBytes connectors.ByteSize `yaml:"journal_max_bytes" doc:"The size past which the journal drops its oldest records. Default: 256MiB."`
}

// kindKey is the one key of a system that its connector does not read.
type kindKey struct {
	Kind string `yaml:"kind" doc:"The sort of system."`
}

// queueKeys are the keys of a queue, and of a collection.
type queueKeys struct {
	Home      string     `yaml:"home" doc:"The system where the queue lives and its consumers read."`
	ForeignIn []string   `yaml:"foreign_in" doc:"The systems on which it has a stand-in."`
	Addresses *yaml.Node `yaml:"addresses" shape:"addresses" doc:"Its native address on each system. Default: its name, with a dot for the slash."`
	Type      guid       `yaml:"type" doc:"A GUID that finds the queue wherever it lives."`
	Label     string     `yaml:"label" doc:"Tells queues of one type apart."`

	Policy policyKeys `yaml:",inline"`
}

type exchangeKeys struct {
	Type      string     `yaml:"type" enum:"topic,direct,fanout" doc:"How it matches routing keys."`
	Addresses *yaml.Node `yaml:"addresses" shape:"addresses" doc:"Its systems, each with its native address or with nothing for the default. Default: every system that has exchanges and all of its queues."`
	Bindings  *yaml.Node `yaml:"bindings" shape:"bindings" doc:"Queues of the catalog, each with its keys as RabbitMQ writes them, or with none on a fanout exchange."`
}

type topicKeys struct {
	Addresses *yaml.Node `yaml:"addresses" shape:"addresses" doc:"Its native address on each of its systems, of which there are at least two."`
	From      []string   `yaml:"from" doc:"The systems on which it is published. Default: all of them."`

	Policy policyKeys `yaml:",inline"`
}

type policyKeys struct {
	Mapping      string        `yaml:"mapping" doc:"The mapping whose rules each message goes through."`
	Charset      string        `yaml:"charset" doc:"Transcodes text bodies to this character set."`
	Delivery     string        `yaml:"delivery" enum:"at-least-once,exactly-once,at-most-once" doc:"The guarantee. Default: at-least-once."`
	Window       uint32        `yaml:"window" doc:"The most messages in flight. Default: it sizes itself."`
	Linger       time.Duration `yaml:"linger" doc:"How long to wait for a fuller batch. Default: 0."`
	OnExpiry     string        `yaml:"on_expiry" enum:"park,drop" doc:"What becomes of a message whose time runs out on the way. Default: park."`
	OnUnroutable string        `yaml:"on_unroutable" enum:"wait,park,drop" doc:"What becomes of a message whose destination is missing. Default: wait, or park where the destination varies by message."`
	OnTooLarge   string        `yaml:"on_too_large" enum:"park,wait" doc:"What becomes of a message that is over the destination's size limit. With wait, it holds up its queue until the limit is raised. Default: park."`
	TrustUser    bool          `yaml:"trust_user" doc:"Lets the sender's user become the destination's authenticated identity. Default: false."`
	Replies      replyMode     `yaml:"replies" enum:"true,false,mirror" doc:"Translates reply addresses. With mirror, a reply queue gets a stand-in of the same name on another RabbitMQ. Default: true."`
	ReplyTTL     time.Duration `yaml:"reply_ttl" doc:"How long a translated reply address stays valid. Default: 24h."`
	Journal      bool          `yaml:"journal" doc:"Records each message's fate, for trace and verify. Default: false."`
	Storage      string        `yaml:"storage" enum:"file,memory" doc:"How the queues that the bridge creates keep their messages. Default: file."`
}

// replyMode is a boolean, or "mirror".
type replyMode string

const (
	repliesTranslated replyMode = "true"
	repliesOff        replyMode = "false"
	repliesMirrored   replyMode = "mirror"
)

// guid is a GUID in lower case, without braces.
type guid string

// field is a key of a struct.
type field struct {
	key   string
	index []int
	typ   reflect.Type
	doc   string
	enum  []string
	shape string
}

var fieldCache sync.Map // reflect.Type to []field

// fieldsOf returns the keys of a struct type, with those of its inline structs.
func fieldsOf(t reflect.Type) []field {
	cached, _ := fieldCache.Load(t)
	if fields, ok := cached.([]field); ok {
		return fields
	}
	fields := []field{}
	for f := range t.Fields() {
		switch key, option, _ := strings.Cut(f.Tag.Get("yaml"), ","); {
		case option == "inline":
			for _, inner := range fieldsOf(f.Type) {
				inner.index = slices.Concat(f.Index, inner.index)
				fields = append(fields, inner)
			}
		case key != "" && key != "-":
			enum := strings.FieldsFunc(f.Tag.Get("enum"), func(r rune) bool { return r == ',' })
			fields = append(fields, field{key, f.Index, f.Type, f.Tag.Get("doc"), enum, f.Tag.Get("shape")})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func keysOf(fields []field) []string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return keys
}
